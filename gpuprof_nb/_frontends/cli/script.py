"""Running a script or a module in this process, as `python` itself would."""

import builtins
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

# Python has these before any script starts, so a script's neighbours cannot stand in for them.
_ALWAYS_LOADED = ("__main__", "encodings", "gpuprof_nb")


class Script:
    def __init__(self, name: str, arguments: list[str], is_module: bool) -> None:
        self._name, self._arguments, self._is_module = name, arguments, is_module
        self._file = os.path.join(Path.cwd(), name)  # noqa: PTH118 (`__file__` keeps a `./`)
        self._is_archive = not is_module and pkgutil.get_importer(self._file) is not None  # or a folder
        self._hidden: dict[str, ModuleType] = {}
        self._own_path = list(sys.path)
        self.stem = name if is_module else Path(os.path.normpath(self._file)).stem
        if is_module:
            self._folder = str(Path.cwd())
            self._check_module()
        elif self._is_archive:
            self._folder = self._file
        else:
            self._folder = str(Path(self._file).resolve().parent)
            try:
                with io.open_code(self._file) as file:
                    self._source = file.read()
            except OSError as error:
                raise OSError(f"cannot open the script {name}: {error.strerror}") from None

    def _search_path(self) -> list[str]:
        return self._own_path if sys.flags.safe_path and not self._is_archive else [self._folder, *sys.path]

    def _check_module(self) -> None:
        """Only the top package, since finding more would run the user's code before the session."""
        top = self._name.partition(".")[0]
        sys.path[:] = self._search_path()
        try:
            if not top or importlib.util.find_spec(top) is None:
                raise ValueError(f"there is no module named {self._name!r}")
        finally:
            sys.path[:] = self._own_path

    def prepare(self) -> None:
        """Listing the script's folder can take long, so this comes before the profile's clock starts."""
        sys.argv = ["-m" if self._is_module else self._name, *self._arguments]
        sys.path[:] = self._search_path()
        if sys.path[0] == self._folder:
            self._hide_namesakes()

    def run(self) -> None:
        """Its exceptions are left to end the process, so that Python itself picks the exit status."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        with _own_frames_hidden():
            if self._is_module or self._is_archive:
                # What `python -m` calls. The public run_module takes `__main__` away again at the end.
                name = self._name if self._is_module else "__main__"
                runpy._run_module_as_main(name, self._is_module)  # type: ignore[attr-defined]
            else:
                loader = SourceFileLoader("__main__", self._file)
                vars(main).update(__file__=self._file, __cached__=None, __loader__=loader)
                exec(compile(self._source, self._file, "exec", dont_inherit=True), vars(main))

    def _hide_namesakes(self) -> None:
        """The script must get its own `secrets.py`, although pandas has loaded the standard one."""
        names = {
            found.name
            for found in pkgutil.iter_modules([self._folder])
            if found.name in sys.modules and found.name not in _ALWAYS_LOADED and self._is_other(found.name)
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            self._hidden[name] = sys.modules.pop(name)

    def _is_other(self, name: str) -> bool:
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None or not spec.has_location:  # built in or frozen, and so found first
            return False
        home = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
        return home != Path(self._folder)

    def give_back_imports(self) -> None:
        """The profiler's late imports must not find the script's neighbours."""
        sys.path[:] = dict.fromkeys([*self._own_path, *sys.path])
        sys.modules.update(self._hidden)


@contextmanager
def _own_frames_hidden() -> Iterator[None]:
    try:
        yield
    except BaseException as failure:
        hook, frames = sys.excepthook, failure.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next

        def show(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
            sys.excepthook = hook
            hook(kind, error.with_traceback(frames), frames)

        sys.excepthook = show
        raise

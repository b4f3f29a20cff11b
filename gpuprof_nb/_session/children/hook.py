"""In every Python process below a profile: waiting, at no cost, for a sign that it may use a device.

A child loads this file by itself as it starts, so it imports only what Python has loaded by then.
"""

import _thread
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import BuiltinFunctionType, ModuleType

VARIABLE = "GPUPROF_CHILDREN"  # the folders of the running profiles
FOLLOWED = "followed"
RECORDING = "recording"  # its mark from the first line of a known library's import
# A child is recorded from the moment that it has one of these.
LIBRARIES = frozenset(
    (
        *("pyopencl", "pyclesperanto", "tinygrad", "hip.hip", "rocm.bindings.hip"),
        *("torch", "cupy", "numba.cuda", "jax", "triton", "tensorflow", "warp"),
        *("pycuda.driver", "cuda.bindings.driver", "cuda.bindings.runtime"),
    )
)
_HELPER = "--gpuprof-helper"
_FORK_TO_EXEC = ("subprocess", "pty")

folders: list[str] = []
owners: dict[str, int] = {}  # of those that this process made, or one that it is a fork of
_first_path = list(sys.path)  # before Python puts the script's folder in front
_modules_seen = 0
_newest: list[object] = []  # of the handlers that we have given to forks, which cannot be taken back


def mark(folder: str, state: str = "") -> bool:
    """Tell a profile that this process's device work would be recorded, or why not. False if it has ended."""
    try:
        # Once the folder is removed, another user could make one of its name.
        if sys.platform != "win32" and os.lstat(folder).st_uid != os.getuid():
            return False
        with open(os.path.join(folder, FOLLOWED, str(os.getpid())), "wb") as file:
            file.write(state.encode(errors="replace"))
    except OSError:
        return False
    return True


def _mark_all(state: str) -> None:
    for folder in folders:
        mark(folder, state)


def join() -> None:
    """As a child starts."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    if _HELPER not in sys.orig_argv and any(finder.find_spec("gpuprof_nb", None) for finder in finders):
        folders[:] = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
        _follow()


def _follow() -> None:
    folders[:] = [folder for folder in folders if mark(folder)]
    if not folders:
        return
    follow_forks()
    if not LIBRARIES.isdisjoint(sys.modules):
        _record()
    elif _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def follow_forks() -> None:
    if not _newest and sys.platform != "win32":
        _newest.append(None)
        os.register_at_fork(before=_go_last)


def _go_last() -> None:
    """A fork runs its handlers in order, and ours needs those of `threading` and others to have run."""
    global _modules_seen
    if not folders or _modules_seen == len(sys.modules):
        return
    _modules_seen = len(sys.modules)

    def in_child() -> None:
        if _newest[0] is in_child and sys._getframe(1).f_globals.get("__name__") not in _FORK_TO_EXEC:
            _follow()

    _newest[:] = [in_child]
    os.register_at_fork(after_in_child=in_child)


def _record() -> None:
    """Nothing here may fail the user's import, print, or run a script's neighbour, such as `queue.py`."""
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
    # Under gevent or eventlet our threads would be the user's own, and would never let it run.
    failure = "" if isinstance(_thread.start_new_thread, BuiltinFunctionType) else "it has green threads"
    folders[:] = [folder for folder in folders if mark(folder, failure or RECORDING)]
    if failure or not folders:
        return
    path, loaded = sys.path, set(sys.modules)
    added = [entry for entry in path if entry not in _first_path]
    sys.path = [entry for entry in path if entry in _first_path] + added
    try:
        from gpuprof_nb._session.children import agent

        agent.begin([folder for folder in folders if owners.get(folder) != os.getpid()])
    except Exception as error:
        _mark_all(f"{type(error).__name__}: {error}")
    finally:
        sys.path = path
        _forget_namesakes(sys.modules.keys() - loaded)


def _forget_namesakes(imported: set[str]) -> None:
    """The script must still get its own module of a name that we have imported."""
    for top in [name for name in imported if "." not in name and name != "gpuprof_nb"]:
        ours, theirs = getattr(sys.modules[top], "__spec__", None), PathFinder.find_spec(top)
        if ours and theirs and ours.has_location and theirs.has_location and theirs.origin != ours.origin:
            for name in [name for name in imported if name.partition(".")[0] == top]:
                del sys.modules[name]


class _Watcher:
    """It acts once a library's import has ended, since the library may care what is loaded before it."""

    depth = 0

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        if name not in LIBRARIES or self not in sys.meta_path:
            return None
        later = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        specs = (finder.find_spec(name, *where) for finder in later)  # type: ignore[arg-type]
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            members = getattr(spec.loader, "__dict__", None)
            if isinstance(members, dict):  # a loader may be a class, or have slots
                self._watch(members, spec)
        return spec

    def _watch(self, members: dict[str, object], spec: ModuleSpec) -> None:
        assert spec.loader is not None
        original = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            members.pop("exec_module", None)
            is_outermost = not self.depth and self in sys.meta_path and module.__name__ in LIBRARIES
            if is_outermost:  # a pool may end an idle worker in this import, and that loses no work
                _mark_all(RECORDING)
            self.depth += 1
            try:
                original(module)
            except BaseException as error:  # its traceback is not to show this frame
                if is_outermost and self in sys.meta_path:
                    _mark_all("")
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                self.depth -= 1
            if not self.depth and self in sys.meta_path and module.__name__ in LIBRARIES:
                _record()

        members["exec_module"] = exec_module


_watcher = _Watcher()

"""`%%gpuprof` and `%gpuprof`.

A cell magic cannot run its body as an ordinary cell. So an input transformer replaces the magic's line with
a call that starts the session, IPython runs the body itself, and the end of the cell stops the session.
"""

import ast
import asyncio
import io
import sys
import threading
import tokenize
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import needs_local_scope, no_var_expand

from gpuprof_nb._backends.opencl.runtime import came_too_late
from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._capture.sources import reword
from gpuprof_nb._frontends.magic.flags import Flags, find_client, help_text, parse, parse_cell_line
from gpuprof_nb._frontends.magic.looping import Looping
from gpuprof_nb._sampler.process import start_early
from gpuprof_nb._session.choosing import choose, polled_backends
from gpuprof_nb._session.registry import counter_sources
from gpuprof_nb._views.live.bundle import bundle

if TYPE_CHECKING:
    from gpuprof_nb._frontends.magic.repeating import Repeating
    from gpuprof_nb._session.running import Running
    from gpuprof_nb._views.live.output import Output

_MAGIC_CALL = "get_ipython().run_cell_magic('gpuprof', "
_ATTRIBUTE = "_gpuprof"


def _starter(flags: str) -> str:
    return f"get_ipython().{_ATTRIBUTE}({flags!r})\n"


def _running_cells(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames that are running a cell, innermost first."""
    while frame is not None:
        if frame.f_code is InteractiveShell.run_cell_async.__code__:
            yield frame
        frame = frame.f_back


def _current_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:  # no event loop
        return None


def _ends_in_semicolon(source: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    code = [token.string for token in tokens if token.string.strip() and token.type != tokenize.COMMENT]
    return code[-1:] == [";"]


class _Profiling:
    """A session and its output."""

    def __init__(self, shell: InteractiveShell, flags: Flags, local_ns: dict[str, Any] | None = None) -> None:
        # The first time, these two mostly wait or compress, so they fit beside the imports.
        with ThreadPoolExecutor(1, "gpuprof-start") as thread:
            if polled_backends(*choose(flags.metrics, flags.backends)):
                thread.submit(start_early, counter_sources())
            if not (flags.quiet or flags.no_live):
                thread.submit(bundle)
            from gpuprof_nb._api.session import Session
            from gpuprof_nb._session.running import own_time
            from gpuprof_nb._views.live.output import Output

        self.repeating: Repeating | None = None
        if flags.repeat is not None:
            from gpuprof_nb._frontends.magic import repeating

            self.repeating = repeating.Repeating(flags.repeat)
        self._own_time = own_time
        self._shell = shell
        self._name = flags.output
        client = None if flags.cluster is None else find_client(flags.cluster, local_ns or {}, shell.user_ns)
        self._session = Session(
            flags.interval,
            flags.metrics,
            flags.backends,
            flags.save,
            client,
            sources=flags.sources,
            children=not flags.no_children,
        )
        self._output = None if flags.quiet else Output()
        self._live = not flags.no_live
        if self._output is not None:
            self._session._tell = lambda note: None  # the result shows it

    def start(self) -> None:
        with self._own_time():
            output = self._output if self._live and self._output and self._output.open_live() else None
            if output is None and self._output is not None:
                self._output.keep_place()
        self._session._start(partial(self._follow, output))

    def _follow(self, output: "Output | None", running: "Running") -> None:
        if output is not None:
            running.watch(output.follow(running.metrics, running.interval_ns))

    def finish(self, interrupted: bool, error: BaseException | None) -> None:
        try:
            if self._session._running is not None:
                self._session._stop(interrupted, error)
        finally:
            profile = self._session._final
            if profile is not None and self._name is not None:
                self._shell.user_ns[self._name] = profile
            if self._output is not None:
                with self._own_time():
                    self._output.finish(None if profile is None else profile._recording)
                    if profile is not None and self.repeating is not None:
                        self.repeating.show(profile._recording)


class _OpenCell:
    def __init__(self, profiling: _Profiling, caller: FrameType) -> None:
        self.profiling = profiling
        self.place = (caller.f_code.co_filename, caller.f_lineno)
        self._thread = threading.get_ident()
        self._frame = next(_running_cells(caller), None)
        self._task = _current_task()

    def has_ended(self) -> bool:
        """IPython's signal also follows nested cells, other threads' cells and widgets' messages."""
        if self._task is not None and self._task is not _current_task() and not self._task.done():
            return False  # it is at an `await`
        return self._thread == threading.get_ident() and self._frame not in [*_running_cells(sys._getframe())]


class _Extension:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell: Any = shell
        self._open: list[_OpenCell] = []
        self.looping = Looping(f"get_ipython().{_ATTRIBUTE}")

    @property
    def repeating(self) -> "Repeating":
        return next(runs for cell in reversed(self._open) if (runs := cell.profiling.repeating))

    def transform(self, lines: list[str]) -> list[str]:
        """It has no side effects, so a syntax error in the body starts nothing."""
        if len(lines) != 1 or not lines[0].startswith(_MAGIC_CALL):
            return lines
        try:
            flags, body = ast.literal_eval(lines[0].removeprefix(_MAGIC_CALL).rstrip().removesuffix(")"))
        except (SyntaxError, ValueError):  # the user's own call, with more than two literals in it
            return lines
        if not isinstance(body, str):
            return lines
        return [_starter(flags), *self._as_python(body)]

    def _as_python(self, body: str) -> list[str]:
        """What `transform_cell` does short of its last stage, but keeping the blank lines at the top."""
        blank = ["\n" for _ in takewhile(str.isspace, body.splitlines(keepends=True))]
        if not body.strip():
            return blank
        try:
            code = self._shell.input_transformer_manager.transform_cell(body)
        except SyntaxError as error:
            error.lineno = error.lineno and error.lineno + len(blank) + 1
            raise
        if len(code.splitlines()) == 1:
            with self._shell.builtin_trap:
                code = self._shell.prefilter_manager.prefilter_lines(code) + "\n"
        return [*blank, *self.transform(code.splitlines(keepends=True))]

    def __call__(self, line: str) -> None:
        """Line 1 of a transformed cell."""
        __tracebackhide__ = True
        caller = sys._getframe(1)
        # As a comment, since IPython has to parse a cell to mark the place of an error.
        reword(caller.f_code.co_filename, _starter(line), f"# %%gpuprof {line}".rstrip() + "\n")
        with Held():
            cell = _OpenCell(_Profiling(self._shell, parse_cell_line(line)), caller)
            # Under `%%timeit` this line runs again and again.
            if not any(other.place == cell.place for other in self._open):
                if not self._open:
                    self._shell.events.register("post_execute", self._after_cell)
                self._open.append(cell)
                cell.profiling.start()

    def _after_cell(self) -> None:
        result = self._shell.last_execution_result
        error = None if result is None else result.error_in_exec
        try:
            with Held():
                self._finish_ended(error is not None and not isinstance(error, Exception | SystemExit), error)
        except KeyboardInterrupt as interrupt:
            with Held():  # the interrupt may have come ahead of the first hold
                self._finish_ended(interrupted=True, error=interrupt)
            # IPython would print it and carry on with the next cell.
            if result is not None and error is None:
                result.error_in_exec = interrupt
                self._shell.last_execution_succeeded = False
                self._shell.showtraceback(exception_only=True)

    def _finish_ended(self, interrupted: bool, error: BaseException | None) -> None:
        for cell in reversed(self._open.copy()):
            if cell.has_ended():
                self._open.remove(cell)
                if not self._open:
                    self._shell.events.unregister("post_execute", self._after_cell)
                cell.profiling.finish(interrupted, error)

    def run(self, line: str, cell: str | None, local_ns: dict[str, Any] | None) -> Any:
        """The magic proper: for `%gpuprof`, and for `run_cell_magic` called from code."""
        __tracebackhide__ = True
        shell = self._shell
        if cell is None:
            flags, statement = parse(line)
            if not statement:
                raise UsageError("%gpuprof needs a statement; for a whole cell, use %%gpuprof")
            # A name in brackets is not the user's, so commands go to the line that holds the magic.
            source, name = shell.transform_cell(statement), "<gpuprof>"
        else:
            flags = parse_cell_line(line)
            source = "".join(["\n", *self._as_python(cell)])
            name = shell.compile.cache(source, shell.execution_count)
        module = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
        last = module.body.pop().value if module.body and isinstance(module.body[-1], ast.Expr) else None
        statements = shell.compile(module, name, "exec")
        expression = shell.compile(ast.Expression(last), name, "eval") if last is not None else None
        with self._profiled(flags, local_ns) as repeating:
            for _ in range(flags.repeat or 1):
                with repeating or nullcontext():
                    exec(statements, shell.user_global_ns, local_ns)
                    value = None if expression is None else eval(expression, shell.user_global_ns, local_ns)
        return None if _ends_in_semicolon(source) else value

    @contextmanager
    def _profiled(self, flags: Flags, local_ns: dict[str, Any] | None) -> Iterator["Repeating | None"]:
        __tracebackhide__ = True
        profiling = _Profiling(self._shell, flags, local_ns)
        try:
            with Held():
                profiling.start()
            yield profiling.repeating
        finally:
            with Held():
                profiling.finish(isinstance(sys.exception(), KeyboardInterrupt), sys.exception())


def load(shell: InteractiveShell) -> None:
    unload(shell)
    extension = _Extension(shell)

    @no_var_expand
    @needs_local_scope
    def gpuprof(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        __tracebackhide__ = True
        return extension.run(line, cell, local_ns)

    gpuprof.__doc__ = (
        "Profile a cell's GPU work and plot it live. For one statement: %gpuprof [flags] STATEMENT\n\n"
        + help_text()
    )
    shell.register_magic_function(gpuprof, "line_cell", "gpuprof")
    # First, so that other extensions' transformers see the body, and see it once.
    shell.input_transformers_post.insert(0, extension.transform)
    shell.ast_transformers.append(extension.looping)
    setattr(shell, _ATTRIBUTE, extension)
    if advice := came_too_late():
        print(advice, file=sys.stderr)


def unload(shell: InteractiveShell) -> None:
    """A cell that is being profiled still gets its result when it ends."""
    extension = vars(shell).pop(_ATTRIBUTE, None)
    if extension is not None:
        shell.input_transformers_post.remove(extension.transform)
        shell.ast_transformers.remove(extension.looping)
        assert shell.magics_manager is not None
        for magics in shell.magics_manager.magics.values():
            magics.pop("gpuprof", None)

"""Running our own code in a helper process, which the user's waits never see and which ends with this one."""

import mmap
import os
import select
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import IO, Any, NamedTuple

# An argument of every helper process and of its supervisor, by which the host's counters leave them out.
MARK = "--gpuprof-helper"
_LOG_BYTES = 2**16
_KILL_TIMEOUT_S = 5.0  # a process that is stuck inside a driver cannot be killed
_END_WITH_OWNER = (
    "import os, psutil, threading; owner = psutil.Process({}); "
    "threading.Thread(target=lambda: (owner.wait(), os._exit(1)), daemon=True).start(); "
)


def _python_running(statements: str) -> list[str]:
    """A command whose interpreter finds the same packages as this one."""
    # Not the notebook's folder: a `random.py` there would shadow the standard library's.
    path = [entry for entry in sys.path if Path(entry).absolute() != Path.cwd()]
    # This copy of the package must come before any other, such as an installed one beside a clone.
    copies = (place for place, entry in enumerate(path) if Path(entry, "gpuprof_nb").is_dir())
    path.insert(next(copies, len(path)), str(Path(__file__).parents[2]))
    program = f"import sys; sys.path[:] = sys.argv[2:]; {statements}"
    return [sys.executable, "-P", "-c", program, MARK, *path]


def _pipe() -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return FileIO(reading, "r"), FileIO(writing, "w")


class _Supervised:
    """On Unix: a process below a supervisor, which is no child of this one. It is used as a `Popen` is."""

    def __init__(
        self, statements: str, streams: Sequence[int], environment: Mapping[str, str], grace_s: float
    ) -> None:
        import fcntl

        from gpuprof_nb._capture import spawning, supervisor

        self.returncode: int | None = None
        self._reading = threading.Lock()
        with ExitStack() as files:
            self._lifeline = files.enter_context(tempfile.TemporaryFile(buffering=0))
            fcntl.lockf(self._lifeline, fcntl.LOCK_EX)
            self._reports, theirs = _pipe()
            files.enter_context(self._reports)
            script = [sys.executable, "-S", "-P", supervisor.__file__, str(os.getpid()), str(grace_s)]
            with theirs:
                descriptors = [*streams, theirs.fileno(), self._lifeline.fileno()]
                spawning.spawn([*script, *_python_running(statements)], environment, descriptors)
            if not (first := self._reports.readline()):
                raise OSError(f"{sys.executable} ended as it started")
            self.pid = int(first)
            self.close = weakref.finalize(self, files.pop_all().close)

    def wait(self, timeout: float | None) -> None:
        if self._reports.closed:
            return
        ready = select.poll()
        ready.register(self._reports, select.POLLIN)
        if self.returncode is None and ready.poll(None if timeout is None else 1000 * timeout):
            with self._reading:
                if self.returncode is None:
                    self.returncode = int(self._reports.readline() or -9)  # it dies with its supervisor

    def kill(self) -> None:
        self._lifeline.close()


def _on_windows(statements: str, streams: Sequence[int], environment: Mapping[str, str]) -> Any:
    """It has no forks, no SIGCHLD and no wait for any child, so a plain child will do."""
    stdin, stdout, stderr = streams
    command = _python_running(_END_WITH_OWNER.format(os.getpid()) + statements)
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # a console of its own, which Ctrl-C does not reach
    return subprocess.Popen(
        command, stdin=stdin, stdout=stdout, stderr=stderr, env=environment, creationflags=flags
    )


class Helper:
    """Runs Python statements. Keep a reference to it for as long as the process is to live."""

    def __init__(
        self,
        statements: str,
        stdin: IO[bytes],
        stdout: IO[bytes],
        environment: Mapping[str, str] = os.environ,
        grace_s: float = 0,
    ) -> None:
        """After `kill` or this process's death, it has `grace_s` to end by itself."""
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the process)
        self._close_log = weakref.finalize(self, self._log.close)
        streams = [file.fileno() for file in (stdin, stdout, self._log)]
        self._process: _Supervised | subprocess.Popen[bytes]
        if sys.platform == "win32":
            self._process = _on_windows(statements, streams, environment)
        else:
            self._process = _Supervised(statements, streams, environment, grace_s)
        self.pid = self._process.pid

    def wait(self, timeout_s: float | None = None) -> int | None:
        """The exit code, or None if it still runs."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)
        return self._process.returncode

    def kill(self) -> None:
        self._process.kill()
        self.wait(_KILL_TIMEOUT_S)

    def printed(self) -> str:
        """The end of its standard error."""
        if self._log.closed or not os.fstat(self._log.fileno()).st_size:
            return ""
        # Not by seeking, since the process shares the file's position.
        with mmap.mmap(self._log.fileno(), 0, access=mmap.ACCESS_READ) as log:
            return log[-_LOG_BYTES:].decode(errors="replace")

    def last_words(self) -> str:
        """Its exit code, and the last line that it printed."""
        return ": ".join([f"exit code {self.wait(0)}", *self.printed().strip().splitlines()[-1:]])[:300]

    def close(self) -> None:
        """Let go of its files. In a forked child, this leaves the process to the parent."""
        self._close_log()
        if isinstance(self._process, _Supervised):
            self._process.close()


class PipedHelper(Helper):
    """A helper with unbuffered pipes to its standard input and from its standard output."""

    def __init__(
        self, statements: str, environment: Mapping[str, str] = os.environ, grace_s: float = 0
    ) -> None:
        (stdin, self.input), (self.output, stdout) = _pipe(), _pipe()
        # A reader may outlive the process, so the pipes close with the last reference.
        self._closers = [weakref.finalize(self, pipe.close) for pipe in (self.input, self.output)]
        with stdin, stdout:
            super().__init__(statements, stdin, stdout, environment, grace_s)

    def close(self) -> None:
        super().close()
        for close in self._closers:
            close()


class Finished(NamedTuple):
    exit_code: int
    output: str
    last_words: str


def run(statements: str, timeout_s: float, given: str = "") -> Finished:
    """Run a helper to its end, with `given` as its input. It raises OSError, of which TimeoutError is one."""
    # Files, since a fork that inherited a pipe would keep its end from being seen.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, ExitStack() as stack:
        stdin.write(given.encode())
        stdin.seek(0)
        helper = Helper(statements, stdin, stdout)
        stack.callback(helper.close)
        stack.callback(helper.kill)
        if (exit_code := helper.wait(timeout_s)) is None:
            raise TimeoutError(f"it did not end within {timeout_s} s")
        stdout.seek(0)
        return Finished(exit_code, stdout.read().decode(errors="replace"), helper.last_words())

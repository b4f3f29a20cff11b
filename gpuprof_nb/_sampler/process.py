"""The sampler process, as the user's process holds it: started on first use, then kept warm."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from io import FileIO
from typing import IO, Any, cast

from gpuprof_nb._capture.subprocesses import python_running

_PIPE_BYTES = 2**20  # the most that Linux allows by default


def _widen(pipe: FileIO) -> None:
    """Beside a busy cell, each read waits some milliseconds for the GIL, so it must carry much."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class SamplerProcess:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        try:
            self._process = subprocess.Popen(
                python_running("from gpuprof_nb._sampler.server import main; main()"),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,  # Jupyter interrupts the whole process group
            )
        except OSError:
            self._log.close()
            raise
        self.pid = self._process.pid
        self._requests = cast(IO[bytes], self._process.stdin)
        self._frames = cast(FileIO, self._process.stdout)
        _widen(self._frames)
        self._writing = threading.Lock()
        # A reader may outlive the process, so the files close with the last reference.
        self._closers = [
            weakref.finalize(self, file.close) for file in (self._requests, self._frames, self._log)
        ]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def request(self, **request: Any) -> None:
        # If the process has died, the reader finds out and reports it.
        with self._writing, suppress(OSError, ValueError):
            self._requests.write(json.dumps(request).encode() + b"\n")

    def read_exactly(self, into: memoryview) -> None:
        while into:
            count = self._frames.readinto(into)
            if not count:
                raise EOFError
            into = into[count:]

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def last_words(self) -> str:
        """Its exit code, and the last line that it printed."""
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return ": ".join([f"exit code {self._process.returncode}", *lines[-1:]])[:300]

    def disown(self) -> None:
        """In a forked child, whose copy of the pipe would keep the sampler from seeing its parent end."""
        for close in self._closers:
            close()
        self._process.returncode = 0


_warm: SamplerProcess | None = None


def warm_process() -> SamplerProcess:
    global _warm
    if _warm is None or not _warm.alive:
        _warm = SamplerProcess()
    return _warm


@atexit.register
def shut_down() -> None:
    global _warm
    if _warm is not None:
        _warm.kill()
        _warm = None


def _forget_after_fork() -> None:
    global _warm
    if _warm is not None:
        _warm.disown()
        _warm = None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)

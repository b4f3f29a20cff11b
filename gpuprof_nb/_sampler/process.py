"""The sampler process, as the user's process holds it: started on first use, then kept warm."""

import atexit
import json
import os
import sys
import threading
from contextlib import suppress
from io import FileIO
from typing import Any

from gpuprof_nb._capture.subprocesses import PipedHelper

_PIPE_BYTES = 2**20  # the most that Linux allows by default
_READ_BYTES = 2**18


def _widen(pipe: FileIO) -> None:
    """Beside a busy cell, each read waits some milliseconds for the GIL, so it must carry much."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class SamplerProcess(PipedHelper):
    def __init__(self) -> None:
        super().__init__("from gpuprof_nb._sampler.server import main; main()")
        _widen(self.output)
        self._writing = threading.Lock()
        self._unread = memoryview(b"")

    @property
    def alive(self) -> bool:
        return self.wait(0) is None

    def request(self, **request: Any) -> None:
        # If the process has died, the reader finds out and reports it.
        with self._writing, suppress(OSError, ValueError):
            self.input.write(json.dumps(request).encode() + b"\n")

    def read_exactly(self, into: memoryview) -> None:
        """Each read of the pipe takes all there is, since it costs a busy cell a hand-over of the GIL."""
        while into:
            if not self._unread:
                self._unread = memoryview(self.output.read(_READ_BYTES))
                if not self._unread:
                    raise EOFError
            count = min(len(into), len(self._unread))
            into[:count] = self._unread[:count]
            into, self._unread = into[count:], self._unread[count:]


_warm: SamplerProcess | None = None


def warm_process() -> SamplerProcess:
    global _warm
    if _warm is None or not _warm.alive:
        _warm = SamplerProcess()
    return _warm


def start_early(sources: list[str]) -> None:
    """Start the first one without waiting for it. If that fails, the session tries again and says why."""
    if _warm is None:
        warm_process().request(do="wake", sources=sources)


@atexit.register
def shut_down() -> None:
    global _warm
    if _warm is not None:
        _warm.kill()
        _warm = None


def _forget_after_fork() -> None:
    global _warm
    if _warm is not None:
        _warm.close()
        _warm = None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)

"""The sampler's end of the pipe."""

import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import BinaryIO

_BACKLOG_BYTES = 256 * 2**20


class PipeWriter:
    """Buffers frames on this side of the pipe, so that a stalled reader never stalls sampling."""

    def __init__(self, pipe: BinaryIO, limit_bytes: int = _BACKLOG_BYTES) -> None:
        self._pipe = pipe
        self._limit_bytes = limit_bytes
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._lock = threading.RLock()
        self._gathered: bytearray | None = None
        self._backlog_bytes = 0
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, data: bytes, *, droppable: bool = False) -> bool:
        with self._lock:
            size = len(data) + len(self._gathered or b"")
            if droppable and self._backlog_bytes + size > self._limit_bytes:
                return False
            if self._gathered is not None:
                self._gathered += data
            elif not self._backlog_bytes and self._has_room(size):
                # Waking the other thread would cost more than the write.
                self._pipe.write(data)
                self._pipe.flush()
            else:
                self._backlog_bytes += size
                self._frames.put(data)
        return True

    @contextmanager
    def together(self) -> Iterator[None]:
        """The frames of the block go in one write, which wakes the reader once."""
        with self._lock:
            self._gathered = gathered = bytearray()
            try:
                yield
            finally:
                self._gathered = None
                if gathered:
                    self.send(bytes(gathered))

    def _has_room(self, size: int) -> bool:
        if sys.platform == "win32":
            return False
        return size <= select.PIPE_BUF and bool(select.select([], [self._pipe], [], 0)[1])

    def _write(self) -> None:
        while True:
            data = self._frames.get()
            self._pipe.write(data)
            if self._frames.empty():
                self._pipe.flush()
            with self._lock:
                self._backlog_bytes -= len(data)

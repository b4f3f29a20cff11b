"""Keeping large data out of memory, in temporary files that have no name, so that no crash leaves one."""

import os
import re
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from io import FileIO
from itertools import accumulate
from pathlib import Path

import numpy as np
import psutil

BUDGET_VARIABLE = "GPUPROF_MEMORY"
_DEFAULT_BUDGET = 256 * 10**6
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,15})?)\s*(?:([kmgt])(i?)b?|b)")
_ALIGNMENT = 64
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Fetch = Callable[[], bytes | memoryview]


def memory_budget() -> int:
    """In bytes."""
    given = os.environ.get(BUDGET_VARIABLE, "").strip()
    if not given:
        return _DEFAULT_BUDGET
    if (match := _SIZE.fullmatch(given.lower())) is None:
        raise ValueError(
            f"{BUDGET_VARIABLE} must be a size with its unit, such as 500MB or 2GB; not {given!r}"
        )
    number, prefix, binary = match.groups()
    return int(Fraction(number) * (1024 if binary else 1000) ** "bkmgt".index(prefix or "b"))


def usable_budget() -> int:
    """For work that must not fail: a value that went bad after the session's start counts as the default."""
    try:
        return memory_budget()
    except ValueError:
        return _DEFAULT_BUDGET


def machine_memory() -> int:
    """In bytes; a container's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_bytes()))
    return min(limits)


def write_all(file: FileIO, data: bytes | memoryview) -> None:
    """A write to a disk that fills up is short, and only the next one fails."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _temporary_file() -> FileIO:
    # Appending, since a forked child that reads it shares its position.
    return tempfile.TemporaryFile("a+b", buffering=0, prefix="gpuprof-")


class BlockStore:
    """Holds blocks in memory up to the budget, and any more on disk."""

    def __init__(self) -> None:
        self._budget = usable_budget()
        self._file: FileIO | None = None
        self.in_memory = self.on_disk = 0
        self.failure: str | None = None  # why the disk took no more

    def put(self, block: bytes) -> Fetch:
        """A block that the disk refuses stays in memory."""
        if self.in_memory + len(block) > self._budget and self.failure is None:
            try:
                return self._spill(block)
            except OSError as error:
                self.failure = error.strerror or str(error)
        self.in_memory += len(block)
        return lambda: block

    def _spill(self, block: bytes) -> Fetch:
        if self._file is None:
            self._file = _temporary_file()
            weakref.finalize(self, self._file.close)
        write_all(self._file, block)
        self.on_disk += len(block)
        return partial(self._read, self.on_disk - len(block), len(block))

    def _read(self, offset: int, size: int) -> memoryview:
        assert self._file is not None
        return np.memmap(self._file, np.uint8, "r", offset, size).data


def off_heap(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """Past the budget, equal arrays whose memory is a file, so that the system can take it back.

    Where the disk has no room, they stay as they are.
    """
    with suppress(OSError, ValueError):
        if sum(array.nbytes for array in arrays) > usable_budget():
            return _mapped(arrays)
    return arrays


def _mapped(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    gaps = [-array.nbytes % _ALIGNMENT for array in arrays]
    with _temporary_file() as file:
        for array, gap in zip(arrays, gaps, strict=True):
            write_all(file, array.ravel().view(np.uint8).data)
            write_all(file, bytes(gap))
        whole = np.memmap(file, np.uint8, "c")
    offsets = accumulate((array.nbytes + gap for array, gap in zip(arrays, gaps, strict=True)), initial=0)
    return [
        np.ndarray(array.shape, array.dtype, whole.data, offset)
        for array, offset in zip(arrays, offsets, strict=False)
    ]

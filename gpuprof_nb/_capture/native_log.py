"""Reading what a tracer in C has logged. The layouts mirror `_native/core/log.h`, and journals hold them."""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuprof_nb._capture.outlines import Outlines
from gpuprof_nb._capture.stacks import Place, Stacks
from gpuprof_nb._model.records import KINDS, Frame, Site
from gpuprof_nb._native import function, keys
from gpuprof_nb._store.batch import Codes

COLUMNS = {
    "commands": ("id", "site", "enqueued_ns", "bytes", "region"),
    "waits": ("id", "site", "start_ns", "end_ns"),
    "dependencies": ("id", "after"),
    # The host's clock around the call, then the device's own.
    "timings": ("id", "device", "before_ns", "after_ns", "queued", "start", "end"),
    "compilations": ("site", "start_ns", "end_ns"),
    "allocations": ("site", "time_ns", "bytes"),
    "unfinished": ("site", "since_ns", "not_before", "may_be_running"),
    "lost": ("commands", "waits"),
}
_HEAD, _SITE, _DEVICE = struct.Struct(f"={1 + len(COLUMNS)}q"), struct.Struct("=14q"), struct.Struct("=2q16s")


class Chunk(NamedTuple):
    sealed_ns: int
    tables: dict[str, np.ndarray]  # each with a row for each column; empty ones are left out


class LoggedSite(NamedTuple):
    thread: int
    place: Place
    name: str
    # The rest of `struct site`.
    numbers: Sequence[int]

    def of_command(self, backend: str, label: str) -> Site:
        kind, _, queue, _, dimensions, has_local, *sizes = self.numbers
        outer, inner = tuple(sizes[:dimensions]) or None, tuple(sizes[3 : 3 + dimensions * has_local]) or None
        return self.place.site(self.thread, self.name, KINDS[kind], backend, label, queue, outer, inner)


class LoggedDevice(NamedTuple):
    handle: int
    name: str
    is_cpu: bool
    uuid: str | None


def read_chunk(sealed: bytes | memoryview) -> Chunk:
    sealed_ns, *sizes = _HEAD.unpack_from(sealed)
    words, tables = np.frombuffer(sealed, np.int64, offset=_HEAD.size), {}
    for (name, columns), size in zip(COLUMNS.items(), sizes, strict=True):
        if size:
            tables[name], words = words[:size].reshape(-1, len(columns)).T.copy(), words[size:]
    return Chunk(sealed_ns, tables)


def take_chunks() -> Iterator[Chunk]:
    """All that is sealed. For one thread at a time."""
    take, size = function("core_log_take", ctypes.c_void_p, ctypes.c_void_p, is_quick=True), ctypes.c_size_t()
    while address := take(ctypes.byref(size)):
        yield read_chunk(memoryview((ctypes.c_char * size.value).from_address(address)))


class LogKeys:
    """What the numbers in chunks stand for."""

    def __init__(
        self,
        codes: Codes[Frame],
        *sites_devices_frames: Callable[[int], bytes | None],
        outlines: Outlines | None = None,
    ) -> None:
        self._sites, self._devices, frames = sites_devices_frames
        self._stacks = Stacks(codes, frames, outlines)

    @classmethod
    def of_this_process(cls, codes: Codes[Frame], sites: str = "core_sites") -> "LogKeys":
        return cls(codes, *map(keys, (sites, "core_devices", "core_frames")))

    def site(self, number: int) -> LoggedSite | None:
        if (key := self._sites(number)) is None:
            return None
        thread, stack, *numbers = _SITE.unpack_from(key)
        name = key[_SITE.size :].decode(errors="replace")
        return LoggedSite(thread, self._stacks[stack], name, numbers)

    def device(self, number: int) -> LoggedDevice:
        key = self._devices(number) or b""
        handle, is_cpu, uuid = _DEVICE.unpack_from(key)
        name, _, platform = key[_DEVICE.size :].decode(errors="replace").partition("\n")
        return LoggedDevice(
            handle, f"{name.strip()} ({platform.strip()})", bool(is_cpu), uuid.hex() if any(uuid) else None
        )

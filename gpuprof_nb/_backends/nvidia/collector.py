"""The C collector, as Python sees it. The layouts here mirror `_native/cuda/collector.h`."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._backends.nvidia.cupti import Cupti
from gpuprof_nb._capture.interpreter import share_frames
from gpuprof_nb._native import keys
from gpuprof_nb._native import library as native_library

MOST_CALLBACKS, UNKNOWN = 2048, -1
KEY_BITS = 21
_MOST_WAITS, _CHUNK = 64, 16_384


def _fields(names: str, kind: type = np.int64) -> np.dtype:
    return np.dtype([(name, kind) for name in names.split()])


SIGNATURE = _fields("role may_block per_thread stream_at event_at context_at graph_at memory", np.uint8)
CALL = _fields(
    "role start_ns end_ns correlation caller device stream event graph result function address bytes id"
)
WORK = _fields("start_ns end_ns correlation shape device stream bytes graph node overhead thread id")
USAGE = _fields(
    "buffers reused overwritten_records unreadable_buffers unlogged_calls fatal_error senseless_records"
)
CALLER, SHAPE = struct.Struct("=Qq"), struct.Struct("=14i")
FUNCTIONS = (
    "cuptiActivityGetNextRecord",
    "cuptiGetDeviceId",
    "cuptiGetStreamIdEx",
    "cuptiUnsubscribe",
    "cuptiFinalize",
    "cuptiGetGraphExecId",
)


class Shape(NamedTuple):
    kind: int
    device: int
    stream: int
    direction: int
    source: int
    destination: int
    registers: int
    shared_bytes: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    name: bytes


class NativeCollector:
    """There is one in a process, as there is one CUPTI subscriber."""

    def __init__(self) -> None:
        self.library = library = native_library()
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        prototypes: tuple[tuple[Any, ...], ...] = (
            (library.collector_start, None, pointer, pointer, ctypes.c_bool),
            (library.collector_usage, None, pointer),
            (library.collector_take_calls, size, pointer, size),
            (library.collector_take_work, size, pointer, size),
            (library.collector_waits, size, pointer),
            (library.collector_oldest_lent_ns, ctypes.c_int64),
            (library.collector_finalize_in_next_call, pointer, pointer),
        )
        for function, returns, *takes in prototypes:
            function.restype, function.argtypes = returns, takes
        self._key = keys("collector_keys")
        self.notes: list[str] = []  # for a profile with commands

    def start(self, cupti: Cupti, signatures: np.ndarray) -> None:
        self.notes = share_frames()
        addresses = (ctypes.cast(getattr(cupti.library, name, 0), ctypes.c_void_p) for name in FUNCTIONS)
        functions = (ctypes.c_void_p * len(FUNCTIONS))(*addresses)
        self.library.collector_start(functions, signatures.ctypes.data, cupti.is_unknown)

    def stop(self) -> None:
        self.library.collector_stop()

    def take_calls(self) -> np.ndarray:
        return self._take(self.library.collector_take_calls, CALL)

    def take_work(self) -> np.ndarray:
        return self._take(self.library.collector_take_work, WORK)

    def waits(self) -> np.ndarray:
        """Calls that may block, and have not returned."""
        rows = np.empty(_MOST_WAITS, CALL)
        return rows[: self.library.collector_waits(rows.ctypes.data)]

    def oldest_lent_ns(self) -> int:
        return int(self.library.collector_oldest_lent_ns())

    def usage(self) -> dict[str, int]:
        row = np.empty(1, USAGE)
        self.library.collector_usage(row.ctypes.data)
        return dict(zip(USAGE.names or (), row.item(), strict=True))

    def caller(self, number: int) -> tuple[int | None, int]:
        """Its thread, and its stack's number."""
        return CALLER.unpack(key) if (key := self._key(number)) else (None, 0)

    def shape(self, number: int) -> Shape:
        key = self._key(number) or b""
        fields = SHAPE.unpack_from(key)
        return Shape._make((*fields[:8], fields[8:11], fields[11:], key[SHAPE.size :]))

    @staticmethod
    def _take(take: Callable[[int, int], int], dtype: np.dtype) -> np.ndarray:
        """Until a chunk comes back at most half full: a busy producer must not keep this going."""
        chunks: list[np.ndarray] = []
        while not chunks or len(chunks[-1]) > _CHUNK // 2:
            rows = np.empty(_CHUNK, dtype)
            chunks.append(rows[: take(rows.ctypes.data, _CHUNK)])
        return np.concatenate(chunks)


@cache
def native_collector() -> NativeCollector:
    return NativeCollector()

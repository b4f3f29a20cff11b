"""The rows that the hooks log. The enums and layouts mirror `_native/hip/tracer.h`."""

import ctypes
from enum import IntEnum

import numpy as np

from gpuprof_nb._native import function
from gpuprof_nb._store.batch import Columns

MOST_DEVICES = 1024


class Role(IntEnum):
    LAUNCH, LAUNCH_BY_STUB, LAUNCH_GRAPH, HOST_FUNCTION, MEMCPY, MEMCPY_BATCH, PREFETCH, MEMSET = range(8)
    WAIT_FOR_STREAM, POLL_STREAM, RECORD_EVENT, FOLLOW_EVENT = range(8, 12)
    ALLOCATE_ON_STREAM, FREE_ON_STREAM, WAIT_FOR_DEVICE, ALLOCATE, RESET = range(12, 17)
    WAIT_FOR_EVENT, POLL_EVENT, FREE, COMPILE, DESTROY_STREAM, DESTROY_EVENT, DESTROY_GRAPH = range(17, 24)
    NO_QUEUE, NO_START = range(24, 26)


class Blocks(IntEnum):
    NEVER, MAYBE, ALWAYS, SERIALISED = range(4)


class Untimed(IntEnum):
    TIMED, TOO_MANY, NO_EVENTS, REFUSED, MIXED, UNREADABLE, CUT_SHORT = range(7)


class Table(IntEnum):
    CALL_ROWS, TIME_ROWS, WAITING_ROWS, POOL_ROWS = range(4)


CALL = "role site gpu queue follows_null handle bytes region detail before_ns called_ns returned_ns"
TIME = "number why_untimed status start end running_ns"
POOL = "id size available reused released batches"


def take_rows(table: Table) -> Columns:
    """For one thread at a time."""
    take = function("hip_take", ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, is_quick=True)
    names, size = (CALL, TIME, CALL, POOL)[table].split(), ctypes.c_size_t()
    address = take(table, ctypes.byref(size))
    taken = memoryview((ctypes.c_char * size.value).from_address(address)) if size else b""
    words = np.frombuffer(taken, np.int64)
    return dict(zip(names, words.reshape(-1, len(names)).T.copy(), strict=True))

"""Reading timestamps from many events at once."""

from itertools import repeat
from struct import Struct
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.native import END, QUEUED, START, Timer
from gpuprof_nb._model.records import MISSING

_BRACKETS = 24
# A repeated launch, as log.c writes it. `address` is 0 if a later row has it, and `queued` MISSING if it
# was not read. `event` is 0 once the stamps are read, and until then a handle that its reader must release.
LOGGED = np.dtype(
    [
        (f, np.int64)
        for f in ("site", "address", "before", "after", "region", "start", "end", "queued", "event")
    ]
)
LOGGED_ROW = Struct(f"{LOGGED.itemsize // 8}q")


class Stamps(NamedTuple):
    """On the device's clock; 0 where the runtime has none."""

    starts: np.ndarray
    ends: np.ndarray
    sampled: np.ndarray  # the rows whose `queued` stamp was read, for the clock fit
    queued: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        return np.asarray((self.starts > 0) & (self.ends >= self.starts))


def stamps_in(logged: np.ndarray) -> Stamps:
    rows = np.flatnonzero(logged["queued"] != MISSING)
    return Stamps(logged["start"], logged["end"], rows, logged["queued"][rows])


def _column(timers: list[Timer], stamp: cl.profiling_info) -> np.ndarray:
    try:
        return np.fromiter([timer.get_profiling_info(stamp) for timer in timers], np.int64, len(timers))
    except (cl.Error, OverflowError):
        if len(timers) == 1:
            return np.zeros(1, np.int64)
        return np.concatenate([_column([timer], stamp) for timer in timers])


def stamps_of(timers: list[Timer]) -> Stamps:
    """Of commands that are known to be complete."""
    stamps = Stamps(_column(timers, START), _column(timers, END), *np.empty((2, 0), np.int64))
    rows = np.flatnonzero(stamps.valid)
    rows = rows[:: 1 + len(rows) // _BRACKETS]
    return stamps._replace(sampled=rows, queued=_column([timers[row] for row in rows], QUEUED))


def logged_if_complete(events: list[cl.Event], *first_fields: list[int]) -> np.ndarray | None:
    """A runtime refuses the timestamps of a command that is not complete, so no status need be asked."""
    read, logged = cl.Event.get_profiling_info, np.zeros(len(events), LOGGED)
    logged["queued"] = MISSING
    try:
        logged["queued"][0] = read(events[0], QUEUED)
        for field, stamp in (("start", START), ("end", END)):
            logged[field] = np.fromiter(map(read, events, repeat(stamp)), np.int64, len(events))
    except (cl.Error, OverflowError):
        return None
    for field, column in zip(LOGGED.names or (), first_fields, strict=False):
        logged[field] = column
    return logged

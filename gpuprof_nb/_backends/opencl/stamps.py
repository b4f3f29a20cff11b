"""Reading timestamps from many events at once."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.native import END, QUEUED, START, Timer

_BRACKETS = 24


class Stamps(NamedTuple):
    """On the device's clock; 0 where the runtime has none."""

    starts: np.ndarray
    ends: np.ndarray
    sampled: np.ndarray  # the rows whose `queued` stamp was read, for the clock fit
    queued: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        return np.asarray((self.starts > 0) & (self.ends >= self.starts))


def joined(parts: Sequence[Stamps]) -> Stamps:
    starts, ends, sampled, queued = map(np.concatenate, zip(*parts, strict=True))
    firsts = np.cumsum([0, *(len(part.starts) for part in parts[:-1])])
    return Stamps(starts, ends, sampled + np.repeat(firsts, [len(part.sampled) for part in parts]), queued)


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


def stamps_if_complete(events: list[cl.Event]) -> Stamps | None:
    """A runtime refuses the timestamps of a command that is not complete, so no status need be asked."""
    read = cl.Event.get_profiling_info
    try:
        starts, ends = (
            np.fromiter(map(read, events, repeat(s)), np.int64, len(events)) for s in (START, END)
        )
        return Stamps(starts, ends, np.zeros(1, np.intp), np.array([read(events[0], QUEUED)], np.int64))
    except (cl.Error, OverflowError):
        return None

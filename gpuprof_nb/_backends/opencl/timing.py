"""On the consumer: reading finished commands' timestamps, and letting their events go."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat, takewhile
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.native import COMPLETE, STATUS, Native, Timer, status
from gpuprof_nb._backends.opencl.queues import Lane
from gpuprof_nb._backends.opencl.stamps import Stamps, stamps_of
from gpuprof_nb._capture.clock import ClockFit
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._store.batch import Batch

_FAILED = "Commands that ended with an error status have NA times."
_UNSTAMPED = "The runtime gave no timestamps for some commands, so their times are NA."


class Calls(NamedTuple):
    """Commands, and the host's clock around the calls that enqueued them."""

    ids: np.ndarray
    before_ns: np.ndarray
    after_ns: np.ndarray


def _states(timers: list[Timer]) -> Iterator[int]:
    plain = set(map(type, timers)) == {cl.Event}
    return map(Native.event_info, timers, repeat(STATUS)) if plain else map(status, timers)


class Timing:
    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites
        self._clocks: defaultdict[str, ClockFit] = defaultdict(ClockFit)

    def resolve(self, lane: Lane, batch: Batch) -> None:
        pending = lane.pending
        if lane.in_order:
            states = list(takewhile(int(COMPLETE).__ge__, _states(pending.timers)))
            ended = pending.take(len(states))
        else:
            every = list(_states(pending.timers))
            states = [state for state in every if state <= COMPLETE]
            ended = pending.where([state <= COMPLETE for state in every])
            lane.pending = pending.where([state > COMPLETE for state in every])
        if any(states):
            for command in ended.where(states).ids:
                batch.timings.add(command, MISSING, MISSING)
            batch.notes.append(_FAILED)
            ended = ended.where([state == COMPLETE for state in states])
        if ended:
            calls = Calls(*(np.array(c, np.int64) for c in (ended.ids, ended.before_ns, ended.after_ns)))
            self.place(lane, calls, stamps_of(ended.timers), batch)
        if lane.pending:
            self._report_oldest(lane, batch)
            # Some runtimes start nothing until a flush, and the user may have dropped the queue.
            if (queue := lane.queue) is not None:
                queue.handle.flush()

    def place(self, lane: Lane, calls: Calls, stamps: Stamps, batch: Batch) -> None:
        """Put finished commands on the host's clock."""
        starts, ends, rows, queued = stamps
        valid, offset = stamps.valid, 0
        if not valid.all():
            batch.notes.append(_UNSTAMPED)
        rows, queued = rows[valid[rows]], queued[valid[rows]]
        clock = self._clocks[lane.device]
        if len(rows):
            now = time.perf_counter_ns()
            # A command is queued during its call. Failing that stamp, it starts between its call and now.
            known = queued > 0
            latest = np.where(known, calls.after_ns[rows], now)
            clock.observe(calls.before_ns[rows], np.where(known, queued, starts[rows]), latest, now)
            batch.clock_uncertainty_ns[lane.device] = clock.uncertainty_ns
        if valid.any():
            # No command starts before its call, whatever the fit says.
            earliest = int((calls.before_ns - starts)[valid].max())
            offset = earliest if clock.uncertainty_ns is None else max(clock.offset_ns, earliest)
            lane.last_end_ns = max(lane.last_end_ns, int(ends[valid].max()) + offset)
        batch.timings.extend(calls.ids, *(np.where(valid, t + offset, MISSING) for t in (starts, ends)))

    def _report_oldest(self, lane: Lane, batch: Batch) -> None:
        pending, states = lane.pending, cl.command_execution_status
        # GPU drivers may say "submitted" of a command until it is complete.
        highest = states.RUNNING if lane.on_cpu else states.SUBMITTED
        candidates = enumerate(_states(pending.timers[:1] if lane.in_order else pending.timers))
        started = next((row for row, state in candidates if state <= highest), None)
        row = started or 0
        since = max(pending.before_ns[row], lane.last_end_ns if lane.in_order else 0)
        batch.unfinished.append(Unfinished(self._sites[pending.sites[row]], since, started is not None))

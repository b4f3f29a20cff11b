"""On the consumer: reading finished commands' timestamps, and letting their events go."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat, takewhile

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.native import COMPLETE, END, QUEUED, START, STATUS, Native, Timer, status
from gpuprof_nb._backends.opencl.queues import Lane, Pending
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._stream.batch import Batch
from gpuprof_nb._stream.clock import ClockFit

_BRACKETS_PER_PASS = 24

_FAILED = "Commands that ended with an error status have NA times."
_UNSTAMPED = "The runtime gave no timestamps for some commands, so their times are NA."


def _states(timers: list[Timer]) -> Iterator[int]:
    plain = set(map(type, timers)) == {cl.Event}
    return map(Native.event_info, timers, repeat(STATUS)) if plain else map(status, timers)


def _stamps(timers: list[Timer], stamp: cl.profiling_info) -> np.ndarray:
    """0 where the runtime has none."""
    try:
        return np.fromiter([timer.get_profiling_info(stamp) for timer in timers], np.int64, len(timers))
    except (cl.Error, OverflowError):
        if len(timers) == 1:
            return np.zeros(1, np.int64)
        return np.concatenate([_stamps([timer], stamp) for timer in timers])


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
            self._time(lane, ended, batch)
        if lane.pending:
            self._report_oldest(lane, batch)
            # Some runtimes start nothing until a flush, and the user may have dropped the queue.
            if (queue := lane.queue) is not None:
                queue.handle.flush()

    def _time(self, lane: Lane, ended: Pending, batch: Batch) -> None:
        starts, ends = _stamps(ended.timers, START), _stamps(ended.timers, END)
        stamped = (starts > 0) & (ends >= starts)
        if not stamped.all():
            batch.notes.append(_UNSTAMPED)
        offset = 0
        if stamped.any():
            enqueued = np.fromiter(ended.before_ns, np.int64, len(ended))
            rows = np.flatnonzero(stamped)
            rows = rows[:: -(-len(rows) // _BRACKETS_PER_PASS)]
            queued = _stamps([ended.timers[row] for row in rows], QUEUED)
            now = time.perf_counter_ns()
            # A command is queued during its call. Failing that stamp, it starts between its call and now.
            stamps = np.where(queued > 0, queued, starts[rows])
            latest = np.where(queued > 0, [ended.after_ns[row] for row in rows], now)
            clock = self._clocks[lane.device]
            clock.observe(enqueued[rows], stamps, latest, now)
            # No command starts before its call, whatever the fit says.
            offset = max(clock.offset_ns, int((enqueued - starts)[stamped].max()))
            lane.last_end_ns = max(lane.last_end_ns, int(ends[stamped].max()) + offset)
            batch.clock_uncertainty_ns[lane.device] = clock.uncertainty_ns
        batch.timings.extend(ended.ids, *(np.where(stamped, t + offset, MISSING) for t in (starts, ends)))

    def _report_oldest(self, lane: Lane, batch: Batch) -> None:
        pending, states = lane.pending, cl.command_execution_status
        # GPU drivers may say "submitted" of a command until it is complete.
        highest = states.RUNNING if lane.on_cpu else states.SUBMITTED
        candidates = enumerate(_states(pending.timers[:1] if lane.in_order else pending.timers))
        started = next((row for row, state in candidates if state <= highest), None)
        row = started or 0
        since = max(pending.before_ns[row], lane.last_end_ns if lane.in_order else 0)
        batch.unfinished.append(Unfinished(self._sites[pending.sites[row]], since, started is not None))

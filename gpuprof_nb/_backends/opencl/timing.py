"""On the consumer: reading finished commands' timestamps, and letting their events go."""

import time
from collections import defaultdict

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.native import COMPLETE, END, QUEUED, START, STATUS, Native, status
from gpuprof_nb._backends.opencl.queues import Lane, Pending
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._stream.batch import Batch
from gpuprof_nb._stream.clock import ClockFit

_BRACKETS_PER_PASS = 24
# On an out-of-order queue, how many unfinished commands one pass looks at.
_MOST_UNFINISHED = 2000

_FAILED = "Commands that ended with an error status have NA times."
_UNSTAMPED = "The runtime gave no timestamps for some commands, so their times are NA."


class Timing:
    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites
        self._clocks: defaultdict[str, ClockFit] = defaultdict(ClockFit)

    def resolve(self, lane: Lane, batch: Batch) -> None:
        finished, unfinished = self._take_finished(lane, batch)
        if finished:
            self._time(lane, finished, batch)
        if unfinished:
            self._report_oldest(lane, unfinished, batch)
            # Some runtimes start nothing until a flush, and the user may have dropped the queue.
            *_, queue = lane.pending[-1]
            queue.handle.flush()

    @staticmethod
    def _take_finished(lane: Lane, batch: Batch) -> tuple[list[Pending], list[tuple[Pending, int]]]:
        pending, event_info, event_type = lane.pending, Native.event_info, cl.Event
        finished, unfinished = [], []
        for _ in range(len(pending)):
            entry = pending.popleft()
            timer = entry[1]
            state = event_info(timer, STATUS) if type(timer) is event_type else status(timer)
            if state == COMPLETE:
                finished.append(entry)
            elif state < COMPLETE:
                batch.rows["timings"] += (entry[0], MISSING, MISSING)
                batch.notes.append(_FAILED)
            else:
                unfinished.append((entry, state))
                if lane.in_order:
                    pending.appendleft(entry)
                    break
                pending.append(entry)
                if len(unfinished) == _MOST_UNFINISHED:
                    break
        return finished, unfinished

    def _time(self, lane: Lane, finished: list[Pending], batch: Batch) -> None:
        ids, timers, before, after, _, _ = zip(*finished, strict=True)
        starts, ends = self._stamps(timers, START), self._stamps(timers, END)
        stamped = (starts > 0) & (ends >= starts)
        if not stamped.all():
            batch.notes.append(_UNSTAMPED)
        offset = 0
        if stamped.any():
            enqueued = np.array(before, np.int64)
            rows = np.flatnonzero(stamped)
            rows = rows[:: -(-len(rows) // _BRACKETS_PER_PASS)]
            queued = self._stamps(tuple(timers[row] for row in rows), QUEUED)
            now = time.perf_counter_ns()
            # A command is queued during its call. Failing that stamp, it starts between its call and now.
            stamps = np.where(queued > 0, queued, starts[rows])
            latest = np.where(queued > 0, [after[row] for row in rows], now)
            clock = self._clocks[lane.device]
            clock.observe(enqueued[rows], stamps, latest, now)
            # No command starts before its call, whatever the fit says.
            offset = max(clock.offset_ns, int((enqueued - starts)[stamped].max()))
            lane.last_end_ns = max(lane.last_end_ns, int(ends[stamped].max()) + offset)
            batch.clock_uncertainty_ns[lane.device] = clock.uncertainty_ns
        times = np.where(stamped, np.array([starts, ends]) + offset, MISSING)
        batch.rows["timings"] += np.array([ids, *times], np.int64).T.ravel().tolist()

    @staticmethod
    def _stamps(timers: tuple[cl.Event, ...], stamp: cl.profiling_info) -> np.ndarray:
        try:
            return np.array([timer.get_profiling_info(stamp) for timer in timers], np.int64)
        except (cl.Error, OverflowError):
            if len(timers) == 1:
                return np.zeros(1, np.int64)
            return np.concatenate([Timing._stamps((timer,), stamp) for timer in timers])

    def _report_oldest(self, lane: Lane, unfinished: list[tuple[Pending, int]], batch: Batch) -> None:
        # GPU drivers may say "submitted" of a command until it is complete.
        states = cl.command_execution_status
        highest = states.RUNNING if lane.on_cpu else states.SUBMITTED
        started = [entry for entry, state in unfinished if state <= highest]
        if len(unfinished) == _MOST_UNFINISHED:  # nothing is known of those not looked at
            started = list(lane.pending)
        _, _, enqueued, _, site, _ = min(started or [entry for entry, _ in unfinished])
        since = max(enqueued, lane.last_end_ns) if lane.in_order else enqueued
        batch.unfinished.append(Unfinished(self._sites[site], since, bool(started)))

"""Putting CUPTI's times on the host's clock."""

import time
from collections import defaultdict

import numpy as np

from gpuprof_nb._backends.nvidia.matching import NO_CALL, Settled
from gpuprof_nb._backends.nvidia.subscription import Subscription
from gpuprof_nb._capture.clock import ClockFit
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._store.batch import moved

_SLACK_NS, _OTHER_CLOCK_NS = 10**9, 60 * 10**9


class Timing:
    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._began_ns = time.perf_counter_ns()
        self._clock = ClockFit()
        self._shifts: defaultdict[int, int] = defaultdict(int)  # by device
        self.met_other_clock = False

    def convert(self, records: np.ndarray) -> None:
        if not len(records):
            return
        now = time.perf_counter_ns
        reads = np.array([(now(), self._subscription.now_ns(), now()) for _ in range(3)])
        now_ns = int(reads[-1, 2])
        self._clock.observe(reads[:, 0], reads[:, 1], reads[:, 2], now_ns)
        start, end = (records[name] + self._clock.offset_ns for name in ("start_ns", "end_ns"))
        has_times = (records["start_ns"] != 0) & (records["end_ns"] != 0) & (start <= end)
        known = has_times & (self._began_ns - _SLACK_NS < start) & (end < now_ns + _SLACK_NS)
        records["start_ns"], records["end_ns"] = (
            np.where(known, start, MISSING),
            np.where(known, end, MISSING),
        )
        # Nothing else may tell of a profiler that ran between two profiles.
        is_far = (end < self._began_ns - _OTHER_CLOCK_NS) | (start > now_ns + _OTHER_CLOCK_NS)
        if has_times.any() and is_far[has_times].all() and not self.met_other_clock:
            self.met_other_clock = True
            self._subscription.replace_clock()
            self._clock = ClockFit()

    def align(self, settled: Settled) -> None:
        """CUPTI interpolates the GPU's times, so work can seem to start before its call. Durations stay."""
        work, rows = settled.work, settled.call_of_work
        timed = (rows != NO_CALL) & (work["start_ns"] != MISSING)
        early = settled.calls["start_ns"][rows[timed]] - work["start_ns"][timed]
        for device in np.unique(work["device"]).tolist():
            own = work["device"] == device
            shift = self._shifts[device] = int(early[own[timed]].max(initial=self._shifts[device]))
            for name in ("start_ns", "end_ns"):
                work[name][own] = moved(work[name][own], shift)

    def uncertainty_ns(self, device: int) -> int | None:
        return None if (fitted := self._clock.uncertainty_ns) is None else fitted + self._shifts[device]

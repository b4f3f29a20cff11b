"""The host's counter sources."""

import math
import sys
import threading
import time
from contextlib import closing, suppress

from gpuprof_nb._backends.host import CPU, MEMORY, PAGE_FAULTS
from gpuprof_nb._backends.host.descendants import Descendants, descendants_of
from gpuprof_nb._backends.host.processes import GONE, ResidentMemory, Usage, parent_and_usage, shared_bytes
from gpuprof_nb._backends.protocols import CounterSource, Wanted
from gpuprof_nb._backends.rates import ReadTimer, Stamped
from gpuprof_nb._model.metrics import Metric

# The system advances CPU time in steps, of a few milliseconds or on Windows of 16, so a window must be wider.
_WINDOW_NS = 160_000_000 if sys.platform == "win32" else 40_000_000
_SHORTEST_WINDOW_NS = _WINDOW_NS * 3 // 4
# The time of reaped children comes as two figures, each in steps of 10 ms.
_REAPED_WINDOW_NS = 200_000_000
# Telling shared pages from others takes a walk over all of them, which may take a fiftieth of the time.
_REST_PER_WALK = 50
_NOTHING = Usage((0, 0), (0, 0))
_NO_RATES = [math.nan, math.nan]


class MemorySource:
    """A forked child shares most of its pages with its parent, and those must count once."""

    device = "host"
    metrics: tuple[Metric, ...] = (MEMORY,)
    resolution_ns = 0
    never_blocks = True

    def __init__(self, descendants: Descendants) -> None:
        self._descendants = descendants
        self._own = ResidentMemory(descendants.root)
        self._children_bytes = 0
        self._children_due_ns = 0
        self._shared: dict[int, int] = {}
        self._closed = threading.Event()
        self._is_walking = False

    def read(self) -> list[float]:
        now = time.perf_counter_ns()
        if now >= self._children_due_ns:
            self._children_due_ns = now + _WINDOW_NS
            self._descendants.refresh()
            self._children_bytes = sum(map(self._of_child, self._descendants.pids.copy()))
            if self._descendants.pids and not self._is_walking:
                self._is_walking = True
                threading.Thread(target=self._walk, daemon=True).start()  # it would hold other sources up
        return [self._own.read() + self._children_bytes]

    def _of_child(self, pid: int) -> int:
        try:
            with closing(ResidentMemory(pid)) as memory:
                resident = memory.read()
        except GONE:
            self._descendants.pids.remove(pid)
            return 0
        return max(0, resident - self._shared.get(pid, resident))

    def _walk(self) -> None:
        rest_s = 0.0
        while not self._closed.wait(rest_s):
            began = time.thread_time()
            self._shared = {pid: shared_bytes(pid) for pid in self._descendants.pids.copy()}
            rest_s = max(_WINDOW_NS / 1e9, _REST_PER_WALK * (time.thread_time() - began))

    def close(self) -> None:
        self._closed.set()
        self._own.close()


class _Growth:
    """Of one counter of a family of processes, in one window."""

    def __init__(self, counter: int) -> None:
        self._counter = counter
        self._own = 0.0
        self.unseen = 0.0  # what reaped children did after they were last read, if it is positive

    def add(self, before: dict[int, Usage], after: dict[int, Usage]) -> None:
        counter = self._counter
        for pid, now in after.items():
            last = before.get(pid, _NOTHING)
            self._own += max(now.own[counter] - last.own[counter], 0)  # in this order, NaN stays NaN
            self.unseen += now.reaped[counter] - last.reaped[counter]
        # An ended child's totals pass to its parent, but they were counted up to its last read.
        for pid in before.keys() - after.keys():
            self.unseen -= before[pid].own[counter] + before[pid].reaped[counter]

    def per_second(self, window_ns: int) -> float:
        return 1e9 * (self._own + max(0, self.unseen)) / window_ns


class RateSource:
    """A window ends only at a moment at which every process was known and read. Until then it grows.

    So all the work of a child that is new at a window's end was done in that window.
    """

    device = "host"
    metrics: tuple[Metric, ...] = (CPU, PAGE_FAULTS)
    resolution_ns = _WINDOW_NS
    never_blocks = True

    def __init__(self, descendants: Descendants) -> None:
        self._descendants = descendants
        self._timer = ReadTimer(_WINDOW_NS)
        self._last: dict[int, Usage] = {}
        self._open_window(0)

    def _open_window(self, time_ns: int) -> None:
        self._began_ns, self._cpu, self._faults = time_ns, _Growth(0), _Growth(1)

    def read(self) -> list[float]:
        # The search comes first too, so that the timed read is quick.
        if not self._descendants.refresh() or (timed := self._timer.read(self._read_family)) is None:
            return _NO_RATES
        before, (time_ns, self._last) = self._last, timed
        if not before:
            self._open_window(time_ns)
            return _NO_RATES
        self._cpu.add(before, self._last)
        self._faults.add(before, self._last)
        window_ns = time_ns - self._began_ns
        if window_ns < (_REAPED_WINDOW_NS if self._cpu.unseen > 0 else _SHORTEST_WINDOW_NS):
            return _NO_RATES
        rates = Stamped(time_ns, [self._cpu.per_second(window_ns) / 1e7, self._faults.per_second(window_ns)])
        self._open_window(time_ns)
        return rates

    def _read_family(self) -> dict[int, Usage] | None:
        descendants = self._descendants
        if not descendants.refresh():
            return None
        family = {descendants.root: parent_and_usage(descendants.root)[1]}
        known = descendants.pids
        for pid in known:
            with suppress(*GONE):
                parent, usage = parent_and_usage(pid)
                if parent is None or parent in family:  # an orphan has left
                    family[pid] = usage
        descendants.pids = list(family)[1:]
        # If one has gone, it is unknown whether its parent's totals had it yet.
        return family if len(descendants.pids) == len(known) else None

    def close(self) -> None:
        """It holds nothing open."""


def open_sources(wanted: Wanted) -> list[CounterSource]:
    descendants = descendants_of(wanted.pid)
    return [RateSource(descendants), MemorySource(descendants)]

"""The host's counter sources."""

import math
import time
from contextlib import closing, suppress

from gpuprof_nb._backends.host import CPU, MEMORY, PAGE_FAULTS
from gpuprof_nb._backends.host.processes import GONE, Descendants, ResidentMemory, Usage, usage
from gpuprof_nb._backends.protocols import CounterSource, Wanted
from gpuprof_nb._model.metrics import Metric

# The system advances CPU time in steps of a few milliseconds, so a rate needs a window much wider.
_WINDOW_NS = 40_000_000
_NOTHING = Usage((0, 0), (0, 0))


class MemorySource:
    device = "host"
    metrics: tuple[Metric, ...] = (MEMORY,)
    resolution_ns = 0

    def __init__(self, pid: int) -> None:
        self._descendants = Descendants(pid)
        self._own = ResidentMemory(pid)
        self._children_bytes = 0
        self._children_due_ns = 0

    def read(self) -> list[float]:
        now = time.perf_counter_ns()
        if now >= self._children_due_ns:
            self._children_due_ns = now + _WINDOW_NS
            self._descendants.refresh()
            self._children_bytes = 0
            for pid in self._descendants.pids:
                with suppress(*GONE), closing(ResidentMemory(pid)) as memory:
                    self._children_bytes += memory.read()
        return [self._own.read() + self._children_bytes]

    def close(self) -> None:
        self._own.close()


class RateSource:
    device = "host"
    metrics: tuple[Metric, ...] = (CPU, PAGE_FAULTS)
    resolution_ns = _WINDOW_NS

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._descendants = Descendants(pid)
        self._last: dict[int, Usage] = {}
        self._last_ns = 0
        self._knew_all = False
        self._counted_of_ended = [0, 0]

    def read(self) -> list[float]:
        knows_all = self._descendants.refresh()
        current = {self._pid: usage(self._pid)}
        now = time.perf_counter_ns()
        for pid in self._descendants.pids:
            with suppress(*GONE):
                current[pid] = usage(pid)
        rates = [math.nan, math.nan]
        if self._last:
            cpu_ns, faults = (self._growth(current, counter) for counter in (0, 1))
            rates = [100 * cpu_ns / (now - self._last_ns), 1e9 * faults / (now - self._last_ns)]
        self._last, self._last_ns, self._knew_all = current, now, knows_all
        return rates

    def _growth(self, current: dict[int, Usage], counter: int) -> int:
        own = reaped = 0
        for pid, now in current.items():
            # A child that was found late did its work in earlier windows too, so it counts from here on.
            before = self._last.get(pid, _NOTHING if self._knew_all else now)
            own += max(0, now.own[counter] - before.own[counter])
            reaped += max(0, now.reaped[counter] - before.reaped[counter])
        # An ended child's totals pass to its parent, in this read or the next. Most were counted already.
        ended = sum(
            last.own[counter] + last.reaped[counter] for pid, last in self._last.items() if pid not in current
        )
        counted = ended + self._counted_of_ended[counter]
        self._counted_of_ended[counter] = max(0, ended - reaped)
        return own + max(0, reaped - counted)

    def close(self) -> None:
        """It holds nothing open."""


def open_sources(wanted: Wanted) -> list[CounterSource]:
    return [RateSource(wanted.pid), MemorySource(wanted.pid)]

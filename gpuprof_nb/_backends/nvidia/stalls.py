"""Launches that blocked because the device's queue was full. Each waited for earlier work to make room."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuprof_nb._backends.nvidia.collector import WORK
from gpuprof_nb._backends.nvidia.matching import LONG_LAUNCH_NS, Settled
from gpuprof_nb._capture.stream_order import Command
from gpuprof_nb._model.records import MISSING

COMMAND_BUFFER_FULL = 6 << 16
_DEEP = 256  # a queue holds about a thousand commands
_REMEMBERED = 8192


class Stall(NamedTuple):
    start_ns: int
    end_ns: int
    awaited: int  # its place in the recent work


class Stalls:
    def __init__(self, is_reported: bool) -> None:
        self._is_reported = is_reported  # otherwise they are inferred from long launches into a deep queue
        self._work, self._ids = np.empty(0, WORK), np.empty(0, np.int64)

    def find(self, settled: Settled) -> dict[int, Stall]:
        """By the row of the call."""
        self._ids, rows = self._ids[-_REMEMBERED:], settled.call_of_work
        work = self._work = np.concatenate([self._work[-_REMEMBERED:], settled.work])

        @cache
        def timed_in(device: int, queue: int) -> tuple[np.ndarray, np.ndarray]:
            own = np.flatnonzero(
                (work["device"] == device) & (work["stream"] == queue) & (work["end_ns"] != MISSING)
            )
            return own, work["end_ns"][own]

        found = {}
        for row, span in self._spans(settled).items():
            if (first := int(np.searchsorted(rows, row))) == len(rows) or rows[first] != row:
                continue
            places, ends = timed_in(*settled.work[["device", "stream"]][first].item())
            running, left = np.searchsorted(ends, span, "right").tolist()
            ahead = int(np.searchsorted(places, len(self._ids) + first))
            if ahead > running if self._is_reported else ahead >= running + _DEEP and left > running:
                found[row] = Stall(*span, int(places[min(max(running, left - 1), ahead - 1)]))
        return found

    def number(self, ids: np.ndarray) -> None:
        """Gives the latest work its ids, which depend on the waits that were found."""
        self._ids = np.concatenate([self._ids, ids])

    def command(self, stall: Stall) -> Command:
        device, queue, *times = self._work[["device", "stream", "start_ns", "end_ns"]][stall.awaited].item()
        return Command(int(self._ids[stall.awaited]), (device, queue), *times)

    def _spans(self, settled: Settled) -> dict[int, tuple[int, int]]:
        if not self._is_reported:
            calls = settled.calls
            rows = np.flatnonzero(calls["end_ns"] - calls["start_ns"] >= LONG_LAUNCH_NS)
            return dict(zip(rows.tolist(), calls[["start_ns", "end_ns"]][rows].tolist(), strict=True))
        full = settled.overheads["overhead"] == COMMAND_BUFFER_FULL
        spans: dict[int, tuple[int, int]] = {}
        times = settled.overheads[["start_ns", "end_ns"]][full].tolist()
        for row, (start_ns, end_ns) in zip(settled.call_of_overhead[full].tolist(), times, strict=True):
            first_ns, last_ns = spans.get(row, (start_ns, end_ns))
            spans[row] = min(start_ns, first_ns), max(end_ns, last_ns)
        return spans

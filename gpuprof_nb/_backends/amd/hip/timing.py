"""On the consumer: reading finished commands' events, and putting their times on the host's clock.

HIP gives only the time between two events, as 24 bits of milliseconds. So each command's start is measured
from the one before, and each device keeps the newest as its anchor.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable
from ctypes import byref, c_float, sizeof
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from gpuprof_nb._backends.amd.hip.calls import Blocks
from gpuprof_nb._backends.amd.hip.columns import Columns
from gpuprof_nb._backends.amd.hip.runtime import NOT_READY, Handle
from gpuprof_nb._backends.amd.hip.streams import Gpu, QueueState, Timer
from gpuprof_nb._capture.clock import ClockFit
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._store.batch import Batch

_STEP = 256  # commands that are read at a time
_SLOW_CALL_NS = 500_000
_EVENT_LATENCY_NS = 100_000

_FAILED = "HIP gave no times for some commands (error {}), so theirs are NA."
_HELD_UP = (
    "Some short HIP commands have NA times: their thread was held up, as by another that had the GIL, "
    "between the call and the event that marks its end."
)


@dataclass
class _Clock:
    fit: ClockFit = field(default_factory=ClockFit)
    anchor: Timer | None = None
    anchor_ns: float = 0  # when its first event passed, on a scale of our own


class Timing:
    def __init__(self, sites: list[Site], add_wait: Callable[[Site, int, int, list[int]], int]) -> None:
        self._sites = sites
        self._add_wait = add_wait
        self.elapsed: Any = None  # HIP's function, which is there before the first command
        answers = (c_float * _STEP)()
        self._answers = np.ctypeslib.as_array(answers)
        self._into = [byref(answers, row * sizeof(c_float)) for row in range(_STEP)]
        self._pending: dict[QueueState, Columns] = {}
        self._clocks: dict[Gpu, _Clock] = {}
        self._ended_by: dict[int, int] = {}  # by command
        self._ended_after: dict[int, int] = {}
        self._launched: set[tuple[str | None, str | None]] = set()  # device and kernel

    def add(self, queue: QueueState, commands: Columns) -> None:
        if (pending := self._pending.setdefault(queue, commands)) is not commands:
            pending.extend(commands)

    def is_busy(self, queue: QueueState) -> bool:
        return queue in self._pending

    def had_ended(self, commands: Iterable[int], time_ns: int) -> None:
        for command in commands:
            self._ended_by.setdefault(command, time_ns)

    def resolve(self, batch: Batch) -> None:
        ended_after, self._ended_after = self._ended_after, {}
        for queue, pending in self._pending.copy().items():
            if None in pending.timers:
                self._give_up(queue, pending.where(timer is None for timer in pending.timers), batch)
                pending = self._pending[queue] = pending.where(pending.timers)
            asked_ns = time.perf_counter_ns()
            starts, lengths, status = self._read(queue.gpu, pending.timers)
            if len(starts):
                self._place(queue, pending.take(len(starts)), starts, starts + lengths, ended_after, batch)
            if status == NOT_READY:
                self._ended_after[pending.ids[0]] = asked_ns - _EVENT_LATENCY_NS
                since_ns = max(pending.called_ns[0], queue.last_end_ns)
                batch.unfinished.append(Unfinished(self._sites[pending.sites[0]], since_ns))
                continue
            if status:
                batch.notes.append(_FAILED.format(status))
            self._give_up(queue, self._pending.pop(queue), batch)
        self._ended_by.clear()

    def let_go(self, gpu: Gpu, batch: Batch) -> None:
        """Destroy the device's events. Commands that have not ended get NA times."""
        self.resolve(batch)
        for queue in [queue for queue in self._pending if queue.gpu is gpu]:
            self._give_up(queue, self._pending.pop(queue), batch)
        if (anchor := self._clocks.pop(gpu, _Clock()).anchor) is not None:
            gpu.timers.release(anchor)
        gpu.timers.clear()

    @staticmethod
    def _give_up(queue: QueueState, commands: Columns, batch: Batch) -> None:
        batch.timings.extend(commands.ids, *[[MISSING] * len(commands.ids)] * 2)
        queue.gpu.timers.release_all(filter(None, commands.timers))

    def _between(self, firsts: list[Handle], seconds: Iterable[Handle]) -> tuple[np.ndarray, int]:
        """Nanoseconds for each pair of events until HIP has none to give, and its status there."""
        statuses = map(self.elapsed, self._into, firsts, seconds)
        count, status = next(filter(itemgetter(1), enumerate(statuses)), (len(firsts), 0))
        return 1e6 * self._answers[:count].astype(np.float64), status

    def _read(self, gpu: Gpu, timers: list[Timer]) -> tuple[np.ndarray, np.ndarray, int]:
        """Starts, on our own scale, and lengths of those that have ended; and the status of the next.

        Their timers go back to the pool.
        """
        clock, status, parts = self._clocks.setdefault(gpu, _Clock()), 0, [np.empty((2, 0))]
        for row in range(0, len(timers), _STEP):
            step = timers[row : row + _STEP]
            firsts, seconds = map(list, zip(*step, strict=True))
            lengths, status = self._between(firsts, seconds)
            chain = [(clock.anchor or step[0])[0], *firsts[: len(lengths)]]
            hops, failure = self._between(chain[:-1], chain[1:])
            if count := len(hops):
                starts = clock.anchor_ns + np.cumsum(hops)
                parts.append(np.array([starts, np.maximum(lengths[:count], 0)]))
                gpu.timers.release_all(filter(None, (clock.anchor, *step[: count - 1])))
                clock.anchor, clock.anchor_ns = step[count - 1], starts[-1]
            if status := failure or status:
                break
        starts, lengths = np.rint(np.hstack(parts)).astype(np.int64)
        return starts, lengths, status

    def _place(
        self,
        queue: QueueState,
        ended: Columns,
        starts: np.ndarray,
        ends: np.ndarray,
        ended_after: dict[int, int],
        batch: Batch,
    ) -> None:
        now_ns, fit = time.perf_counter_ns(), self._clocks[queue.gpu].fit
        ids, sites, _, _, blocks, _, *clocks = ended
        before, called, returned = np.array(clocks, np.int64)

        # An event passes after it is recorded, and before a wait for it returns or a poll finds it done.
        earliest, latest = called.copy(), np.full(len(ids), now_ns)
        earliest[0] = max(earliest[0], ended_after.get(ids[0], 0))
        for command, time_ns in self._ended_by.items():
            if (row := bisect_left(ids, command)) < len(ids) and ids[row] == command:
                latest[row] = time_ns
        fit.observe(np.append(before, earliest), np.append(starts, ends), np.append(latest, latest), now_ns)
        batch.clock_uncertainty_ns[queue.gpu.label] = fit.uncertainty_ns

        # On an idle stream the first event passes at once, but the command cannot start before its call.
        # Nor does it start before the one ahead has ended, whatever rounding says.
        ends = np.maximum(ends + fit.offset_ns, called)
        starts = np.maximum(
            np.maximum(starts + fit.offset_ns, called), np.append(queue.last_end_ns, ends[:-1])
        )
        ends = np.maximum(ends, starts)
        queue.last_end_ns = int(ends[-1])
        # There, too, the second event may be waiting for the call to return rather than for the command.
        ended_in_call = ends < returned + _EVENT_LATENCY_NS
        if blocks.count(Blocks.NEVER) < len(ids):
            for row in np.flatnonzero(ended_in_call).tolist():
                if blocks[row] in (Blocks.MAYBE, Blocks.SERIALISED):
                    self._add_wait(self._sites[sites[row]], called[row], returned[row], [ids[row]])
        learned = 0
        for row in np.flatnonzero(ended_in_call & (returned - starts > _SLOW_CALL_NS)).tolist():
            if blocks[row] is Blocks.NEVER:
                site = self._sites[sites[row]]
                # A kernel's first launch may be slow in its own right.
                self._learn_launches(sites[learned:row])
                learned = row
                if site.kind != "kernel" or (site.device, site.name) in self._launched:
                    starts[row] = ends[row] = MISSING
                    batch.notes.append(_HELD_UP)
        self._learn_launches(sites)
        batch.timings.extend(ids, starts, ends)

    def _learn_launches(self, sites: Iterable[int]) -> None:
        self._launched.update((self._sites[site].device, self._sites[site].name) for site in set(sites))

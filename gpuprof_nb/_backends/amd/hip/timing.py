"""On the consumer: putting the times that the hooks have read from their events on the host's clock."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from gpuprof_nb._backends.amd.hip.log import TIME, Blocks, Untimed
from gpuprof_nb._capture.clock import ClockFit
from gpuprof_nb._model.records import MISSING, Site, Unfinished
from gpuprof_nb._store.batch import Batch, Columns, size_of, take

_SLOW_CALL_NS = 500_000
_EVENT_LATENCY_NS = 100_000
_QUEUE_BITS = 32
_KEPT = ("handle", "site", "detail", "before_ns", "called_ns", "returned_ns")

_WHY_UNTIMED: dict[int, str] = {
    Untimed.TOO_MANY: "Too many HIP commands were in flight at once; the further ones have NA times.",
    Untimed.NO_EVENTS: "Some HIP commands have NA times: hipEventCreateWithFlags gave HIP error {}.",
    Untimed.REFUSED: "HIP refused to record an event on a stream (error {}), so some commands have NA times.",
    Untimed.MIXED: "Some HIP commands have NA times: another thread put work on their stream, or on one that "
    "it waits for, during their call.",
    Untimed.UNREADABLE: "HIP gave no times for some commands (error {}), so theirs are NA.",
}
_HELD_UP = (
    "Some short HIP commands have NA times: their thread was held up between the call and the event that "
    "marks its end."
)


def _joined(earlier: Columns, later: Columns) -> Columns:
    if not size_of(earlier):
        return {name: later[name] for name in earlier}
    return {name: np.concatenate([column, later[name]]) for name, column in earlier.items()}


def _where(rows: Columns, chosen: np.ndarray) -> Columns:
    return rows if chosen.all() else take(rows, chosen)


class Timing:
    def __init__(self, sites: list[Site], add_wait: Callable[[Site, int, int, list[int]], int]) -> None:
        self._sites = sites
        self._add_wait = add_wait
        # Commands that have no times yet, in order; and times that were read before their command came.
        self._pending: Columns = dict.fromkeys(("id", "stream", *_KEPT), np.empty(0, np.int64))
        self._early: Columns = dict.fromkeys(TIME.split(), np.empty(0, np.int64))
        self._newest = -1
        self._fits: defaultdict[int, ClockFit] = defaultdict(ClockFit)  # by device
        self._last_end_ns: dict[int, int] = {}  # by stream
        self._ended_by: dict[int, int] = {}  # by command
        self._launched: set[tuple[str | None, str | None]] = set()  # device and kernel

    @property
    def is_waiting(self) -> bool:
        return bool(size_of(self._pending))

    def add(self, ids: np.ndarray, commands: Columns) -> None:
        streams = commands["gpu"] << _QUEUE_BITS | commands["queue"]
        self._pending = _joined(self._pending, commands | {"id": ids, "stream": streams})
        self._newest = int(commands["handle"][-1])

    def idle_since(self, gpu: int, queue: int) -> int | None:
        stream = gpu << _QUEUE_BITS | queue
        return None if stream in self._pending["stream"] else self._last_end_ns.get(stream, 0)

    def had_ended(self, commands: Iterable[int], time_ns: int) -> None:
        for command in commands:
            self._ended_by.setdefault(command, time_ns)

    def resolve(self, times: Columns, batch: Batch) -> None:
        if size_of(times) or size_of(self._early):
            self._take(_joined(self._early, times), batch)
        self._ended_by.clear()
        pending = self._pending
        for stream, row in zip(*np.unique(pending["stream"], return_index=True), strict=True):
            since_ns = max(int(pending["called_ns"][row]), self._last_end_ns.get(stream, 0))
            batch.unfinished.append(Unfinished(self._sites[pending["site"][row]], since_ns))

    def _take(self, times: Columns, batch: Batch) -> None:
        """The times of each stream's commands come in order, and mostly together."""
        numbers = self._pending["handle"]
        self._early = take(times, times["number"] > self._newest)
        times = _where(times, np.isin(times["number"], numbers))
        is_left, rows = np.ones(len(numbers), bool), np.searchsorted(numbers, times["number"])
        is_left[rows] = False
        ended, self._pending = take(self._pending, rows) | times, take(self._pending, is_left)
        if (is_untimed := ended["why_untimed"] != Untimed.TIMED).any():
            untimed, ended = take(ended, is_untimed), take(ended, ~is_untimed)
            batch.timings.extend(untimed["id"], *[np.full(size_of(untimed), MISSING)] * 2)
            for why, status in np.unique([untimed["why_untimed"], untimed["status"]], axis=1).T.tolist():
                batch.notes += [_WHY_UNTIMED[why].format(status)] if why in _WHY_UNTIMED else []
        # An event passes before a wait for it returns, or a poll finds it done.
        ended["latest_ns"] = np.full(size_of(ended), time.perf_counter_ns())
        awaited = np.flatnonzero(np.isin(ended["id"], [*self._ended_by]))
        ended["latest_ns"][awaited] = [self._ended_by[command] for command in ended["id"][awaited].tolist()]
        starts = np.flatnonzero(np.diff(ended["stream"], prepend=-1)).tolist()
        for start, end in pairwise([*starts, size_of(ended)]):
            self._place(take(ended, slice(start, end)), batch)

    def _place(self, ended: Columns, batch: Batch) -> None:
        """The commands of one stream."""
        ids, sites, blocks, before, called, returned = (ended[name] for name in ("id", *_KEPT[1:]))
        stream, latest = int(ended["stream"][0]), ended["latest_ns"]
        fit = self._fits[stream >> _QUEUE_BITS]
        # An event passes after it is recorded, and after a poll that found it unfinished.
        earliest = np.append(before, np.maximum(called, ended["running_ns"] - _EVENT_LATENCY_NS))
        stamps = np.append(ended["start"], ended["end"])
        fit.observe(earliest, stamps, np.tile(latest, 2), time.perf_counter_ns())
        batch.clock_uncertainty_ns[str(self._sites[sites[0]].device)] = fit.uncertainty_ns

        # On an idle stream the first event passes at once, but the command cannot start before its call.
        # Nor does it start before the one ahead has ended, whatever rounding says.
        ends = np.maximum(ended["end"] + fit.offset_ns, called)
        ahead = np.append(self._last_end_ns.get(stream, 0), ends[:-1])
        starts = np.maximum(np.maximum(ended["start"] + fit.offset_ns, called), ahead)
        ends = np.maximum(ends, starts)
        self._last_end_ns[stream] = int(ends[-1])
        # There, too, the second event may be waiting for the call to return rather than for the command.
        ended_in_call = ends < returned + _EVENT_LATENCY_NS
        for row in np.flatnonzero(ended_in_call & ((blocks == Blocks.MAYBE) | (blocks == Blocks.SERIALISED))):
            self._add_wait(self._sites[sites[row]], called[row], returned[row], [ids[row]])
        is_slow, learned = (returned - starts > _SLOW_CALL_NS) & (blocks == Blocks.NEVER), 0
        for row in np.flatnonzero(ended_in_call & is_slow):
            # A kernel's first launch may be slow in its own right.
            self._learn_launches(sites[learned:row])
            site, learned = self._sites[sites[row]], int(row)
            if site.kind != "kernel" or (site.device, site.name) in self._launched:
                starts[row] = ends[row] = MISSING
                batch.notes.append(_HELD_UP)
        self._learn_launches(sites)
        batch.timings.extend(ids, starts, ends)

    def _learn_launches(self, sites: np.ndarray) -> None:
        known = (self._sites[site] for site in np.unique(sites).tolist())
        self._launched.update((site.device, site.name) for site in known)

"""How much time each sample of a host thread stands for.

A sample stands for the time around it, up to halfway to its thread's next one. Kernels and the gaps between
them are often shorter than that, so a gap is shared out only among the samples that fell in a gap.
"""

from functools import cached_property

import numpy as np

from gpuprof_nb._analysis.call_tree import NONE, CallTree
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.idle import watched
from gpuprof_nb._analysis.intervals import Intervals, covered, holding, order_of, overlaps, union, without
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.sample_runs import REACH
from gpuprof_nb._model.tables import Recording, narrow, plain

# What a thread's innermost frame is or calls when it waits for another thread.
_WAITING_FUNCTION = r"Condition\.wait|Thread\.join|Thread\._wait_for_tstate_lock"
_WAITING_CALL = r"with .*|.*(\.acquire|[qQ]ueue\.get|_lock\.__enter__)"


def period_of(recording: Recording) -> int | None:
    """None where the host was not sampled."""
    found = recording.stats.get("host_sampling")  # a file can hold anything here
    period_ns = found.get("period_ns") if isinstance(found, dict) else None
    return period_ns if type(period_ns) is int and 0 < period_ns < 2**40 else None


def cells(times: np.ndarray, groups: np.ndarray, end: int) -> Intervals:
    """Each time's stretch, up to halfway to its neighbours. Each group's first begins at 0."""
    halves, is_next = (times[1:] + times[:-1]) // 2, groups[1:] == groups[:-1]
    starts, ends = np.zeros_like(times), np.full_like(times, end)
    starts[1:][is_next] = ends[:-1][is_next] = halves[is_next]
    return starts, ends


class HostSamples:
    """Of the threads that ran the user's code, by thread and time.

    The threads lie end to end on one *axis*, the main thread first, so that one search serves all.
    """

    def __init__(self, recording: Recording, tree: CallTree) -> None:
        self._recording, self._stacks, self.period_ns = recording, tree.stacks, period_of(recording) or 0
        rows, seen = recording.host_samples, watched(recording)
        times, threads, nodes = plain(rows["time_ns"]), plain(rows["thread"]), tree.nodes(rows["stack"])
        main = threads[:1] if recording.main_thread is None else np.array([recording.main_thread])
        self.threads = np.append(main, np.setdiff1d(threads[tree.users_node[nodes] != NONE], main))
        self.width = recording.duration_ns + 2
        lanes = rows_by_id(self.threads, threads)
        kept = np.flatnonzero((lanes >= 0) & (holding(*seen, times) >= 0) & (self.period_ns > 0))
        kept = kept[np.lexsort((times[kept], lanes[kept]))]
        self.time, self.lane, self.node = times[kept], lanes[kept], nodes[kept]
        self.at = self.time + self.lane * self.width

        # When each lane's thread was first and last there. The last of each is for a thread with no lane.
        # Any but the main one may have begun or ended just beside its first or last sample.
        reach, is_edge = round(REACH * self.period_ns), np.diff(self.lane, prepend=-1, append=-1) != 0
        beside = np.where(self.lane > 0, self.period_ns // 2, reach)
        self.born, self.gone = np.full((2, len(self.threads) + 1), self.width - 1)
        self.born[self.lane[is_edge[:-1]]] = np.maximum(self.time - beside, 0)[is_edge[:-1]]
        self.gone[self.lane[is_edge[1:]]] = np.minimum(self.time + beside, recording.duration_ns)[is_edge[1:]]
        # A new thread often gets the number of one that has ended. Between them, only the main one is seen.
        ticks = np.searchsorted(self.time[self.lane == 0], self.time)
        is_edge[1:-1] |= (np.diff(ticks) > 2) & (self.lane[1:] > 0)
        self.goes_on = ~is_edge[1:-1]  # for each sample but the last, whether the next is of its thread
        runs = np.cumsum(is_edge[:-1]) - 1
        since = np.maximum(self.time - beside, 0)[is_edge[:-1]][runs]
        until = (self.time + beside)[is_edge[1:]][runs]
        near = np.clip(self.time - reach, since, until), np.clip(self.time + reach, since, until)
        own, _, starts, ends = overlaps(near, seen)
        self.known = union(*self.on_axis(self.lane[own], (starts, ends)))

    def __len__(self) -> int:
        return len(self.time)

    def matching(self, column: str, pattern: str) -> np.ndarray:
        names = self._stacks[column].cat
        found = np.append(np.asarray(names.categories.str.fullmatch(pattern), bool), False)[names.codes]
        return np.asarray(np.append(found, False)[self.node])

    @cached_property
    def is_blocked(self) -> np.ndarray:
        """On a lock, a queue or a join."""
        in_threading = self.matching("function", _WAITING_FUNCTION) & self.matching(
            "file", r".*threading\.py"
        )
        return np.asarray(in_threading | self.matching("call", _WAITING_CALL))

    @cached_property
    def is_asleep(self) -> np.ndarray:
        return self.matching("call", r"(.*\.)?sleep")

    def resting(self) -> Intervals:
        """The times at which some thread was asleep or blocked, and none was computing."""
        own, _, *spans = overlaps(
            self.on_axis(self.lane, cells(self.time, self.lane, self.width)), self.known
        )
        starts, ends = (edge % self.width for edge in spans)
        rests = (self.is_blocked | self.is_asleep)[own]
        return without(union(starts[rests], ends[rests]), union(starts[~rests], ends[~rests]))

    def off_axis(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lanes and times."""
        return np.divmod(at, self.width)

    def threads_and_times(self, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lanes, times = self.off_axis(at)
        return self.threads[lanes], times

    def on_axis(self, lanes: np.ndarray, spans: Intervals) -> Intervals:
        starts, ends = (np.clip(edge, 0, self.width - 1) + lanes * np.int64(self.width) for edge in spans)
        return starts, ends

    def of_threads(self, threads: np.ndarray, spans: Intervals) -> Intervals:
        """On the axis. Those of a thread with no samples lie before it."""
        return self.on_axis(rows_by_id(self.threads, threads), spans)

    def of_launchers(self, spans: Intervals, commands: np.ndarray) -> Intervals:
        """On the axis: sorted spans, each for the thread that launched that row of `commands`.

        The main thread stands in for the row -1, and for a thread that had not begun or has no samples.
        """
        table = compact(self._recording)
        of_sites = narrow(rows_by_id(self.threads, plain(table.sites["thread"])))
        if not (of_sites > 0).any():
            return spans
        lanes = np.where(commands < 0, 0, of_sites[table.site[commands]])
        cuts = np.clip(self.born[lanes], *spans)
        starts, ends = map(np.append, (spans[0], cuts), self.on_axis(lanes, (cuts, spans[1])))
        kept = np.flatnonzero(ends > starts)
        kept = kept if (order := order_of(starts[kept])) is None else kept[order]
        return starts[kept], ends[kept]

    def within(self, spans: Intervals) -> np.ndarray:
        return holding(*spans, self.at) >= 0

    def _shared_among(self, chosen: np.ndarray, spans: Intervals | None, outside: bool = False) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        stretches = self.on_axis(self.lane[rows], cells(self.time[rows], self.lane[rows], self.width))
        own, _, starts, ends = overlaps(stretches, self.known)
        inside = ends - starts if spans is None else covered(*spans, starts, ends)
        found = np.zeros(len(self), np.int64)
        np.add.at(found, rows[own], ends - starts - inside if outside else inside)
        return found

    def share_of(self, spans: Intervals) -> np.ndarray:
        """For each sample, the nanoseconds of these spans of the axis that it stands for."""
        return self._shared_among(self.within(spans), spans)

    def wall_ns(self, idle: Intervals | None) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, all the time that it stands for, and the part of that which is `idle`."""
        if idle is None:
            return self._shared_among(np.ones(len(self), bool), None), np.zeros(len(self), np.int64)
        is_idle = self.within(idle)
        # What no sample fell in is still its thread's time.
        idling, working = (
            self._shared_among(own | (np.bincount(self.lane, own) == 0)[self.lane], idle, outside)
            for own, outside in ((is_idle, False), (~is_idle, True))
        )
        return idling + working, idling * is_idle

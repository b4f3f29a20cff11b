"""Which ranks' collectives were one and the same: a *meeting*. None can finish before the last has come.

A recording does not say who took part. So those of one name are matched by their order, or else by their
ends, and a match counts only if the two were under way together.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import NONE, CallTree
from gpuprof_nb._analysis.collectives.members import are_collectives, has_collectives, members
from gpuprof_nb._analysis.framework.tree import processes
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import Intervals, union, without
from gpuprof_nb._analysis.ledger import Ledger
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain, table
from gpuprof_nb._model.workers import titled

ALONE = -1
# Where PyTorch waits for a collective: in its own call, a backward pass, or DistributedDataParallel.
_WAITING_FILE = r".*\b(distributed_c10d|c10d_logger|_functional_collectives|distributed|graph)\.py"
_WAITING_CALL = r"(.*\.)?(wait\w*|(run_)?backward|dist(ributed)?\.\w+)"


def _nearest(known: np.ndarray, times: np.ndarray) -> np.ndarray:
    order = np.argsort(known, kind="stable")
    return np.asarray(order[np.searchsorted((known[order][1:] + known[order][:-1]) // 2, times)])


def _matched(ours: Intervals, theirs: Intervals, most_skew_ns: float) -> tuple[np.ndarray, int]:
    """For each of `theirs`, the row of `ours` or ALONE; and how far their clock is ahead."""
    in_order, is_even = np.arange(len(theirs[0])), len(ours[0]) == len(theirs[0])
    skew = int(np.clip(np.median(theirs[1] - ours[1]), -most_skew_ns, most_skew_ns)) if is_even else 0
    starts, ends = theirs[0] - skew, theirs[1] - skew

    def if_together(rows: np.ndarray) -> np.ndarray:
        return np.where((starts <= ours[1][rows]) & (ours[0][rows] <= ends), rows, ALONE)

    nearest = _nearest(ours[1], ends)
    ways = [if_together(in_order)] if is_even else []
    ways.append(np.where(_nearest(ends, ours[1])[nearest] == in_order, if_together(nearest), ALONE))
    return max(ways, key=lambda rows: int((rows != ALONE).sum())), skew


class Collectives:
    """Its arrays are by member. A *party* is a rank, or one of several devices that a process drives."""

    def __init__(self, recording: Recording, rows: pd.DataFrame) -> None:
        self._recording, self.rows = recording, rows
        self.start, self.end, self.worker = (
            rows[name].to_numpy(np.int64) for name in ("start", "end", "worker")
        )
        self.on_host = rows["on_host"].to_numpy(bool)
        self.party, self._firsts = codes_of(rows["worker"], rows["device"])
        self.meeting, self.skew = np.full(len(rows), ALONE), np.zeros(len(rows), np.int64)
        for own in rows.groupby("name").indices.values():
            self._match(np.asarray(own))
        met = np.flatnonzero(np.bincount(self.meeting + 1)[self.meeting + 1] * (self.meeting != ALONE) > 1)
        numbers = np.full(len(rows), ALONE)
        numbers[met] = np.unique(self.meeting[met], return_inverse=True)[1]
        self.met, self.meeting, arrived = met, numbers, self.start - self.skew
        order = met[np.lexsort((arrived[met], numbers[met]))]
        self.last = order[np.diff(numbers[order], append=-1) != 0]  # for each meeting, a member
        # When the last had come, on each one's own clock. The rest of its time is the transfer.
        self.released = self.start.copy()
        self.released[met] = np.minimum(arrived[self.last][numbers[met]] + self.skew[met], self.end[met])

    @cached_property
    def held_from(self) -> np.ndarray:
        """Its start, unless samples show that its thread worked on, as after a call with `async_op=True`."""
        found, own = self.start.copy(), np.flatnonzero(self.on_host)
        if len(own) and len(samples := HostSamples(self._recording, CallTree(self._recording))):
            waits = samples.matching("file", _WAITING_FILE) | samples.matching("call", _WAITING_CALL)
            working = np.flatnonzero(~waits & ~samples.is_blocked)
            first, last = np.searchsorted(samples.at[working], self._on_axis(samples, self.start))
            own, last = own[last - first > 1], last[last - first > 1]  # one may be a hook's
            found[own] = np.minimum(samples.time[working[last - 1]] + samples.period_ns // 2, self.end[own])
        return found

    def _match(self, rows: np.ndarray) -> None:
        rows = rows[np.lexsort((self.start[rows], self.party[rows]))]
        ours, *others = sorted(
            np.split(rows, np.flatnonzero(np.diff(self.party[rows])) + 1), key=len, reverse=True
        )
        self.meeting[ours] = ours
        for theirs in others:
            spans = ((self.start[own], self.end[own]) for own in (ours, theirs))
            found, self.skew[theirs] = _matched(
                next(spans), next(spans), self._most_skew_ns(ours[0], theirs[0])
            )
            self.meeting[theirs] = np.where(found == ALONE, ALONE, ours[found])

    def _most_skew_ns(self, *pair: int) -> float:
        if len(workers := np.unique(self.worker[list(pair)])) == 1:
            return 0
        known = plain(self._recording.workers["clock_uncertainty_ns"])[workers]
        return np.inf if (known == MISSING).any() else float(known.sum())

    @cached_property
    def names(self) -> list[str]:
        """Of the parties."""
        workers, firsts = self._recording.workers["worker"].tolist(), self.rows.iloc[self._firsts]
        devices = firsts[~firsts["on_host"]]["worker"].value_counts()
        return [
            device if not workers or (device and devices[worker] > 1) else workers[worker]
            for worker, device in zip(firsts["worker"], firsts["device"], strict=True)
        ]

    def title(self, party: int) -> str:
        name = self.names[party]
        return name if name == self.rows["device"].iloc[self._firsts[party]] else titled(name)

    def commands_of(self, party: int) -> np.ndarray:
        """Which rows of `commands` it ran."""
        commands, first = compact(self._recording), self.rows.iloc[self._firsts[party]]
        own = processes(commands) == first["worker"]
        return np.asarray(
            own
            if first["on_host"]
            else own & commands.where(commands.sites["device"].isin([first["device"]]))
        )

    def _on_axis(self, samples: HostSamples, starts: np.ndarray) -> Intervals:
        own = self.on_host
        return samples.of_threads(self.rows["thread"].to_numpy()[own], (starts[own], self.end[own]))

    def held(self, samples: HostSamples) -> Intervals:
        """On the samples' axis: when a thread waited in one."""
        return union(*self._on_axis(samples, self.held_from))

    def waiting_at(self, tree: CallTree) -> np.ndarray:
        """For each on the host, the node that called it, or else where its thread was last seen during it."""
        rows, samples = self.rows[self.on_host], HostSamples(self._recording, tree)
        starts, ends = self._on_axis(samples, self.held_from)
        first, last = np.searchsorted(samples.at, starts), np.searchsorted(samples.at, ends)
        seen, called = (
            np.append(samples.node, NONE)[np.where(last > first, last - 1, NONE)],
            tree.nodes(rows["stack"]),
        )
        return np.where(called == NONE, seen, called)

    @cached_property
    def exposed_ns(self) -> tuple[np.ndarray, np.ndarray]:
        """The time that no kernel of its own party hid: before the last had come, and after that."""
        commands = compact(self._recording)
        starts, ends, sites = commands["start_ns"], commands["end_ns"], commands.sites
        computes = commands.where(sites["kind"].isin(["kernel"]) & ~are_collectives(sites)) & (
            ends != MISSING
        )
        waiting, moving = np.zeros((2, len(self.start)), np.int64)
        for party in range(len(self._firsts)):
            own, kernels = self.party == party, computes & self.commands_of(party)
            ledger = Ledger(
                without(union(self.held_from[own], self.end[own]), union(starts[kernels], ends[kernels]))
            )
            waiting[own] = ledger.claim(self.start[own], self.released[own])
            moving[own] = ledger.claim(self.released[own], self.end[own])
        return waiting, moving

    @cached_property
    def lost_ns(self) -> np.ndarray:
        """For each meeting, how long the others waited for the last, on average."""
        meetings = self.meeting[self.met]
        return np.asarray(np.bincount(meetings, self.exposed_ns[0][self.met]) / (np.bincount(meetings) - 1))

    @cached_property
    def by_step(self) -> pd.DataFrame:
        """By step: the party that kept the others waiting longest, and all the waiting."""
        meetings = pd.DataFrame(
            {"step": self.rows["step"].to_numpy()[self.last], "party": self.party[self.last]}
        )
        lost = meetings.assign(ns=self.lost_ns).groupby(["step", "party"], as_index=False)[["ns"]].sum()
        steps = lost.sort_values("ns", kind="stable").groupby("step")
        return steps.agg(party=("party", "last"), lost=("ns", "sum"))


def collectives_of(recording: Recording) -> Collectives | None:
    if not has_collectives(recording):
        return None
    found = recording.tables.derived(Collectives, lambda: Collectives(recording, members(recording)))
    return found if len(found.rows) else None


def communication(recording: Recording) -> pd.DataFrame:
    if (found := collectives_of(recording)) is None:
        return table("communication", {})
    rows = found.rows.assign(party=found.party, ns=np.add(*found.exposed_ns), moving=found.exposed_ns[1])
    # Ranks may number a meeting's step differently. The one that came last decides.
    deciding = np.where(found.meeting == ALONE, np.arange(len(rows)), np.append(found.last, 0)[found.meeting])
    rows["step"] = rows["step"].to_numpy()[deciding]
    sums = rows.groupby(["step", "party"]).agg(
        count=("ns", "size"), ns=("ns", "sum"), moving=("moving", "sum")
    )
    steps = sums.groupby("step").agg({"count": "max", "ns": "mean", "moving": "mean"}).join(found.by_step)
    steps = steps.sort_index(key=lambda numbers: numbers.where(numbers >= 0, np.iinfo(np.int64).max))
    is_known = steps["party"].notna()
    columns = {
        "step": [None if step < 0 else step for step in steps.index],
        "collectives": steps["count"].to_numpy(),
        "exposed_ns": steps["ns"].round().to_numpy(),
        "last": [
            found.names[int(party)] if ns > 0 else None
            for party, ns in zip(steps["party"], steps["lost"], strict=True)
        ],
        "wait_ns": steps["lost"].round().to_numpy(),
        "transfer_ns": steps["moving"].where(is_known).round().to_numpy(),
    }
    return table("communication", columns)

"""Why a rank came last: what it spent more time on than the others did.

What it was doing while they waited would not say. A rank that loads its data slowly is in the middle of an
ordinary forward pass by then.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.call_tree import CallTree, Place
from gpuprof_nb._analysis.collectives.meetings import Collectives
from gpuprof_nb._analysis.collectives.members import are_collectives
from gpuprof_nb._analysis.findings.common import heaviest_call
from gpuprof_nb._analysis.findings.whereabouts import doing
from gpuprof_nb._analysis.framework.tree import processes
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import union, without
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import PHASE
from gpuprof_nb._model.tables import Compact, Recording, plain
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._model.workers import STRIDE

_EXPLAINS = 0.25  # of the wait
_ON_HOST = "Speed that up, or share it out among the ranks. Making the others faster gains nothing."


class Cause(NamedTuple):
    place: Place
    sentence: str
    advice: str


def cause_of(recording: Recording, found: Collectives, late: int) -> Cause:
    ranks = _Ranks(recording, found, late)
    unknown = Cause(
        (None, None), "", "See whether its inputs are larger, or its machine is slower or shared."
    )
    return ranks.kernels() or ranks.line() or ranks.phase() or unknown


class _Ranks:
    def __init__(self, recording: Recording, found: Collectives, late: int) -> None:
        self._recording, self._found, self._late = recording, found, late
        lost = found.lost_ns * (found.party[found.last] == late)
        # Start-up differs from rank to rank, so it is left out unless most of the wait came of it.
        first = int(found.end[found.last].argmin())
        self._since = 0 if lost[first] > lost.sum() / 2 else int(found.end[found.last[first]])
        self._until, self._least_ns = int(found.end[found.met].max()), _EXPLAINS * lost.sum()
        self._others = np.setdiff1d(found.party[found.met], late)
        # Each worker's weight in the difference between the late one and the mean of the others.
        own = found.worker[found.party == late][0]
        others = np.setdiff1d(found.worker[found.met], own)
        self._signs = np.zeros(len(recording.workers) + 2)  # the last is for no worker
        self._signs[others], self._signs[own] = -1 / max(1, len(others)), len(others) > 0

    def _ns(self, rows: Compact) -> np.ndarray:
        starts, ends = (np.clip(rows[edge], self._since, self._until) for edge in ("start_ns", "end_ns"))
        return np.asarray(np.maximum(ends - starts, 0) * (rows["start_ns"] != MISSING))

    def _most(self, rows: Compact, excess: np.ndarray) -> tuple[str, float, Place]:
        """The name with the most of it, how much that has, and its line."""
        codes, firsts = codes_of(rows.sites["name"])
        sums = np.bincount(codes[rows.site], excess)
        place = heaviest_call(rows, np.maximum(excess, 0) * (codes[rows.site] == sums.argmax()))
        return (
            kernel_label(self._recording, str(rows.sites["name"].iloc[firsts[sums.argmax()]])),
            sums.max(),
            place,
        )

    def kernels(self) -> Cause | None:
        commands, found = compact(self._recording), self._found
        signs = found.commands_of(self._late) - sum(map(found.commands_of, self._others)) / len(self._others)
        excess = self._ns(commands) * signs * commands.where(~are_collectives(commands.sites))
        if excess.sum() < 2 * self._least_ns:
            return None
        name, _, place = self._most(commands, excess)
        return Cause(
            place,
            f" Its device worked {format_duration(excess.sum())} longer than theirs, most of all in {name}.",
            "See whether its inputs are larger, or its device is slower, throttled or shared.",
        )

    def line(self) -> Cause | None:
        found, waits, tree = self._found, self._recording.waits, CallTree(self._recording)
        if not len(samples := HostSamples(self._recording, tree)):
            return None
        waiting = samples.of_threads(
            plain(waits["thread"]), (plain(waits["start_ns"]), plain(waits["end_ns"]))
        )
        lanes = np.arange(len(samples.threads))
        whole = samples.on_axis(lanes, (np.full_like(lanes, self._since), np.full_like(lanes, self._until)))
        signs = self._signs[np.clip(samples.threads // STRIDE, -1, len(self._signs) - 1)][samples.lane]
        ns = samples.share_of(without(without(whole, union(*waiting)), found.held(samples))) * signs
        if not len(excess := tree.totals(samples.node, ns)) or excess.max() < self._least_ns:
            return None
        line = int(excess.argmax())
        where = doing(self._recording, tree, samples.node, line, np.maximum(ns, 0))
        return Cause(
            tree.places[line], f" It spent {format_duration(excess[line])} longer {where}.", _ON_HOST
        )

    def phase(self) -> Cause | None:
        spans = compact(self._recording, "spans")
        if not len(phases := spans.take(spans.where(spans.sites["kind"].isin([PHASE])))):
            return None
        name, ns, place = self._most(phases, self._ns(phases) * self._signs[processes(phases)])
        if ns < self._least_ns:
            return None
        return Cause(place, f" It spent {format_duration(ns)} longer in its {name} phase.", _ON_HOST)

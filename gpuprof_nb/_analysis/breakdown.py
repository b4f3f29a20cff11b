"""Where all of a profile's time went, with each instant counted once."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import CallTree, Place
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import idle_gaps, unwatched, whole_span
from gpuprof_nb._analysis.intervals import Intervals, covered, holding, length, sweep, union, without
from gpuprof_nb._model.missing import missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, table_of_rows

_COLLECTIVE = re.compile(r"(?<![a-z])(nccl|rccl|msccl|oneccl|nvshmem|rocshmem)", re.IGNORECASE)
_NOWHERE: Place = (None, None)


class _Ledger:
    """Time goes to the first claim on it."""

    def __init__(self, span: Intervals) -> None:
        self.left = span

    def claim(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """What each span gets. Of those that overlap, the one that began first keeps the time."""
        got = np.zeros(len(starts), np.int64)
        for rows, firsts, reach in sweep(starts, ends):
            got[rows] = covered(*self.left, np.minimum(np.maximum(firsts, reach[:-1]), reach[1:]), reach[1:])
        lasting = (starts != MISSING) & (ends > starts)
        self.left = without(self.left, union(starts[lasting], ends[lasting]))
        return got


def _unknown_from(recording: Recording) -> int:
    """From when a command that is missing, or one without times, may have kept a device busy."""
    commands = compact(recording)
    untimed = commands["enqueued_ns"][commands["end_ns"] == MISSING]
    return 0 if missing_from(recording) else max(0, int(untimed.min(initial=recording.duration_ns)))


def claims(recording: Recording, tree: CallTree) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each kind of known time, with nodes and their nanoseconds. `tree` has the commands and compilations."""
    commands, builds = compact(recording), compact(recording, "compilations")
    sites = commands.sites
    ledger, nodes = _Ledger(whole_span(recording)), tree.leaves[0][commands.site]
    starts = np.where(commands["end_ns"] == MISSING, MISSING, commands["start_ns"])
    ends = np.maximum(starts, commands["end_ns"])
    is_collective = sites["name"].isin(list(filter(_COLLECTIVE.search, sites["name"].cat.categories)))
    moves = sites["kind"].isin(["copy", "fill", "map"])
    kinds = {
        "kernel": ~moves & ~is_collective,
        "communication": is_collective,
        "copy": moves & ~is_collective,
    }
    for kind, chosen in kinds.items():
        rows = commands.where(chosen)
        yield kind, nodes[rows], ledger.claim(starts[rows], ends[rows])
    ledger.claim(*unwatched(recording))
    building = ledger.claim(builds["start_ns"], np.maximum(builds["start_ns"], builds["end_ns"]))
    yield "compile", tree.leaves[1][builds.site], building
    ledger.claim(np.array([_unknown_from(recording)]), np.array([recording.duration_ns]))
    enqueued = commands["enqueued_ns"]
    yield "launch", nodes, ledger.claim(enqueued, np.maximum(enqueued, starts))
    if len(samples := HostSamples(recording, tree)):
        gaps = idle_gaps(recording)
        following = np.append(gaps.after, -1)[holding(gaps.since, gaps.until, ledger.left[0])]
        yield "host", samples.node, samples.share_of(samples.of_launchers(ledger.left, following))


def breakdown(recording: Recording) -> pd.DataFrame:
    tree = CallTree(recording, compact(recording).sites, compact(recording, "compilations").sites)
    rows, whole_ns = Counter[tuple[str, Place]](), length(*whole_span(recording))
    for kind, nodes, nanoseconds in claims(recording, tree):
        totals = tree.totals(nodes, nanoseconds).tolist()
        rows.update({(kind, place): ns for place, ns in zip(tree.places, totals, strict=True) if ns})
        rows[kind, _NOWHERE] += int(nanoseconds.sum()) - sum(totals)
    rows["unknown", _NOWHERE] = whole_ns - rows.total()
    found = [(kind, *place, ns, ns / whole_ns) for (kind, place), ns in rows.most_common() if ns]
    return table_of_rows("breakdown", found)

"""Pairing a graph's nodes with its launches by their order, where CUPTI's correlation ids are wrong.

Launches of one graph never overlap, so the n-th record of a node belongs to the graph's n-th launch.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from gpuprof_nb._backends.nvidia.call_kinds import Role
from gpuprof_nb._backends.nvidia.collector import WORK
from gpuprof_nb._model.records import MISSING

NO_CORRELATION = -1
_SKEW_NS = 5_000_000  # by which work may seem to start before its call


@dataclass
class _Graph:
    # The correlation and start of each launch, from the one numbered `first`.
    launches: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    first: int = 0
    seen: Counter[int] = field(default_factory=Counter)  # records of each node, in the order of their first
    latest: dict[int, tuple[int, int]] = field(default_factory=dict)  # each stream's launch and node
    is_sure: bool = True

    def pair(self, work: np.ndarray, is_last: bool) -> bool:
        """Sets the correlations of work, which is in order of time. False until its launches are logged."""
        nodes, of_work, counts = np.unique(work["node"], return_inverse=True, return_counts=True)
        ranks = np.empty(len(work), np.int64)
        ranks[np.argsort(of_work, kind="stable")] = np.arange(len(work)) - np.repeat(
            np.cumsum(counts) - counts, counts
        )
        rows = ranks + np.array([self.seen[node] for node in nodes.tolist()])[of_work] - self.first
        is_logged = rows.max() < len(self.launches)
        if self.is_sure and not is_logged and not is_last:
            return False
        self.seen.update(work["node"].tolist())
        self.is_sure = bool(
            self.is_sure
            and is_logged
            and (np.diff(rows, prepend=0) >= 0).all()
            and self._keeps_order(work, rows + self.first)
            and (work["start_ns"] != MISSING).all()
            and (work["start_ns"] > self.launches[rows, 1] - _SKEW_NS).all()
        )
        work["correlation"] = self.launches[rows, 0] if self.is_sure else NO_CORRELATION
        passed = int(rows[-1]) if self.is_sure else len(self.launches)
        self.launches, self.first = self.launches[passed:], self.first + passed
        return True

    def _keeps_order(self, work: np.ndarray, launches: np.ndarray) -> bool:
        """A node that was skipped or lost, as in a conditional graph, shows as a step back in its stream."""
        places = {node: place for place, node in enumerate(self.seen)}
        for (stream, node), launch in zip(work[["stream", "node"]].tolist(), launches.tolist(), strict=True):
            if (step := (launch, places[node])) <= self.latest.get(stream, (-1, 0)):
                return False
            self.latest[stream] = step
        return True


class GraphPairing:
    def __init__(self) -> None:
        self._graphs: defaultdict[int, _Graph] = defaultdict(_Graph)
        self._held = np.empty(0, WORK)

    def may_have_slipped(self) -> bool:
        """At the end: whether a node has fewer records than its graph has launches, and nothing showed it."""
        return any(
            graph.is_sure and min(graph.seen.values(), default=0) < max(graph.seen.values(), default=0)
            for graph in self._graphs.values()
        )

    def paired(self, calls: np.ndarray, work: np.ndarray, is_last: bool) -> np.ndarray:
        launches = calls[(calls["role"] == Role.GRAPH) & (calls["result"] == 0)]
        for number in np.unique(launches["graph"]).tolist():
            graph, own = self._graphs[number], launches[launches["graph"] == number]
            graph.launches = np.concatenate(
                [graph.launches, np.column_stack([own["correlation"], own["start_ns"]])]
            )
        nodes = np.concatenate([self._held, work[work["graph"] != 0]])
        nodes = nodes[np.argsort(nodes["start_ns"], kind="stable")]
        waited = set(self._held["graph"].tolist())  # a call is logged as it returns: one more read is enough
        ready, held = [work[work["graph"] == 0]], [nodes[:0]]
        for number in np.unique(nodes["graph"]).tolist():
            own = nodes[nodes["graph"] == number]
            (ready if self._graphs[number].pair(own, is_last or number in waited) else held).append(own)
        self._held = np.concatenate(held)
        return np.concatenate(ready)

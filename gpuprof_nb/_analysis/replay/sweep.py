"""How much sooner the whole profile would end, for very many targets at once."""

from collections.abc import Sequence

import numpy as np

from gpuprof_nb._analysis.replay.contraction import Changes, Contraction, Edges
from gpuprof_nb._analysis.replay.graph import Graph
from gpuprof_nb._analysis.replay.lookup import Index
from gpuprof_nb._analysis.replay.parts import Parts

_PARTS_AT_ONCE = 50_000


class Sweep:
    def __init__(self, graph: Graph, parts: Parts, most_ns: float) -> None:
        """For targets that gain no more than `most_ns`, which no edge with more slack can hold back."""
        edges, self._node_of_part = graph.unfolded()
        size = int(edges.later[-1]) + 1
        edges = Edges(*(column[edges.length <= most_ns] for column in edges))
        self._parts, self._into = parts, Index(edges.later, size)
        self._contraction = Contraction(edges, size, most_ns)

    def advances(self, targets: np.ndarray, speedups: Sequence[float]) -> np.ndarray:
        """Nanoseconds: a row for each target, by its number, and a column for each speed-up."""
        batches = np.cumsum(self._parts.sizes[targets]) // _PARTS_AT_ONCE
        found = []
        for batch in np.split(targets, np.flatnonzero(np.diff(batches)) + 1):
            own, parts, ns = self._parts.of(batch)
            rows, edges = self._into.find(self._node_of_part[parts])
            changes = Changes(own[rows], edges, np.outer(ns[rows], speedups))
            found.append(self._contraction.shortest(changes, len(batch)))
        return np.concatenate(found)

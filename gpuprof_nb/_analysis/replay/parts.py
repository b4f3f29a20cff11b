"""The commands and stretches of host time that make up each target.

A *part* is a timed command's row, or a step's number counted on from the last of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import Intervals, ranges, union
from gpuprof_nb._analysis.replay.lookup import Index


class Listing(NamedTuple):
    """Parts in an order in which each target's lie in ranges, so that nested regions take no more room."""

    parts: np.ndarray
    ns: np.ndarray
    targets: np.ndarray  # the number of each range's target
    firsts: np.ndarray
    ends: np.ndarray


def by_code(codes: np.ndarray, ns: np.ndarray) -> Listing:
    index = Index(codes, 0)
    targets = np.arange(len(index.bounds) - 1)
    return Listing(index.order, ns[index.order], targets, index.bounds[:-1], index.bounds[1:])


def by_subtree(
    parts: np.ndarray, ns: np.ndarray, nodes: np.ndarray, spans: Intervals, targets: np.ndarray
) -> Listing:
    """Each part is at one of a tree's `nodes`, or at -1. A node has those below it too.

    `spans` is the tree's `preorder`, and `targets` has each node's target or -1.
    """
    inside, named = np.flatnonzero(nodes >= 0), targets >= 0
    index = Index(spans[0][nodes[inside]], len(targets))
    rows = inside[index.order]
    return Listing(parts[rows], ns[rows], targets[named], *(index.bounds[edge[named]] for edge in spans))


class Parts:
    def __init__(self, listings: Sequence[Listing], count: int) -> None:
        """Of `count` targets."""
        self._parts, self._ns, targets, firsts, ends = map(np.concatenate, zip(*listings, strict=True))
        lengths = np.array([len(one.parts) for one in listings])
        # Each target is moved far from the others, so that only its own ranges merge.
        apart = len(self._parts) + 1
        shift = targets * apart + np.repeat(lengths.cumsum() - lengths, [len(one.ends) for one in listings])
        firsts, ends = union(firsts + shift, ends + shift)
        targets, self._firsts = np.divmod(firsts, apart)
        self._counts, self._index = ends - firsts, Index(targets, count)
        self.sizes = np.bincount(targets, self._counts, count)

    def of(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each piece of a part: its target's position in `targets`, the part, and its time."""
        own, found = self._index.find(targets)
        rows = ranges(self._firsts[found], self._counts[found])
        takes_time = self._ns[rows] > 0
        rows = rows[takes_time]
        return np.repeat(own, self._counts[found])[takes_time], self._parts[rows], self._ns[rows]

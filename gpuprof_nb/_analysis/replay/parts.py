"""The commands and stretches of host time that make up each target.

A *part* is a timed command's row, or a step's number counted on from the last of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import ranges, union
from gpuprof_nb._analysis.regions import subtree_sums
from gpuprof_nb._analysis.replay.lookup import Index


class Listing(NamedTuple):
    """Parts in an order in which each target's lie in ranges, so that nested regions take no more room."""

    parts: np.ndarray
    ns: np.ndarray
    targets: np.ndarray  # the number of each range's target
    firsts: np.ndarray
    ends: np.ndarray


def commands_by_code(codes: np.ndarray, ns: np.ndarray, first_target: int) -> Listing:
    index = Index(codes, 0)
    targets = first_target + np.arange(len(index.bounds) - 1)
    return Listing(index.order, ns[index.order], targets, index.bounds[:-1], index.bounds[1:])


def commands_by_region(rows: np.ndarray, ns: np.ndarray, parents: np.ndarray, targets: np.ndarray) -> Listing:
    """`rows` is each command's region, or -1. A region's commands are followed by its descendants'."""
    sizes = subtree_sums(np.ones(len(parents)), parents).astype(np.int64)
    places, free = np.empty(len(parents), np.int64), [0] * (len(parents) + 1)  # the last is for no parent
    for row, (parent, size) in enumerate(zip(parents.tolist(), sizes.tolist(), strict=True)):
        places[row], free[row] = free[parent], free[parent] + 1
        free[parent] += size
    inside = np.flatnonzero(rows >= 0)
    index = Index(places[rows[inside]], len(parents))
    parts = inside[index.order]
    return Listing(parts, ns[parts], targets, index.bounds[places], index.bounds[places + sizes])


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
        """For each part that takes time: its target's position in `targets`, the part, and that time."""
        own, found = self._index.find(targets)
        rows = ranges(self._firsts[found], self._counts[found])
        takes_time = self._ns[rows] > 0
        rows = rows[takes_time]
        return np.repeat(own, self._counts[found])[takes_time], self._parts[rows], self._ns[rows]

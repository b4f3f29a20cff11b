"""The shortest path through one graph, under each of many changes that lengthen a few of its edges.

Searching the whole graph for each change is quadratic. So it is contracted once, in rounds: each round takes
out nodes that are not neighbours, and joins their edges in pairs. A change then only visits the edges that
were made of its own, in a logarithmic number of rounds, and what is left of the graph is searched for all
changes at once. That rest is small unless very many chains of the graph keep crossing.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.replay.lookup import Index

_NO_EDGE = -1
_FEW_EDGES = 500  # to search these is quicker than another round
_MOST_PAIRS = 400  # of edges into and out of a node that is taken out
_MOST_GROWTH, _LEAST_PROGRESS = 4, 0.005
_MOST_VALUES = 2**23  # held at once by the search


class Edges(NamedTuple):
    """Every edge leads to a higher node. Paths go from node 0 to the highest."""

    earlier: np.ndarray
    later: np.ndarray
    length: np.ndarray


class Changes(NamedTuple):
    """For each pair of a change and an edge, a row of extra lengths: one for each variant of the change."""

    change: np.ndarray
    edge: np.ndarray
    extra: np.ndarray


def _run_starts(*columns: np.ndarray) -> np.ndarray:
    """Where each run of equal rows begins."""
    return np.flatnonzero(np.any([np.diff(column, prepend=-1) for column in columns], axis=0))


class _Round:
    """A new edge is the shortest of its *ways*: the old edges, and pairs of them, between the same nodes."""

    def __init__(self, edges: Edges, is_taken: np.ndarray, longest: float) -> None:
        into = np.flatnonzero(is_taken[edges.later])
        kept = np.flatnonzero(~is_taken[edges.earlier] & ~is_taken[edges.later])
        joined, out = Index(edges.earlier, len(is_taken)).find(edges.later[into])
        first, second = np.append(kept, into[joined]), np.append(np.full(len(kept), _NO_EDGE), out)
        numbers = np.cumsum(~is_taken) - 1
        earlier, later = numbers[edges.earlier[first]], numbers[edges.later[np.append(kept, out)]]
        length = edges.length[first] + np.append(edges.length, 0)[second]
        order = np.flatnonzero(length <= longest)
        order = order[np.lexsort((length[order], (later * len(numbers) + earlier)[order]))]
        earlier, later, length = earlier[order], later[order], length[order]
        starts = _run_starts(earlier, later)
        self.result = Edges(earlier[starts], later[starts], length[starts])
        counts = np.diff(starts, append=len(order))
        self._starts = np.append(starts, len(order)).astype(np.int32)
        self._edge_of_way = np.repeat(np.arange(len(starts), dtype=np.int32), counts)
        self._detour = length - np.repeat(length[starts], counts)
        # Each way stands twice, once for each of its edges.
        parts = np.column_stack([first[order], second[order]]).ravel()
        self._ways = Index(np.where(parts == _NO_EDGE, len(edges.length), parts), len(edges.length) + 1)

    def carry(self, changes: Changes) -> Changes:
        """What the changes do to the new edges."""
        rows, parts = self._ways.find(changes.edge)
        if not len(rows):
            return Changes(*(column[:0] for column in changes))
        order = np.argsort(changes.change[rows] * (2 * len(self._detour)) + parts, kind="stable")
        rows, way = rows[order], parts[order] // 2
        starts = _run_starts(changes.change[rows], way)
        change, way = changes.change[rows[starts]], way[starts]
        extra = np.add.reduceat(changes.extra[rows], starts) + self._detour[way, None]
        edge = self._edge_of_way[way]
        starts = _run_starts(change, edge)
        # An edge's ways go from short to long, so the first one that the change skips is the best of those.
        place = np.arange(len(way)) - np.repeat(starts, np.diff(starts, append=len(way)))
        skipped = np.add.reduceat(way - self._starts[edge] == place, starts, dtype=np.int64)
        change, edge = change[starts], edge[starts]
        skipped += self._starts[edge]
        around = np.where(skipped < self._starts[edge + 1], self._detour.take(skipped, mode="clip"), np.inf)
        extra = np.minimum(np.minimum.reduceat(extra, starts), around[:, None])
        matters = np.flatnonzero(extra.any(axis=1))
        return Changes(change[matters], edge[matters], extra[matters])


def _to_take(edges: Edges, size: int, dice: np.random.Generator) -> np.ndarray:
    """Nodes that are not neighbours, those first that add the fewest edges."""
    ins, outs = np.bincount(edges.later, None, size), np.bincount(edges.earlier, None, size)
    is_open, is_taken = ins * outs <= _MOST_PAIRS, np.zeros(size, bool)
    is_open[[0, -1]] = False
    is_open &= ins * outs <= 4 * np.median(ins * outs)  # a hub shrinks if it is left for later
    price = ins * outs - ins - outs + dice.random(size)
    earlier, later = edges[:2]
    while is_open.any():
        both = is_open[earlier] & is_open[later]
        earlier, later = earlier[both], later[both]
        wins = is_open.copy()
        wins[np.where(price[earlier] < price[later], later, earlier)] = False
        if wins.sum() < _LEAST_PROGRESS * is_taken.sum():
            break
        is_taken |= wins
        is_open[wins] = is_open[later[wins[earlier]]] = is_open[earlier[wins[later]]] = False
    return is_taken


class Contraction:
    def __init__(self, edges: Edges, size: int, longest: float) -> None:
        """`edges` are in the order of their later nodes. No change makes the path longer than `longest`."""
        rounds: list[_Round] = []
        self._rounds, self._rest, self._size = rounds[:], edges, size
        dice = np.random.default_rng(0)
        while _FEW_EDGES < len(edges.length) <= _MOST_GROWTH * len(self._rest.length):
            is_taken = _to_take(edges, size, dice)
            if is_taken.sum() < _LEAST_PROGRESS * size:
                break
            rounds.append(_Round(edges, is_taken, longest))
            edges, size = rounds[-1].result, size - int(is_taken.sum())
            del rounds[-1].result
            if len(edges.length) < len(self._rest.length):
                self._rounds, self._rest, self._size = rounds[:], edges, size

    def shortest(self, changes: Changes, count: int) -> np.ndarray:
        """The shortest path's length: a row for each of `count` changes, and a column for each variant."""
        for one in self._rounds:
            changes = one.carry(changes)
        step = max(1, _MOST_VALUES // (self._size * changes.extra.shape[1]))
        return np.concatenate(
            [self._search(changes, low, min(step, count - low)) for low in range(0, count, step)]
        )

    def _search(self, changes: Changes, low: int, count: int) -> np.ndarray:
        rows = np.flatnonzero((changes.change >= low) & (changes.change < low + count))
        rows = rows[np.argsort(changes.edge[rows], kind="stable")]
        change, extra = changes.change[rows] - low, changes.extra[rows]
        bounds = np.searchsorted(changes.edge[rows], np.arange(len(self._rest.length) + 1)).tolist()
        reach = np.full((self._size, count, extra.shape[1]), np.inf)
        reach[0] = 0
        edges = zip(*(column.tolist() for column in self._rest), bounds, bounds[1:], strict=False)
        for earlier, later, length, first, end in edges:
            way = reach[earlier] + length
            if first < end:
                np.add.at(way, change[first:end], extra[first:end])
            np.minimum(reach[later], way, out=reach[later])
        return np.array(reach[-1])

"""An order of a graph's nodes in which every edge points forwards."""

import numpy as np


def ranks(times: np.ndarray, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Each node's place. Time gives it, but for ties and skewed clocks. In a cycle, one edge points back."""
    order = np.argsort(times, kind="stable")
    rank = np.argsort(order)
    if (rank[earlier] < rank[later]).all():
        return rank
    by_node = np.argsort(later, kind="stable")
    sources, bounds = earlier[by_node].tolist(), np.searchsorted(later[by_node], np.arange(len(times) + 1))
    unread, ends = bounds[:-1].tolist(), bounds[1:].tolist()
    seen, placed = bytearray(len(times)), []
    for node in order.tolist():
        path = [] if seen[node] else [node]
        while path:
            seen[node := path[-1]] = True
            if unread[node] == ends[node]:
                placed.append(path.pop())
                continue
            if not seen[source := sources[unread[node]]]:
                path.append(source)
            unread[node] += 1
    return np.argsort(placed)

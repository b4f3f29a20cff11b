"""Arithmetic on sets of time intervals."""

import numpy as np


def union(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same time, as sorted intervals that do not overlap."""
    if not len(starts):
        return starts, ends
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    breaks = starts[1:] > reach[:-1]
    return starts[np.append(True, breaks)], reach[np.append(breaks, True)]


def spread(
    starts: np.ndarray, ends: np.ndarray, edges: np.ndarray, rates: np.ndarray | None = None
) -> np.ndarray:
    """For each window between `edges`, the sum over intervals of overlap × rate."""
    count = len(edges) - 1
    starts, ends = np.maximum(starts, edges[0]), np.minimum(ends, edges[-1])
    inside = ends > starts
    starts, ends = starts[inside], ends[inside]
    rates = np.ones(len(starts)) if rates is None else rates[inside]
    first = np.searchsorted(edges, starts, "right") - 1
    last = np.searchsorted(edges, ends, "left") - 1
    total = np.zeros(count)
    total += np.bincount(first, (np.minimum(ends, edges[first + 1]) - starts) * rates, count)
    longer = last > first
    if longer.any():
        first, last, rates = first[longer], last[longer], rates[longer]
        total += np.bincount(last, (ends[longer] - edges[last]) * rates, count)
        covering = np.cumsum(np.bincount(first + 1, None, count) - np.bincount(last, None, count))
        rate = np.cumsum(np.bincount(first + 1, rates, count) - np.bincount(last, rates, count))
        # Rounding would leave a little rate behind where nothing covers the window.
        total += np.where(covering > 0, rate, 0) * np.diff(edges)
    return total


def covered(starts: np.ndarray, ends: np.ndarray, since: np.ndarray, until: np.ndarray) -> np.ndarray:
    """How much of each window from `since` to `until` lies in the intervals, which `union` has made."""
    if not len(starts):
        return np.zeros(since.shape, np.int64)
    earlier = np.cumsum(ends - starts) - (ends - starts)

    def before(times: np.ndarray) -> np.ndarray:
        row = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
        return np.asarray(earlier[row] + np.clip(times - starts[row], 0, ends[row] - starts[row]))

    return np.asarray(before(until) - before(since))


def length(starts: np.ndarray, ends: np.ndarray) -> int:
    """Of the union."""
    starts, ends = union(starts, ends)
    return int((ends - starts).sum())


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` whole numbers upwards from each `firsts[i]`, one range after the other."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts))

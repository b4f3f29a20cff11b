"""Arithmetic on sets of time intervals."""

from collections.abc import Iterator

import numpy as np

from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.records import MISSING

Intervals = tuple[np.ndarray, np.ndarray]  # starts and ends


def order_of(values: np.ndarray) -> np.ndarray | None:
    """The stable order that sorts them, or None if they are sorted, as most are."""
    return None if (values[1:] >= values[:-1]).all() else np.argsort(values, kind="stable")


def sweep(starts: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """In chunks by start: rows, their starts, and the latest end before each row and after the last.

    An interval whose start is MISSING is left out.
    """
    order, latest = order_of(starts), MISSING
    for chunk in chunks(len(starts)):
        own = chunk if order is None else order[chunk]
        rows = np.arange(*chunk.indices(len(starts))) if order is None else order[chunk]
        first = np.searchsorted(firsts := starts[own], MISSING, "right")
        reach = np.maximum.accumulate(np.append(latest, ends[own][first:]))
        latest = reach[-1]
        yield rows[first:], firsts[first:], reach


def time_within(starts: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each window between `edges`, the sum of the intervals' overlaps. No end may precede its start."""

    def elapsed(times: np.ndarray) -> np.ndarray:
        times = np.sort(times, kind="stable")
        counts = np.searchsorted(times, edges)
        # These may overflow, and their differences are exact all the same.
        return np.asarray(counts * edges - np.append(0, np.cumsum(times))[counts])

    return np.asarray(np.diff(elapsed(starts) - elapsed(ends)))


def touched(edges: np.ndarray, earliest: int, latest: int) -> tuple[slice, np.ndarray]:
    """The windows that a range of time may touch, and their edges."""
    first, last = (
        max(0, int(np.searchsorted(edges, earliest)) - 1),
        int(np.searchsorted(edges, latest, "right")),
    )
    return slice(first, last), edges[first : last + 1]


def union(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same time, as sorted intervals that do not overlap."""
    if not len(starts):
        return starts, ends
    if (order := order_of(starts)) is not None:
        starts, ends = starts[order], ends[order]
    reach = np.maximum.accumulate(ends)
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
    through, found = ends - starts, np.empty(since.shape, np.result_type(since, until, starts))
    np.cumsum(through, out=through)

    def before(times: np.ndarray) -> np.ndarray:
        row = np.searchsorted(starts[1:], times, "right") if len(starts) > 1 else 0
        return np.asarray(through[row] - (ends[row] - np.clip(times, starts[row], ends[row])))

    for rows in chunks(len(found)):
        found[rows] = before(until[rows]) - before(since[rows])
    return found


def holding(starts: np.ndarray, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each time, which of these sorted and separate intervals it lies in, or -1."""
    rows = np.searchsorted(starts, times, "right") - 1
    return np.where(times < ends[rows], rows, -1) if len(starts) else rows


def overlaps(some: Intervals, others: Intervals) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each pair that overlaps, the two rows and their common span. `others` are sorted and separate."""
    firsts = np.searchsorted(others[1], some[0], "right")
    counts = np.maximum(np.searchsorted(others[0], some[1]) - firsts, 0) * (some[1] > some[0])
    own, other = np.repeat(np.arange(len(counts)), counts), ranges(firsts, counts)
    return own, other, np.maximum(some[0][own], others[0][other]), np.minimum(some[1][own], others[1][other])


def without(some: Intervals, others: Intervals) -> Intervals:
    """`others` are sorted and separate."""
    *_, starts, ends = overlaps(some, (np.append(MISSING, others[1]), np.append(others[0], -(MISSING + 1))))
    return starts[ends > starts], ends[ends > starts]


def length(starts: np.ndarray, ends: np.ndarray) -> int:
    """Of the union."""
    starts, ends = union(starts, ends)
    return int((ends - starts).sum())


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` whole numbers upwards from each `firsts[i]`, one range after the other."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts))

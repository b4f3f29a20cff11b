"""Which span of host time lies around a moment, or around another span."""

import numpy as np

from gpuprof_nb._model.records import MISSING

Spans = tuple[np.ndarray, np.ndarray, np.ndarray]  # thread, start, end


def enclosing(spans: Spans, threads: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of the innermost span of the same thread around each span, and around each time; or MISSING."""
    count = len(spans[0])
    found = np.full(count + len(times), MISSING)
    if count:
        thread, start, end = (
            np.concatenate(pair) for pair in zip(spans, (threads, times, times + 1), strict=True)
        )
        order = np.lexsort((-end, start, thread))
        order = order[(thread[order] != MISSING) & (start[order] != MISSING)]
        thread, end, at = thread[order], end[order], np.arange(len(order))
        # Each starts at the last span before it, and climbs until it is at one that ends no earlier.
        above = np.append(-1, np.maximum.accumulate(np.where(order < count, at, -1)))[:-1]
        above[thread[above] != thread] = -1
        while len(at := at[(above[at] >= 0) & (end[above[at]] < end[at])]):
            above[at] = above[above[at]]
        found[order] = np.where(above < 0, MISSING, order[above])
    return found[:count], found[count:]


def surely_within(
    starts: np.ndarray, ends: np.ndarray, parents: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the innermost of one thread's spans with no open span beside it or its ancestors, or -1;
    and whether several were open side by side within that.
    """
    lasting = np.flatnonzero(ends > starts)
    # At one instant spans end first, and then start, a parent before its children.
    moments, rows = np.append(ends[lasting], starts[lasting]), np.tile(lasting, 2)
    order, above = np.argsort(moments, kind="stable"), parents.tolist()
    inside: dict[int, set[int]] = {-1: set()}  # for each open span, the open ones just below it
    states = [(-1, False)]
    for row in rows[order].tolist():
        if row in inside:
            inside[above[row]].remove(row)
            for child in inside.pop(row):
                above[child] = above[row]
                inside[above[row]].add(child)
        else:
            while above[row] not in inside:
                above[row] = above[above[row]] if above[row] < row else -1
            inside[row] = set()
            inside[above[row]].add(row)
        innermost = -1
        while len(inside[innermost]) == 1:
            (innermost,) = inside[innermost]
        states.append((innermost, bool(inside[innermost])))
    found = np.array(states, np.int64)[np.searchsorted(moments[order], times, "right")]
    return found[:, 0], found[:, 1] > 0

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
        stack: list[tuple[int, int, int]] = []
        for rows in np.array_split(order, 1 + len(order) // 2**16):
            for row, own, until in zip(rows.tolist(), thread[rows].tolist(), end[rows].tolist(), strict=True):
                while stack and (stack[-1][1] != own or stack[-1][2] < until):
                    stack.pop()
                if stack:
                    found[row] = stack[-1][0]
                if row < count:
                    stack.append((row, own, until))
    return found[:count], found[count:]

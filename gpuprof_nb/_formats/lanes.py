"""Dealing spans into lanes, for viewers that drop a span which overlaps another on its track."""

import heapq

import numpy as np


def side_by_side(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For spans in order of start, the lowest lane that is free for each."""
    ends = np.maximum(ends, starts + 1)  # an instant would be drawn inside a span that starts with it
    if (starts[1:] >= ends[:-1]).all():
        return np.zeros(len(starts), np.int64)
    lanes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane))
        lanes.append(lane)
    return np.array(lanes, np.int64)


def nested(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For spans in order of start, the longer first: lane 0 for all that nest, and others for the rest."""
    crossing: list[int] = []
    open_ends: list[int] = []
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and end > open_ends[-1]:
            crossing.append(row)
        else:
            open_ends.append(end)
    lanes = np.zeros(len(starts), np.int64)
    lanes[crossing] = 1 + side_by_side(starts[crossing], ends[crossing])
    return lanes

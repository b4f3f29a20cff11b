"""Cutting data down to what a screen can show, without hiding a peak or a command."""

import numpy as np

# One rectangle of the timeline. All floats, so that the browser reads the bytes as they are.
BAR = np.dtype(
    [
        (field, np.float64)
        for field in (
            "lane",
            "name",
            "site",  # -1 where merged commands differ
            "start",
            "end",
            "count",
            "busy",  # the sum of durations
            "bytes",  # NaN where there are none
            "low",  # the part of the lane's height that it takes
            "high",
            "density",  # how much of its width was really busy
        )
    ]
)


def make_bars(
    lane: np.ndarray, name: np.ndarray, site: np.ndarray, start: np.ndarray, end: np.ndarray, size: np.ndarray
) -> np.ndarray:
    bars = np.ones(len(start), BAR)
    bars["lane"], bars["name"], bars["site"], bars["start"], bars["end"] = lane, name, site, start, end
    bars["busy"], bars["bytes"], bars["low"] = end - start, np.where(size < 0, np.nan, size), 0
    return bars


def merge_bars(bars: np.ndarray, budget: int) -> np.ndarray:
    """At most `budget` bars, or one for each lane and name if that is more. Counts and time are kept."""
    if len(bars) <= budget:
        return bars
    span = max(1.0, bars["end"].max() - bars["start"].min())
    # Powers of two, so that the columns of a later merge line up with these.
    width = 2.0 ** np.ceil(np.log2(span / budget))
    while True:
        narrow = bars["end"] - bars["start"] < width
        if narrow.any():
            bars = np.concatenate([bars[~narrow], _stack(bars[narrow], width, whole=width > 2 * span)])
        if len(bars) <= budget or width > 2 * span:
            return bars
        width *= 2


def _firsts(*sorted_keys: np.ndarray) -> np.ndarray:
    changes = np.logical_or.reduce([key[1:] != key[:-1] for key in sorted_keys])
    return np.flatnonzero(np.append(True, changes))


def _stack(bars: np.ndarray, width: float, whole: bool) -> np.ndarray:
    """One column for each lane and `width` of time, its height shared out among names by their time."""
    column = np.zeros(len(bars)) if whole else bars["start"] // width
    order = np.lexsort((bars["name"], column, bars["lane"]))
    bars, column = bars.take(order), column[order]
    groups = _firsts(bars["lane"], column, bars["name"])
    merged = bars.take(groups)
    for field in ("count", "busy", "bytes"):
        merged[field] = np.add.reduceat(bars[field], groups)
    same_site = np.minimum.reduceat(bars["site"], groups) == np.maximum.reduceat(bars["site"], groups)
    merged["site"] = np.where(same_site, merged["site"], -1)

    stacks = _firsts(merged["lane"], column[groups])
    sizes = np.diff(np.append(stacks, len(merged)))
    merged["start"] = np.repeat(np.minimum.reduceat(bars["start"], groups[stacks]), sizes)
    merged["end"] = np.repeat(np.maximum.reduceat(bars["end"], groups[stacks]), sizes)
    weight = np.maximum(merged["busy"], 1)
    total = np.repeat(np.add.reduceat(weight, stacks), sizes)
    below = np.cumsum(weight) - weight
    merged["low"] = (below - np.repeat(below[stacks], sizes)) / total
    merged["high"] = merged["low"] + weight / total
    merged["density"] = np.minimum(1, total / np.maximum(merged["end"] - merged["start"], 1))
    return merged


def thin_points(points: np.ndarray, budget: int) -> np.ndarray:
    """At most `budget` of the rows (time, value): the ends, and the lowest and highest of each column."""
    if len(points) <= budget:
        return points
    times, values = points.T
    columns = (times - times[0]) // ((times[-1] - times[0] + 1) / (budget // 2 - 1))
    firsts = _firsts(columns)
    sizes = np.diff(np.append(firsts, len(points)))
    keep = np.zeros(len(points), bool)
    keep[[0, -1]] = True
    for extreme in (np.minimum, np.maximum):
        hits = np.flatnonzero(values == np.repeat(extreme.reduceat(values, firsts), sizes))
        keep[hits[np.searchsorted(hits, firsts)]] = True
    return np.asarray(points[keep])

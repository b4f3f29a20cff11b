"""Cutting data down to what a screen can show, without hiding a peak or a command."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuprof_nb._views.scene import OTHERS

_COLUMNS = 2048  # more than a plot has pixels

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


class Spans(NamedTuple):
    """Commands, waits and the like, as integer columns."""

    lane: np.ndarray
    name: np.ndarray
    site: np.ndarray
    start: np.ndarray
    end: np.ndarray
    size: np.ndarray  # negative where there is none

    @classmethod
    def none(cls) -> "Spans":
        return cls(*np.empty((len(cls._fields), 0), np.int64))

    def take(self, rows: np.ndarray | slice) -> "Spans":
        return Spans(*(column[rows] for column in self))


def make_bars(
    lane: np.ndarray, name: np.ndarray, site: np.ndarray, start: np.ndarray, end: np.ndarray, size: np.ndarray
) -> np.ndarray:
    bars = np.ones(len(start), BAR)
    bars["lane"], bars["name"], bars["site"], bars["start"], bars["end"] = lane, name, site, start, end
    bars["busy"], bars["bytes"], bars["low"] = end - start, np.where(size < 0, np.nan, size), 0
    return bars


def bars_of(parts: Iterable[Spans], count: int, start_ns: int, end_ns: int, budget: int) -> np.ndarray:
    """`merge_bars` for a range of time, quick on millions of spans. `count` is that of all the parts."""
    width = 1 << int((end_ns - start_ns) // max(_COLUMNS, budget // 4)).bit_length()
    whole, totals = [np.empty(0, BAR)], []
    for spans in parts:
        narrow = (spans.end - spans.start < width) & (count > 2 * budget)
        whole.append(wide := make_bars(*spans.take(np.flatnonzero(~narrow))))
        if len(wide) < len(narrow):
            totals.append(_totals(spans.take(narrow) if len(wide) else spans, width))
    bars = np.concatenate([*whole, _stack(np.concatenate(totals), width, whole=False)] if totals else whole)
    # A canvas cannot place an edge that lies millions of pixels away.
    bars["start"], bars["end"] = np.maximum(bars["start"], start_ns), np.minimum(bars["end"], end_ns)
    return merge_bars(bars, budget)


def _totals(spans: Spans, width: int) -> np.ndarray:
    """A bar for each lane, name and `width` of time, found without sorting."""
    import pandas as pd  # only a result comes here, and the live view starts without pandas

    from gpuprof_nb._analysis.grouping import first_rows

    key = spans.start >> (width.bit_length() - 1)
    for codes in (spans.lane, spans.name):
        key = key * (int(codes.max()) - int(codes.min()) + 1) + codes
    groups = pd.factorize(key)[0]
    firsts = first_rows(groups)

    def extreme(pick: np.ufunc, values: np.ndarray) -> np.ndarray:
        pick.at(found := values[firsts], groups, values)
        return np.asarray(found)

    site, start, size = (extreme(np.minimum, column) for column in (spans.site, spans.start, spans.size))
    site = np.where(site == extreme(np.maximum, spans.site), site, -1)
    size = np.where(size < 0, -1, np.bincount(groups, spans.size)) if (size >= 0).any() else size
    bars = make_bars(
        spans.lane[firsts], spans.name[firsts], site, start, extreme(np.maximum, spans.end), size
    )
    bars["count"], bars["busy"] = np.bincount(groups), np.bincount(groups, spans.end - spans.start)
    return bars


def _fewer_names(bars: np.ndarray, budget: int) -> np.ndarray:
    """Where a bar for each name would use up the budget, the commands with less time share one name."""
    rows = np.flatnonzero(bars["name"] >= 0)
    codes = bars["name"][rows].astype(np.int64)
    if np.count_nonzero(np.bincount(codes)) <= budget // 2:
        return bars
    kept = np.argsort(-np.bincount(codes, bars["busy"][rows]), kind="stable")[: budget // 16]
    bars = bars.copy()
    bars["name"][rows[~np.isin(codes, kept)]] = OTHERS
    return bars


def merge_bars(bars: np.ndarray, budget: int) -> np.ndarray:
    """At most `budget` bars, or one for each lane and name if that is more. Counts and time are kept."""
    if len(bars) <= budget:
        return bars
    bars = _fewer_names(bars, budget)
    span = max(1.0, bars["end"].max() - bars["start"].min())
    # Powers of two, so that the columns of a later merge line up with these.
    width = 2.0 ** np.ceil(np.log2(span / budget))
    while True:
        narrow = bars["end"] - bars["start"] < width
        if narrow.any():
            bars = np.concatenate([bars[~narrow], _stack(bars[narrow], width, whole=width > 2 * span)])
        if len(bars) <= budget or width > 2 * span:
            return bars
        width *= 2 ** max(1, int(np.log2(len(bars) / budget)))  # twice the width leaves about half the bars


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
    keep = _extremes(values, _firsts(columns))
    keep[[0, -1]] = True
    return np.asarray(points[keep])


def thin_samples(rows: dict[str, np.ndarray], column_count: int) -> dict[str, np.ndarray]:
    """Of each run of one series' rows: the lowest and highest in each column of time.

    It takes all series in one pass, since beside a busy cell every large NumPy call waits for the GIL.
    """
    times = rows["time_ns"]
    first = times.min()
    columns = (times - first) // ((times.max() - first) // column_count + 1)
    keep = np.flatnonzero(_extremes(rows["value"], _firsts(rows["series"], columns)))
    return {field: column[keep] for field, column in rows.items()}


def _extremes(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Marks a lowest and a highest value from each of `firsts` to the next."""
    sizes = np.diff(np.append(firsts, len(values)))
    keep = np.zeros(len(values), bool)
    for extreme in (np.minimum, np.maximum):
        hits = np.flatnonzero(values == np.repeat(extreme.reduceat(values, firsts), sizes))
        keep[hits[np.searchsorted(hits, firsts)]] = True
    return keep

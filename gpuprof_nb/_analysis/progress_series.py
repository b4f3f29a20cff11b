"""Rate, latency and requests in flight, as series in time: piece by piece when live, or all at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import spread
from gpuprof_nb._analysis.lookup import NO_REGION, rows_by_id
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._store.batch import Columns

MOST_POINTS = 12
_TOO_MANY = f"Only the first {MOST_POINTS} progress points are plotted. progress() has them all."
RATE, DEPARTURES, LATENCY, IN_FLIGHT = "rate", "departures", "latency", "in_flight"
# What follows a point's name in the name of its series, with the unit and the description.
KINDS = {
    RATE: ("1/s", "Units of progress, since the sample before"),
    DEPARTURES: ("1/s", "Passes that ended, since the sample before"),
    LATENCY: ("ns", "Mean length of the passes that ended"),
    IN_FLIGHT: ("", "Passes under way, mean over the interval"),
}
DEEPEST = 3  # the first level of regions that has no lane; it stands for any deeper one too
_OPEN = np.iinfo(np.int64).max


class Passes(NamedTuple):
    """Passes through regions, as columns."""

    id: np.ndarray
    name: np.ndarray
    depth: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def none(cls) -> "Passes":
        return cls(*np.empty((len(cls._fields), 0), np.int64))

    def take(self, rows: np.ndarray) -> "Passes":
        return Passes(*(column[rows] for column in self))

    def joined(self, other: "Passes") -> "Passes":
        return Passes(*map(np.concatenate, zip(self, other, strict=True)))


class Curve(NamedTuple):
    point: int  # its place among the points, by their first events
    kind: str
    metric: Metric
    times: np.ndarray
    values: np.ndarray


class ProgressSeries:
    """A rate or a latency is given where something happened, so that slow work still draws a level line."""

    def __init__(self, names: Sequence[str], interval_ns: int) -> None:
        self._names = names
        self._interval_ns = interval_ns
        self._plotted: list[int] = []
        self._last_event_ns: dict[tuple[int, str], int] = {}
        self._timed: set[int] = set()
        self._done_until_ns = 0
        self._recent = Passes.none()  # ended, in windows that are not done
        self.open = Passes.none()
        self.ended = Passes.none()  # in the last `advance`
        self.notes: list[str] = []

    def advance(self, new: dict[str, Columns], until_ns: int) -> Iterator[Curve]:
        """Take the rows that are new, and give the points of each curve that are."""
        marks, arrivals = new["marks"], new["arrivals"]
        self.match(arrivals, new["departures"])
        self._admit(*(np.concatenate([marks[field], arrivals[field]]) for field in ("name", "time_ns")))
        edges = np.arange(self._done_until_ns, until_ns + 1, self._interval_ns)
        alive = self._recent.joined(self.ended).joined(self.open)
        for point, code in enumerate(self._plotted):
            for kind, times, values in self._curves(code, marks, alive, edges):
                if len(times):
                    yield Curve(
                        point, kind, Metric(f"{self._names[code]}.{kind}", *KINDS[kind]), times, values
                    )
        self._done_until_ns = int(edges[-1]) if len(edges) else self._done_until_ns
        self._recent = alive.take((alive.end > self._done_until_ns) & (alive.end != _OPEN))

    def _curves(
        self, code: int, marks: Columns, alive: Passes, edges: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        if (own := marks["name"] == code).any():
            yield RATE, *self._rate((code, RATE), marks["time_ns"][own], marks["count"][own])
        if (own := self.ended.name == code).any():
            starts, ends = self.ended.start[own], self.ended.end[own]
            yield DEPARTURES, *self._rate((code, DEPARTURES), ends, np.ones(len(ends)))
            times, counts, totals = self._by_window(ends, ends - starts)
            yield LATENCY, times, totals / counts
        if (own := alive.name == code).any():
            self._timed.add(code)
        if code in self._timed and len(edges) > 1:
            yield IN_FLIGHT, edges[1:], spread(alive.start[own], alive.end[own], edges) / np.diff(edges)

    def match(self, arrivals: Columns, departures: Columns) -> None:
        """Bring `open` and `ended` up to date."""
        count, known = len(arrivals["region"]), len(self.open.id)
        fresh = (np.zeros(count, np.int64), arrivals["time_ns"], np.full(count, _OPEN))
        passes = self.open.joined(Passes(arrivals["region"], arrivals["name"], *fresh))
        parents = rows_by_id(passes.id, arrivals["parent"])
        for _ in range(DEEPEST):
            below = np.minimum(passes.depth[parents] + 1, DEEPEST)
            passes.depth[known:] = np.where(parents == NO_REGION, 0, below)
        rows = rows_by_id(passes.id, departures["region"])
        passes.end[rows[rows >= 0]] = departures["time_ns"][rows >= 0]
        self.open, self.ended = passes.take(passes.end == _OPEN), passes.take(passes.end != _OPEN)

    def _admit(self, codes: np.ndarray, times: np.ndarray) -> None:
        unseen = ~np.isin(codes, self._plotted)
        while unseen.any() and len(self._plotted) < MOST_POINTS:
            self._plotted.append(int(codes[unseen][times[unseen].argmin()]))
            unseen &= codes != self._plotted[-1]
        if unseen.any():
            self.notes = [_TOO_MANY]

    def _by_window(self, times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each interval that has events: the last one's time, their number and their sum."""
        order = np.argsort(times, kind="stable")
        times = times[order]
        firsts = np.flatnonzero(np.diff(times // self._interval_ns, prepend=-1))
        counts = np.diff(firsts, append=len(times))
        return times[firsts + counts - 1], counts, np.add.reduceat(values[order].astype(float), firsts)

    def _rate(
        self, key: tuple[int, str], times: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        times, _, totals = self._by_window(times, counts)
        last_ns = self._last_event_ns.get(key, 0)
        times = np.maximum(times, last_ns)  # another thread's record may come late
        gaps = np.diff(times, prepend=last_ns)
        self._last_event_ns[key] = int(times[-1])
        return times[gaps > 0], 1e9 * totals[gaps > 0] / gaps[gaps > 0]

"""What is known of the launches of one kernel."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of, compact, first_rows
from gpuprof_nb._analysis.intervals import covered, ranges, union
from gpuprof_nb._analysis.occupancy import Launch, launches_of
from gpuprof_nb._model.records import MISSING, Sizes
from gpuprof_nb._model.tables import Recording, Sampled, plain, rows_of, table_of_rows
from gpuprof_nb._model.units import format_duration

_BINS = 24
# A sample speaks for a kernel only if that kernel ran for nearly all of the sample's window.
_LEAST_COVER = 0.9


class Size(NamedTuple):
    global_size: Sizes
    local_size: Sizes
    bytes: int | None
    calls: int
    mean_ns: float | None
    launch: Launch  # the first


class CounterMean(NamedTuple):
    metric: str
    device: str
    unit: str
    mean: float | None
    readings: int
    share: float  # of the kernel's time, or of its launches, that the readings cover
    resolution_ns: int | None  # None for a counter that was read for each launch


def histogram(durations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts and edges. The bins widen geometrically where durations span more than a factor of ten."""
    low, high = float(durations.min()), float(durations.max())
    if low == high:
        return np.array([len(durations)]), np.array([low, high])
    edges = (np.geomspace if high > 10 * low > 0 else np.linspace)(low, high, _BINS + 1)
    return np.histogram(durations, edges)


class _Launches(NamedTuple):
    devices: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "_Launches":
        devices = rows["device"].astype("string").to_numpy(object, na_value="")
        return cls(devices, plain(rows["start_ns"]), plain(rows["end_ns"]))

    def running(self, devices: list[str]) -> tuple[np.ndarray, np.ndarray]:
        own = (self.ends != MISSING) & np.any([self.devices == device for device in devices], axis=0)
        return union(self.starts[own], self.ends[own])


def by_kernel(recording: Recording, metrics: Collection[str] | None) -> pd.DataFrame:
    """The kernel with the most time first."""
    commands = recording.commands[["id", "name", "kind", "device", "start_ns", "end_ns", "duration_ns"]]
    commands = commands[commands["kind"] == "kernel"]
    kernels, every = commands.groupby("name", observed=True), _Launches.of(commands)
    streams = list(_streams(one for one in recording.series(metrics) if one.device != "host"))
    rows = []
    for name in kernels["duration_ns"].sum().sort_values(ascending=False, kind="stable").index:
        launches = _Launches(*(column[kernels.indices[name]] for column in every))
        is_untimed = (launches.ends == MISSING).all()
        for one in _sampled_means(streams, launches, recording.counter_devices):
            reason = None
            if is_untimed:
                reason = "The kernel has no device times; see the notes."
            elif one.mean is None:
                reason = f"The kernel never fills a {format_duration(one.resolution_ns or 0)} sample."
            rows.append((name, one.device, one.metric, one.unit, one.mean, one.readings, one.share, reason))
        if recording.tables.size("command_counters"):
            for _, own in commands.iloc[kernels.indices[name]].groupby("device", observed=True):
                read = (one for one in read_means(recording, own) if metrics is None or one.metric in metrics)
                rows += [(name, one.device, one.metric, *one[2:-1], None) for one in read]
    return table_of_rows("by_kernel", rows)


def _streams(series: Iterable[Sampled]) -> Iterator[Sampled]:
    """The counters of one stream have equal times, and there may be millions. They get the same array."""
    times = np.empty(0, np.int64)
    for one in series:
        if not np.array_equal(one.times, times):
            times = one.times
        yield one._replace(times=times)


def _filled(
    running: tuple[np.ndarray, np.ndarray], times: np.ndarray, resolution_ns: int
) -> tuple[np.ndarray, float]:
    """The samples that a kernel filled, and the share of its time in them. It reads only those it touches."""
    starts, ends = running
    firsts, lasts = union(
        np.searchsorted(times, starts), np.searchsorted(times, ends + resolution_ns, "right")
    )
    touched = ranges(firsts, lasts - firsts)
    cover = covered(starts, ends, times[touched] - resolution_ns, times[touched])
    inside = cover >= _LEAST_COVER * resolution_ns
    return touched[inside], min(1.0, cover[inside].sum() / max(1, (ends - starts).sum()))


def _sampled_means(
    streams: Iterable[Sampled], launches: _Launches, counter_devices: dict[str, list[str]]
) -> Iterator[CounterMean]:
    speaks_for: dict[str, list[str]] = {"host": list(filter(None, pd.unique(launches.devices)))}
    for device in speaks_for["host"]:
        for label in (device, *counter_devices.get(device, ())):
            speaks_for.setdefault(label, []).append(device)
    running = {label: launches.running(own) for label, own in speaks_for.items()}
    window, stamps = None, None
    for device, metric, resolution_ns, times, values in streams:
        if device not in running:
            continue
        if window != (device, resolution_ns) or times is not stamps:
            window, stamps = (device, resolution_ns), times
            inside, share = _filled(running[device], times, resolution_ns)
        mean = float(values[inside].mean()) if len(inside) else None
        yield CounterMean(metric.name, device, metric.unit, mean, len(inside), share, resolution_ns)


class Kernels:
    """What the details of any name's launches need, made once: an exported page asks for hundreds."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._commands = recording, compact(recording)
        sites = self._commands.sites
        self._names = sites["name"].astype("string").to_numpy(object, na_value="")
        self._devices = sites["device"].astype("string").to_numpy(object, na_value="")
        self._size_codes, firsts = codes_of(sites["global_size"], sites["local_size"])
        self._sizes = rows_of(sites[["global_size", "local_size"]].iloc[firsts])
        self._launches, self._launch_codes = launches_of(sites)
        self._column = cache(self._commands.__getitem__)
        self._streams = list(_streams(recording.series()))

    def rows(self, name: str) -> np.ndarray:
        return np.flatnonzero((self._names == name)[self._commands.site])

    def durations(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._column("duration_ns")[rows])

    def sizes(self, rows: np.ndarray) -> list[Size]:
        """The most used first."""
        shapes, sizes = self._size_codes[self._commands.site[rows]], self._column("bytes")[rows]
        codes = pd.factorize(pd.factorize(sizes)[0] * len(self._sizes) + shapes)[0]
        firsts, timed = first_rows(codes), (durations := self.durations(rows)) != MISSING
        totals, counts = (np.bincount(codes[timed], own, len(firsts)) for own in (durations[timed], None))
        found = [
            Size(
                outer, inner, None if size == MISSING else size, int(calls), total / n if n else None, launch
            )
            for (outer, inner), launch, size, calls, total, n in zip(
                [self._sizes[shape] for shape in shapes[firsts]],
                [self._launches[code] for code in self._launch_codes[self._commands.site[rows[firsts]]]],
                sizes[firsts].tolist(),
                np.bincount(codes),
                totals,
                counts,
                strict=True,
            )
        ]
        return sorted(found, key=lambda size: -size.calls)

    def counter_means(self, rows: np.ndarray) -> list[CounterMean]:
        recording, devices = self._recording, self._devices[self._commands.site[rows]]
        launches = _Launches(devices, self._column("start_ns")[rows], self._column("end_ns")[rows])
        means = list(_sampled_means(self._streams, launches, recording.counter_devices))
        if recording.tables.size("command_counters"):
            own = pd.DataFrame({"id": self._column("id")[rows], "device": ""})
            means += read_means(recording, own)
        return means


def read_means(recording: Recording, launches: pd.DataFrame) -> Iterator[CounterMean]:
    """Of the counters that were read for each launch, in the order of `metrics`."""
    readings, described = recording.command_counters, recording.metrics
    own = readings[readings["id"].isin(launches["id"])].groupby("metric", observed=True)["value"]
    found = dict(zip(own.size().index, zip(own.mean(), own.size(), strict=True), strict=True))
    units = dict(zip(described["metric"], described["unit"].fillna(""), strict=True))
    devices = ", ".join(map(str, launches["device"].dropna().unique()))
    for name in dict.fromkeys([*units, *found]):
        if name in found:
            mean, count = found[name]
            yield CounterMean(name, devices, units.get(name, ""), mean, count, count / len(launches), None)

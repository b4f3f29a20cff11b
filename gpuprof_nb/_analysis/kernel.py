"""What is known of the launches of one kernel."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.intervals import covered, length, union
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


def sizes(launches: pd.DataFrame) -> list[Size]:
    """The most used first."""
    codes, firsts = codes_of(launches["global_size"], launches["local_size"], launches["bytes"])
    durations = plain(launches["duration_ns"])
    timed = durations != MISSING
    totals, counts = (np.bincount(codes[timed], weights, len(firsts)) for weights in (durations[timed], None))
    rows = rows_of(launches[["global_size", "local_size", "bytes"]].iloc[firsts])
    found = [
        Size(outer, inner, size, int(calls), total / count if count else None)
        for (outer, inner, size), calls, total, count in zip(
            rows, np.bincount(codes), totals, counts, strict=True
        )
    ]
    return sorted(found, key=lambda size: -size.calls)


def by_kernel(recording: Recording, metrics: Collection[str] | None) -> pd.DataFrame:
    """The kernel with the most time first."""
    commands = recording.commands[["name", "kind", "device", "start_ns", "end_ns", "duration_ns"]]
    kernels = commands[commands["kind"] == "kernel"].groupby("name", observed=True)
    series = [one for one in recording.series(metrics) if one.device != "host"]
    rows = []
    for name in kernels["duration_ns"].sum().sort_values(ascending=False, kind="stable").index:
        launches = kernels.get_group(name)
        for one in _sampled_means(series, launches, recording.counter_devices):
            reason = None
            if launches["end_ns"].isna().all():
                reason = "The kernel has no device times; see the notes."
            elif one.mean is None:
                reason = f"The kernel never fills a {format_duration(one.resolution_ns or 0)} sample."
            rows.append((name, one.device, one.metric, one.unit, one.mean, one.readings, one.share, reason))
    return table_of_rows("by_kernel", rows)


def _sampled_means(
    series: Iterable[Sampled], launches: pd.DataFrame, counter_devices: dict[str, list[str]]
) -> Iterator[CounterMean]:
    timed = launches.loc[launches["end_ns"].notna(), ["device", "start_ns", "end_ns"]]
    speaks_for: dict[str, list[str]] = {"host": list(launches["device"].dropna().unique())}
    for device in speaks_for["host"]:
        for label in (device, *counter_devices.get(device, ())):
            speaks_for.setdefault(label, []).append(device)
    running = {label: _running(timed[timed["device"].isin(own)]) for label, own in speaks_for.items()}
    window, stamps = None, np.empty(0)
    for device, metric, resolution_ns, times, values in series:
        if device not in running:
            continue
        # The counters of one stream share their times, and there may be millions.
        if window != (device, resolution_ns) or not np.array_equal(times, stamps):
            window, stamps = (device, resolution_ns), times
            cover = covered(*running[device], times - resolution_ns, times)
            inside = np.flatnonzero(cover >= _LEAST_COVER * resolution_ns)
            share = min(1.0, cover[inside].sum() / max(1, length(*running[device])))
        mean = float(values[inside].mean()) if len(inside) else None
        yield CounterMean(metric.name, device, metric.unit, mean, len(inside), share, resolution_ns)


def counter_means(recording: Recording, launches: pd.DataFrame) -> list[CounterMean]:
    means = list(_sampled_means(recording.series(), launches, recording.counter_devices))
    own = recording.command_counters[recording.command_counters["id"].isin(launches["id"])]
    units = dict(zip(recording.metrics["metric"], recording.metrics["unit"].fillna(""), strict=True))
    for name, rows in own.groupby("metric", observed=True):
        means.append(
            CounterMean(
                str(name),
                "",
                units.get(name, ""),
                rows["value"].mean(),
                len(rows),
                len(rows) / len(launches),
                None,
            )
        )
    return means


def _running(timed: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return union(plain(timed["start_ns"]), plain(timed["end_ns"]))

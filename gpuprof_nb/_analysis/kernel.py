"""What is known of the launches of one kernel."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.intervals import covered, length, union
from gpuprof_nb._model.records import MISSING, Sizes
from gpuprof_nb._model.tables import Recording, plain, rows_of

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


def counter_means(recording: Recording, launches: pd.DataFrame) -> list[CounterMean]:
    timed = launches.loc[launches["end_ns"].notna(), ["device", "start_ns", "end_ns"]]
    running = {str(device): _running(own) for device, own in timed.groupby("device", observed=True)}
    running["host"] = _running(timed)
    means = []
    for device, metric, resolution_ns, times, values in recording.series():
        if device in running:
            cover = covered(*running[device], times - resolution_ns, times)
            inside = cover >= _LEAST_COVER * resolution_ns
            mean = float(values[inside].mean()) if inside.any() else None
            share = min(1.0, cover[inside].sum() / max(1, length(*running[device])))
            readings = (int(inside.sum()), share, resolution_ns)
            means.append(CounterMean(metric.name, device, metric.unit, mean, *readings))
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

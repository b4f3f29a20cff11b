"""Totals by command, by device and over time."""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.intervals import length, union, without
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import plain, rows_of_series, table_of_rows


def summary(commands: pd.DataFrame) -> pd.DataFrame:
    durations = plain(commands["duration_ns"])
    all_ns = int(durations[durations != MISSING].sum())
    rows = []
    groups = commands.groupby(["name", "kind", "device"], observed=True, sort=False).indices
    for key, positions in groups.items():
        assert isinstance(key, tuple)
        timed = durations[positions]
        timed = timed[timed != MISSING]
        figures: tuple[float | None, ...] = (None,) * 7
        if len(timed):
            total = int(timed.sum())
            ranks = np.percentile(timed, (0, 50, 99, 100)).round().astype(np.int64)
            figures = (total, round(total / len(timed)), *ranks, total / all_ns if all_ns else None)
        rows.append((*key, len(positions), *figures))
    rows.sort(key=lambda row: (row[4] is None, -(row[4] or 0), row[:3]))
    return table_of_rows("summary", rows)


def utilization(commands: pd.DataFrame, is_whole: bool, pauses: list[list[int]]) -> pd.DataFrame:
    """Unless `is_whole`, a missing command may have filled any gap, as may one without times."""
    rows: list[tuple[object, ...]] = []
    for device, own in commands[["device", "kind", "enqueued_ns", "start_ns", "end_ns"]].groupby(
        "device", observed=True
    ):
        timed = own[own["end_ns"].notna()]
        if timed.empty:
            rows.append((device, None, None, None, None, None))
            continue
        starts, ends = plain(timed["start_ns"]), plain(timed["end_ns"])
        busy_starts, busy_ends = union(starts, ends)
        busy = int((busy_ends - busy_starts).sum())
        # No device is idle, or busy, while the recorder is off.
        idle = without((busy_ends[:-1], busy_starts[1:]), union(*np.array(pauses, np.int64).reshape(-1, 2).T))
        span = busy + length(*idle)
        may_fill = (plain(own["enqueued_ns"][own["end_ns"].isna()]) < busy_starts[-1]).any()
        by_kind = (
            int((ends - starts)[(timed["kind"] == kind).to_numpy()].sum()) for kind in ("kernel", "copy")
        )
        rows.append((device, span, busy, span - busy if is_whole and not may_fill else None, *by_kind))
    return table_of_rows("utilization", rows)


def timeseries(samples: pd.DataFrame, metrics: pd.DataFrame, step_ns: int | None) -> pd.DataFrame:
    """A column for each available row of `metrics`: its mean in each step, labelled by the step's end."""
    metrics = metrics[metrics["available"] & metrics["resolution_ns"].notna()]
    if metrics.empty:
        return pd.DataFrame(index=pd.Index([], dtype="int64", name="time_ns"))
    step = step_ns or int(metrics["resolution_ns"].max())
    steps = np.maximum(samples["time_ns"].to_numpy() - 1, 0) // step
    count = int(steps.max()) + 1
    shared = set(metrics["metric"][metrics["metric"].duplicated()])
    columns = {}
    series = list(zip(metrics["device"], metrics["metric"], strict=True))
    for (device, metric), rows in zip(series, rows_of_series(samples, series), strict=True):
        totals = np.bincount(steps[rows], samples["value"].to_numpy()[rows], count)
        counts = np.bincount(steps[rows], None, count)
        means = np.divide(totals, counts, out=np.full(count, np.nan), where=counts > 0)
        columns[f"{metric}@{device}" if metric in shared else metric] = means
    return pd.DataFrame(columns, index=pd.Index(np.arange(1, count + 1) * step, name="time_ns"))

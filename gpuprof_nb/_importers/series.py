"""The `samples` and `metrics` tables of an imported trace."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.activity import Work, activity, peak_levels
from gpuprof_nb._analysis.counters import samples_table, window_edges, work_by_device
from gpuprof_nb._analysis.intervals import holding
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._importers.trace import COPY, KERNEL, Trace
from gpuprof_nb._model.metrics import (
    BUSY,
    COPY_BANDWIDTH,
    FROM_COMMANDS,
    LAUNCHES,
    QUEUE_DEPTH,
    Metric,
    Series,
)
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Sampled, table_of_rows

MEMORY = Metric("device.memory", "B", "Memory that torch's allocator has handed out, peak")
_FEWEST_WINDOWS, _MOST_WINDOWS = 100, 2000

Levels = Mapping[str, tuple[np.ndarray, np.ndarray]]  # by device: times in order, and bytes


def round_interval(duration_ns: int, commands: int) -> int:
    """With many more windows than commands, each launch would be a spike and no rate could be read."""
    windows = min(max(commands, _FEWEST_WINDOWS), _MOST_WINDOWS)
    steps = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    return int(next(step for step in steps if step * windows >= duration_ns))


def _reasons(work: Work, cures: Mapping[str, str]) -> dict[Metric, str]:
    timed, enqueued = work.start_ns != MISSING, work.enqueued_ns != MISSING
    reasons = {}
    if not (timed & enqueued).any():
        reasons[QUEUE_DEPTH] = f"The file does not say when commands were enqueued. {cures['calls']}"
    if not (enqueued & (work.kind == KERNEL)).any():
        reasons[LAUNCHES] = f"The file has no kernel launches. {cures['calls']}"
    if not (work.kind == COPY).any():
        reasons[COPY_BANDWIDTH] = "The file has no copies on this device."
    elif not (timed & (work.kind == COPY) & (work.bytes != MISSING)).any():
        reasons[COPY_BANDWIDTH] = f"The file has no sizes of copies. {cures['bytes']}"
    if not timed.any():
        reasons |= dict.fromkeys((BUSY, QUEUE_DEPTH), "No command on this device has times.")
    return reasons


def _from_commands(
    commands: pd.DataFrame, edges: np.ndarray, interval_ns: int, cures: Mapping[str, str]
) -> Iterator[tuple[Series, Values | None]]:
    for device, work in work_by_device(commands):
        reasons, values = _reasons(work, cures), activity(work, edges)
        for metric in FROM_COMMANDS:
            if metric in reasons:
                yield Series(device, metric, None, reasons[metric]), None
            else:
                yield (
                    Series(device, metric, interval_ns),
                    Values(device, metric.name, edges[1:], values[metric.name]),
                )


def series_tables(
    commands: pd.DataFrame,
    memory: Levels,
    sampled: list[Sampled],
    counters: list[Series],
    duration_ns: int,
    trace: Trace,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    cures = trace.cures
    interval_ns = round_interval(duration_ns, len(commands))
    edges = window_edges(duration_ns, interval_ns)
    found = list(_from_commands(commands, edges, interval_ns, cures))
    if not found:
        reason = f"The file has no device commands. {cures['work']}"
        found = [(Series(None, metric, None, reason), None) for metric in FROM_COMMANDS]
    for device, (times, levels) in memory.items():
        known = edges[1:] >= times[0]
        peaks = Values(device, MEMORY.name, edges[1:][known], peak_levels(times, levels, edges)[known])
        found.append((Series(device, trace.metrics.get(MEMORY.name, MEMORY), interval_ns), peaks))
    if not memory:
        found.append(
            (Series(None, MEMORY, None, f"No device memory events were found. {cures['memory']}"), None)
        )
    order = [metric.name for metric in (*FROM_COMMANDS, MEMORY)]
    found.sort(key=lambda pair: order.index(pair[0].metric.name))
    for device, metric, resolution_ns, times, values in sampled:
        found.append((Series(device, metric, resolution_ns), Values(device, metric.name, times, values)))
    rows = [
        (device, *metric, resolution_ns, reason is None, reason)
        for device, metric, resolution_ns, reason in [*(series for series, _ in found), *counters]
    ]
    return samples_table([values for _, values in found if values]), table_of_rows("metrics", rows)


def without_unknown(samples: pd.DataFrame, pauses: list[list[int]], has_holes: bool) -> pd.DataFrame:
    """A window in which the recorder was off, or in which unseen work may have run, has no figure of zero."""
    if not pauses and not has_holes:
        return samples
    since, until = np.array(pauses, np.int64).reshape(-1, 2).T
    is_paused = holding(since, until, samples["time_ns"].to_numpy() - 1) >= 0
    is_zero = samples["metric"].isin([metric.name for metric in FROM_COMMANDS]) & (samples["value"] == 0)
    return samples[~(is_zero & (is_paused | has_holes))].reset_index(drop=True)

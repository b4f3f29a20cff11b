"""From command tables to the counters that follow from them, and from series to the `samples` table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.activity import NOT_YET, Work
from gpuprof_nb._analysis.grouping import as_compact
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._model.records import KINDS
from gpuprof_nb._model.tables import Compact, categories, table


def window_edges(duration_ns: int, interval_ns: int) -> np.ndarray:
    # A sliver of a last window would turn one launch into a huge rate, so it joins the one before.
    return np.append(np.arange(max(1, round(duration_ns / interval_ns))) * interval_ns, duration_ns)


def work_by_device(
    commands: pd.DataFrame | Compact, in_flight: np.ndarray | bool = False
) -> Iterator[tuple[str, Work]]:
    if isinstance(commands, pd.DataFrame):
        commands = as_compact("commands", commands, ["device", "kind"])
    kinds, devices = commands.sites["kind"].cat.set_categories(KINDS), commands.sites["device"]
    ends = np.where(in_flight, NOT_YET, commands["end_ns"]) if np.any(in_flight) else commands["end_ns"]
    kind = kinds.cat.codes.to_numpy()[commands.site]
    work = Work(kind, commands["enqueued_ns"], commands["start_ns"], ends, commands["bytes"])
    for device in devices.cat.categories:
        yield device, work if (devices == device).all() else work.take(commands.where(devices == device))


def samples_table(series: list[Values]) -> pd.DataFrame:
    times = np.concatenate([np.empty(0, np.int64), *(one.times for one in series)])
    values = np.concatenate([np.empty(0), *(one.values for one in series)])
    order = np.argsort(times, kind="stable")
    rows = np.repeat(np.arange(len(series)), np.array([len(one.times) for one in series], np.intp))[order]
    return table(
        "samples",
        {
            "time_ns": times[order],
            "device": categories([one.device for one in series], rows),
            "metric": categories([one.metric for one in series], rows),
            "value": values[order],
        },
    )

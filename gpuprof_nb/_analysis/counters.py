"""From command tables to the counters that follow from them, and from series to the `samples` table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.activity import NOT_YET, Work
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._model.records import KINDS
from gpuprof_nb._model.tables import categories, plain, table


def window_edges(duration_ns: int, interval_ns: int) -> np.ndarray:
    # A sliver of a last window would turn one launch into a huge rate, so it joins the one before.
    return np.append(np.arange(max(1, round(duration_ns / interval_ns))) * interval_ns, duration_ns)


def work_by_device(
    commands: pd.DataFrame, in_flight: np.ndarray | bool = False
) -> Iterator[tuple[str, Work]]:
    kinds = commands["kind"].cat.set_categories(KINDS).cat.codes.to_numpy()
    enqueued, start, end, size = (plain(commands[c]) for c in ("enqueued_ns", "start_ns", "end_ns", "bytes"))
    columns = (kinds, enqueued, start, np.where(in_flight, NOT_YET, end), size)
    for device in commands["device"].cat.categories:
        mine = (commands["device"] == device).to_numpy()
        yield device, Work(*(column[mine] for column in columns))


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

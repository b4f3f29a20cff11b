"""`gp.counter`, added up: the sum of every worker's latest value."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.counters import samples_table
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._analysis.reported import Reported
from gpuprof_nb._model.metrics import USER, Metric
from gpuprof_nb._model.tables import Recording, stacked, table_of_rows
from gpuprof_nb._store.batch import Columns


class CounterSums:
    """A sum has one value for each interval in which any worker gave one."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._latest: dict[int, dict[int, float]] = {}  # by counter, then by worker

    def advance(self, new: Columns, counters: list[Metric]) -> Iterator[Reported]:
        """Of the counters that several workers have given so far."""
        in_time = np.argsort(new["time_ns"], kind="stable")
        for code, rows in _groups(new["series"], in_time):
            latest, name = self._latest.setdefault(code, {}), counters[code].name
            times = new["time_ns"][rows]
            times = times[np.append(np.diff(times // self._interval_ns) > 0, True)]
            given = dict(_groups(new["worker"], rows))
            sums = np.full(len(times), sum(latest[worker] for worker in latest.keys() - given.keys()), float)
            for worker, own in given.items():
                held = np.append(latest.get(worker, 0), new["value"][own])
                with np.errstate(all="ignore"):  # a loss may well be infinite
                    sums += held[np.searchsorted(new["time_ns"][own], times, "right")]
                latest[worker] = float(held[-1])
            metric = Metric(f"{name}.sum", counters[code].unit, f"Each worker's latest {name}, added up")
            if len(latest) > 1 and all(other.name != metric.name for other in counters):
                yield Reported((1, code, 1), USER, metric, times, sums)


def _groups(keys: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The rows of each key, in the order that they had."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    distinct, firsts = np.unique(keys[rows], return_index=True)
    return zip(distinct.tolist(), np.split(rows, firsts)[1:], strict=True)


def with_counter_sums(recording: Recording) -> Recording:
    """Its tables have their `worker` columns."""
    samples, metrics, interval_ns = recording.samples, recording.metrics, recording.stats["interval_ns"]
    given, described = (rows[rows["device"].isin([USER])] for rows in (samples, metrics))
    counters = [Metric(*row) for row in described[["metric", "unit", "description"]].to_numpy()]
    rows = {
        "time_ns": given["time_ns"].to_numpy(),
        "value": given["value"].to_numpy(),
        "series": given["metric"].cat.set_categories([one.name for one in counters]).cat.codes.to_numpy(),
        "worker": given["worker"].cat.codes.to_numpy(),
    }
    sums = list(CounterSums(interval_ns).advance(rows, counters))
    if not sums:
        return recording

    def joined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
        return stacked([old, new.assign(worker=old["worker"].iloc[:0].reindex(new.index))])

    values = samples_table([Values(USER, one.metric.name, one.times, one.values) for one in sums])
    return recording.with_tables(
        samples=joined(samples, values).sort_values("time_ns", kind="stable", ignore_index=True),
        metrics=joined(
            metrics, table_of_rows("metrics", [(USER, *one.metric, interval_ns, True, None) for one in sums])
        ),
    )

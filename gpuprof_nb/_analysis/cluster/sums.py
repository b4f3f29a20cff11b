"""Counters and levels, added up over the workers. The live view uses these, so they need no pandas."""

from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.reported import Reported
from gpuprof_nb._model.metrics import USER, Metric
from gpuprof_nb._store.batch import Columns, take


def summed_levels(changes: Columns, totals: dict[int, float]) -> Columns:
    """In order of time, each series' sum over the workers. `totals` holds the sums so far."""
    rows = take(changes, np.argsort(changes["time_ns"], kind="stable"))
    for code in np.unique(rows["series"]).tolist():
        own = rows["series"] == code
        rows["value"][own] = levels = totals.get(code, 0) + np.cumsum(rows["value"][own])
        totals[code] = float(levels[-1])
    return rows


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

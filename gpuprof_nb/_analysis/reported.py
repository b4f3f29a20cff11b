"""The series that follow from what the user's code reported: its points' rates, and its counters."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.progress_series import KINDS, ProgressSeries
from gpuprof_nb._model.metrics import PROGRESS, USER, Metric
from gpuprof_nb._store.batch import Columns


class Reported(NamedTuple):
    place: tuple[int, int, int]  # in the order of the plots
    device: str
    metric: Metric
    times: np.ndarray
    values: np.ndarray


def reported_series(
    progress: ProgressSeries, new: dict[str, Columns], counters: list[Metric], until_ns: int
) -> list[Reported]:
    """From the rows that `progress` has not seen yet."""
    series = [
        Reported((0, point, list(KINDS).index(kind)), PROGRESS, metric, times, values)
        for point, kind, metric, times, values in progress.advance(new, until_ns)
    ]
    order = np.argsort(new["counters"]["time_ns"], kind="stable")
    times, codes, values = (new["counters"][field][order] for field in ("time_ns", "series", "value"))
    for code in np.unique(codes).tolist():
        series.append(
            Reported((1, code, 0), USER, counters[code], times[codes == code], values[codes == code])
        )
    return series

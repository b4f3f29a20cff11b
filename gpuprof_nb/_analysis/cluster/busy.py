"""How much of the time each worker was at work. The live view imports this, and must not wait for pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import covered, union
from gpuprof_nb._model.missing import has_holes, missing_from

if TYPE_CHECKING:
    import pandas as pd

    from gpuprof_nb._model.tables import Recording


class BusyIntervals(NamedTuple):
    """Spans of time, each of one worker."""

    worker: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def none(cls) -> BusyIntervals:
        return cls(*np.empty((len(cls._fields), 0), np.int64))

    @classmethod
    def of(cls, rows: pd.DataFrame) -> BusyIntervals:
        """Of the rows that have ended."""
        rows = rows.loc[rows["end_ns"].notna() & rows["worker"].notna(), ["worker", "start_ns", "end_ns"]]
        columns = rows["worker"].cat.codes, rows["start_ns"], rows["end_ns"]
        return cls(*(column.to_numpy(np.int64) for column in columns))

    def take(self, rows: np.ndarray) -> BusyIntervals:
        return BusyIntervals(*(column[rows] for column in self))

    def joined(self, other: BusyIntervals) -> BusyIntervals:
        return BusyIntervals(*map(np.concatenate, zip(self, other, strict=True)))

    def totals(self, count: int) -> np.ndarray:
        return np.bincount(self.worker, self.end - self.start, count).round().astype(np.int64)


class Busy:
    """Each worker's union of spans. They are laid end to end on one axis, so one search serves all."""

    def __init__(self, intervals: BusyIntervals) -> None:
        self._width = int(intervals.end.max(initial=0)) + 1
        offsets = intervals.worker * self._width
        self._union = union(offsets + np.maximum(intervals.start, 0), offsets + np.maximum(intervals.end, 0))

    def between(self, edges: np.ndarray) -> np.ndarray:
        """With a row of `edges` for each worker: the nanoseconds between each one and the next."""
        edges = np.clip(edges, 0, self._width - 1) + self._width * np.arange(len(edges))[:, None]
        return covered(*self._union, edges[:, :-1], edges[:, 1:])

    def totals(self, count: int) -> np.ndarray:
        return self.between(np.tile([0, self._width], (count, 1)))[:, 0]


def task_rows(recording: Recording) -> pd.DataFrame:
    regions = recording.regions
    return regions[regions["id"].isin(recording.tasks["id"])]


def by_worker(recording: Recording) -> pd.DataFrame:
    import pandas as pd

    from gpuprof_nb._analysis.cluster.labelling import positions
    from gpuprof_nb._model.columns import SCHEMAS
    from gpuprof_nb._model.tables import table

    workers, count = recording.workers, len(recording.workers)
    if not count:
        return table("by_worker", {column: [] for column in SCHEMAS["by_worker"]})
    tasks, commands = task_rows(recording), recording.commands
    launched, timed = np.bincount(positions(commands), None, count), BusyIntervals.of(commands)
    may_have_worked = (launched > 0) | has_holes(missing_from(recording))
    untimed = may_have_worked & (np.bincount(timed.worker, None, count) == 0)
    columns = {
        "tasks": np.bincount(positions(tasks), None, count),
        "task_ns": BusyIntervals.of(tasks).totals(count),
        "commands": launched,
        "busy_ns": pd.arrays.IntegerArray(Busy(timed).totals(count), untimed),
        "wait_ns": BusyIntervals.of(recording.waits).totals(count),
    }
    return table("by_worker", {**{str(name): column for name, column in workers.items()}, **columns})

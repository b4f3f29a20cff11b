"""`--repeat`: a cell's runs, and their times."""

import numpy as np

from gpuprof_nb._analysis import rounds
from gpuprof_nb._api.benchmark.waiting import Devices
from gpuprof_nb._capture.points.calls import region
from gpuprof_nb._model.spans import REPEAT_REGION
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count
from gpuprof_nb._views.static.benchmarked import Point, benchmark_table, show


class Repeating:
    """A `with` block for each run. There are exactly as many as were asked for, since a cell has effects."""

    def __init__(self, count: int) -> None:
        self._count, self._done = count, 0
        self._devices, self._region = Devices(), region(REPEAT_REGION)
        self.value: object = None  # of the last expression

    def is_due(self) -> bool:
        return self._done < self._count

    def __enter__(self) -> None:
        self.value = None  # or two runs' values would be alive at once
        self._devices.__enter__()
        self._region.__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if kind is None:
                if not self._done:
                    self._devices.look()
                self._devices.wait()
                self._done += 1
        finally:
            self._region.__exit__(kind, error, traceback)
            self._devices.__exit__()

    def show(self, recording: Recording) -> None:
        runs = recording.regions[recording.regions["name"] == REPEAT_REGION].head(self._done)
        if runs.empty:
            return
        spans = np.column_stack([plain(runs["start_ns"]), plain(runs["end_ns"])])
        times = np.maximum(1, spans[:, 1] - spans[:, 0])
        measured = rounds.Measured(["each run"], [times], [spans], [0], [None], recording, recording, [])
        notes = [f"It ended after {self._done:,} of {format_count(self._count, 'run')}."] * (
            self._done < self._count
        )
        if warm_up := len(times) - rounds.settled([times]).size:
            notes.append(
                f"The figures leave out {format_count(warm_up, 'slower run')} at the start, as warm-up."
            )
        show(benchmark_table([Point({}, rounds.rows(measured), list(rounds.notes(measured)))], notes))

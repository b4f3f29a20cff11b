"""Which of a finished profile's workers have lanes, and which lane each row goes in."""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.cluster.labelling import positions
from gpuprof_nb._analysis.collectives.members import are_collectives
from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._model.metrics import PROGRESS, USER
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.workers import host_label
from gpuprof_nb._views.heat import RecordedHeat
from gpuprof_nb._views.scene import COLLECTIVES
from gpuprof_nb._views.worker_lanes import HIDDEN, WorkerLanes, are_many


def with_lane_queues(commands: pd.DataFrame) -> pd.DataFrame:
    return commands.assign(queue=commands["queue"].mask(are_collectives(commands), COLLECTIVES))


class Groups:
    def __init__(self, recording: Recording) -> None:
        self._names: list[str] = recording.workers["worker"].tolist()
        self._lanes = WorkerLanes()
        self.heat = RecordedHeat(recording) if are_many(self._names) else None
        self._shown = list(range(len(self._names))) if self.heat is None else self.heat.telling()
        commands, workers = recording.commands, positions(recording.commands)
        own = with_lane_queues(commands)
        codes, firsts = codes_of(commands["worker"], own["queue"])
        queues = zip(workers[firsts].tolist(), rows_of(own[["queue"]].iloc[firsts]), strict=True)
        lanes = np.array([self._lanes.of_queue(worker, queue) for worker, (queue,) in queues], np.int64)
        self.of_commands = np.where(np.isin(workers, self._shown), lanes[codes], HIDDEN)
        self.devices: set[str] | None = None
        if self.heat is not None:
            used = commands["device"][self.of_commands != HIDDEN].dropna().unique()
            self.devices = {label for own in used for label in (own, *recording.counter_devices.get(own, ()))}
            self.devices |= {PROGRESS, USER, *(host_label(self._names[one]) for one in self._shown)}

    def of_host(self, rows: pd.DataFrame, lanes: np.ndarray) -> np.ndarray:
        workers = positions(rows)
        return np.where(np.isin(workers, self._shown), self._lanes.of_host(workers, lanes), HIDDEN)

    def of_collectives(self, rows: pd.DataFrame) -> np.ndarray:
        workers = positions(rows)
        lanes = np.array([self._lanes.of_queue(worker, COLLECTIVES) for worker in workers.tolist()], np.int64)
        return np.where(np.isin(workers, self._shown), lanes, HIDDEN)

    def labels(self, lanes: np.ndarray) -> tuple[list[tuple[int, str]], dict[int, str]]:
        return self._lanes.labels(pd.unique(lanes).tolist(), self._shown, self._names)

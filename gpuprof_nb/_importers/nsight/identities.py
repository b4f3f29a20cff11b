"""The strings, processes, threads and GPUs that an Nsight Systems export gives by number."""

from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._importers.database import Database, text
from gpuprof_nb._importers.trace import Later, Trace
from gpuprof_nb._model.occupancy import gpu_of
from gpuprof_nb._model.records import MISSING

# A global id holds the machine and the process, and then 24 bits for the thread.
_BITS = 24
PROCESS = f">> {_BITS}"
_GPUS = "TARGET_INFO_GPU"


class Identities:
    """Each process numbers its GPUs as CUDA_VISIBLE_DEVICES says. Nsight has its own ids for them."""

    def __init__(self, database: Database, trace: Trace) -> None:
        self._database, self._trace = database, trace
        self._processes: list[int] = []
        self._numbers: dict[int, int] = {}
        self._used: set[tuple[int, int]] = set()  # CUDA's number, and Nsight's id
        rows = database.rows("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId")
        self._of_process = {(pid, number): gpu for pid, number, gpu in rows if gpu != MISSING}
        columns = (database.either(_GPUS, column) for column in ("id", "cuDevice"))
        self._gpus = database.rows(_GPUS, *columns, text(database.either(_GPUS, "name")))
        columns = (database.either(_GPUS, one) for one in ("id", "computeMajor", "computeMinor", "smCount"))
        self._described = {gpu: gpu_of(*facts) for gpu, *facts in database.rows(_GPUS, *columns)}

    def strings(self, ids: np.ndarray) -> dict[int, str]:
        """Only those asked for: others hold command lines and the like."""
        wanted, found = np.sort(pd.unique(ids)).tolist(), dict[int, str | None]()
        for first in range(0, len(wanted), 1 << 15):
            listed = ",".join(map(str, wanted[first : first + (1 << 15)]))
            found |= dict(self._database.rows("StringIds", "id", text("value"), where=f"id IN ({listed})"))
        return {key: value for key, value in found.items() if value is not None}

    def processes(self, processes: np.ndarray) -> np.ndarray:
        """Numbers from 0, in the order in which they are first asked for."""
        rows, distinct = pd.factorize(processes, sort=True)
        for process in distinct.tolist():
            if process not in self._numbers:
                # A row that names no process is of the first one.
                self._numbers[process] = len(self._processes) if process != MISSING else 0
                self._processes += [process] * (process != MISSING)
        return np.asarray(np.array([self._numbers[one] for one in distinct.tolist()], np.int64)[rows])

    def threads(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The process and the thread."""
        processes, threads = (np.where(ids == MISSING, MISSING, part) for part in np.divmod(ids, 2**_BITS))
        return self.processes(processes), threads

    def device(self, process: int, number: int) -> Later:
        """The label of the GPU that has this number in CUDA."""
        pid = self._processes[process] % 2**_BITS if self._processes else MISSING
        numbered = [gpu for gpu, in_cuda, _ in self._gpus if in_cuda == number]
        gpu = self._of_process.get((pid, number), numbered[0] if len(numbered) == 1 else number)
        self._used.add((number, gpu))
        return Later(self.label, (gpu,))

    def label(self, gpu: int) -> str:
        """By Nsight's id, once all that ran on GPUs has been read."""
        label = self._labels.get(gpu, f"gpu:{gpu}")
        if name := next((name for own, _, name in self._gpus if own == gpu), None):
            self._trace.device_names[label] = name
        if gpu in self._described:
            self._trace.gpus[label] = self._described[gpu]
        return label

    @cached_property
    def _labels(self) -> dict[int, str]:
        if len(self._used) == len(dict(self._used)) == len({gpu for _, gpu in self._used}):
            return {gpu: f"cuda:{number}" for number, gpu in self._used}
        self._trace.notes.append(
            "The processes numbered their GPUs differently, so each `cuda:N` has Nsight's own number."
        )
        return {gpu: f"cuda:{gpu}" for _, gpu in self._used}

"""A session of the notebook and a Dask cluster's workers, from one start to the next stop."""

import os
from dataclasses import replace
from typing import Any

import psutil

from gpuprof_nb._backends.machine import machine
from gpuprof_nb._model.run import Run
from gpuprof_nb._processes.dask.receiver import Receiver
from gpuprof_nb._session.joined import JoinedRunning
from gpuprof_nb._store.store import Snapshot

# How long the start waits for one more worker. The first time, each imports this package.
START_PATIENCE_S = 20.0


class ClusterRunning(JoinedRunning):
    _has_cluster = True

    def __init__(self, client: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._settings["notebook"] = {
            "machine": machine(),
            "pid": self.pid,
            "created": psutil.Process().create_time(),
        }
        self._receiver = Receiver(client, self._name, self._settings, self._aggregator)

    def _open_cluster(self) -> None:
        self._settings["children"] = self._inbox and str(self._inbox.folder)
        self._settings["notebooks_gpus"] = list(self.visible_gpus().values())
        self._receiver.open(START_PATIENCE_S)

    def drain(self, timeout_s: float) -> None:
        self._aggregator.stop(self.stop_clock())
        self._receiver.stop()
        super().drain(timeout_s)

    def release(self) -> None:
        try:
            super().release()
        finally:
            if self.pid == os.getpid():
                self._receiver.close(self._patience_s)

    def _run(self, snapshot: Snapshot) -> Run:
        run, aggregator = super()._run(snapshot), self._aggregator
        costs = {
            "batches": aggregator.batches,
            "bytes": aggregator.batch_bytes,
            "cpu_ns": self._receiver.cpu_ns or None,
        }
        return replace(run, stats=run.stats | {"cluster": costs})

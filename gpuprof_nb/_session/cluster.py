"""A session of the notebook and a cluster's workers, from one start to the next stop."""

import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import psutil

from gpuprof_nb._backends.machine import machine
from gpuprof_nb._backends.protocols import Backend
from gpuprof_nb._capture import sources
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._processes.aggregator import Aggregator
from gpuprof_nb._processes.batches import Batcher, TaskKeys
from gpuprof_nb._processes.dask.receiver import Receiver
from gpuprof_nb._processes.sources import ModuleTexts
from gpuprof_nb._session.running import Running
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._store.table import BLOCK_ROWS

# How long the start waits for one more worker. The first time, each imports this package.
START_PATIENCE_S = 20.0
_STOP_PATIENCE = 2  # times the wait for commands in flight


class ClusterRunning(Running):
    """The notebook's own rows join the cluster's store as a worker's do."""

    def __init__(
        self,
        interval_ns: int,
        metrics: list[Metric],
        backends: list[Backend],
        client: Any,
        asked: dict[str, Any],
    ) -> None:
        """`asked` has the `metrics` and `backends` as the user named them, and the stop's `drain_s`."""
        super().__init__(interval_ns, metrics, backends)
        name = f"gpuprof-{uuid.uuid4().hex[:12]}"
        notebook = {"machine": machine(), "pid": self.pid, "created": psutil.Process().create_time()}
        settings = asked | {"version": FORMAT_VERSION, "interval_ns": interval_ns, "notebook": notebook}
        self._aggregator = Aggregator()
        self._receiver = Receiver(client, name, settings, self._aggregator)
        self._batcher = Batcher(TaskKeys(name))
        self._texts = ModuleTexts()
        self._batching = threading.Lock()
        self._patience_s = 0.0

    def start(self, set_up: Callable[[], object] = lambda: None) -> None:
        self._receiver.open(START_PATIENCE_S)
        super().start(set_up)
        self._aggregator.begin(self.store.origin_ns)

    def drain(self, timeout_s: float) -> None:
        self._patience_s = _STOP_PATIENCE * timeout_s
        self._aggregator.stop(self.stop_clock())
        self._receiver.stop()
        super().drain(timeout_s)

    def release(self) -> None:
        try:
            super().release()
        finally:
            if self.pid == os.getpid():
                self._receiver.close(self._patience_s)

    def recording(self) -> Recording:
        recording = replace(super().recording(), process=None)  # its labels are the cluster's
        if self._pipeline is None:
            sources.forget_reports()
        return recording

    def _snapshot(self) -> Snapshot:
        if self.pid != os.getpid():
            self._batching = threading.Lock()
            self._aggregator.unlock_after_fork()
        with self._batching:
            own = super()._snapshot()
            sources.report(0, self._texts.news(own.sites, is_final=self._pipeline is None))
            for batch in self._batcher.batches(own, super()._run(own), self._empty_reasons, BLOCK_ROWS):
                self._aggregator.take_own(batch)
        return self._aggregator.snapshot()

    def _run(self, snapshot: Snapshot) -> Run:
        run, aggregator = self._aggregator.run(super()._run(snapshot)), self._aggregator
        costs = {
            "batches": aggregator.batches,
            "bytes": aggregator.batch_bytes,
            "cpu_ns": self._receiver.cpu_ns or None,
        }
        return replace(run, stats=run.stats | {"cluster": costs})

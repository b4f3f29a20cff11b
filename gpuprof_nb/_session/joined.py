"""A session of this process and of others that report to it, such as its children."""

import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuprof_nb._backends.protocols import Backend, cause
from gpuprof_nb._capture import sources
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._model.run import Run
from gpuprof_nb._processes.aggregator import Aggregator
from gpuprof_nb._processes.batches import Batcher, TaskKeys
from gpuprof_nb._processes.children.folder import Inbox
from gpuprof_nb._processes.children.receiver import Receiver
from gpuprof_nb._processes.children.unrecorded import Unrecorded
from gpuprof_nb._processes.sources import ModuleTexts

# A fork begins to record with what it has inherited, so that it need import nothing.
from gpuprof_nb._session.children import agent, environment  # noqa: F401
from gpuprof_nb._session.running import Running
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._store.table import BLOCK_ROWS

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording

_STOP_PATIENCE = 2  # times the wait for commands in flight


class JoinedRunning(Running):
    """A profile of one process, until another has work to report. Then its own rows join the merge too."""

    _has_cluster = False
    _watches_earlier_children = True

    def __init__(
        self,
        interval_ns: int,
        metrics: list[Metric],
        backends: list[Backend],
        asked: dict[str, Any],
        children: bool,
    ) -> None:
        """`asked` has the `metrics` and `backends` as the user named them, and the stop's `drain_s`."""
        super().__init__(interval_ns, metrics, backends)
        self._name = f"gpuprof-{uuid.uuid4().hex[:12]}"
        self._settings = asked | {"version": FORMAT_VERSION, "interval_ns": interval_ns}
        self._aggregator = Aggregator()
        self._batcher = Batcher(TaskKeys(self._name))
        self._texts = ModuleTexts()
        self._batching = threading.Lock()
        self._patience_s = 0.0
        self._follows_children = children
        self._inbox: Inbox | None = None
        self._children: Receiver | None = None

    def start(self, set_up: Callable[[], object] = lambda: None) -> None:
        failure = None
        try:
            if self._follows_children:
                self._inbox = Inbox(self._settings | {"metrics": [metric.name for metric in self.metrics]})
        except OSError as error:
            failure = f"Child processes are not recorded, since no folder could be made ({cause(error)})."
        self._open_cluster()

        def follow_children() -> None:
            set_up()
            if failure is not None:
                self.store.note(failure)
            if self._inbox is not None:
                # A cluster's own workers, nannies and scheduler cannot be told from other children.
                watch = Unrecorded(
                    self._inbox.state_of, not self._has_cluster, self._watches_earlier_children
                )
                self._children = Receiver(self._inbox, self._aggregator, self.store, watch)
                self._children.start()
                environment.announce(self._inbox.folder)

        super().start(follow_children)
        self._aggregator.begin(self.store.origin_ns)

    def _open_cluster(self) -> None:
        pass

    def drain(self, timeout_s: float) -> None:
        self._patience_s = _STOP_PATIENCE * timeout_s
        self._aggregator.stop(self.stop_clock())
        if self._inbox is not None and self._children is not None:
            environment.withdraw(self._inbox.folder)
            self._children.stop()
        super().drain(timeout_s)

    def release(self) -> None:
        try:
            super().release()
        finally:
            if self._inbox is not None and self.pid == os.getpid():
                environment.withdraw(self._inbox.folder)
                try:
                    if self._children is not None:
                        self._children.close(self._patience_s)
                finally:
                    self._inbox.remove()

    def _is_joined(self) -> bool:
        return self._has_cluster or self._aggregator.has_workers

    def recording(self) -> "Recording":
        recording = super().recording()
        if not self._is_joined():
            return recording
        if self._pipeline is None:
            sources.forget_reports()
        return replace(recording, process=None)  # its labels are those of the merge

    def _snapshot(self) -> Snapshot:
        snapshot = self._joined_snapshot() if self._is_joined() else super()._snapshot()
        if self._children is None:
            return snapshot
        notes, missing = self._children.notes(), self._children.missing()
        return replace(snapshot, notes=snapshot.notes + notes, missing=snapshot.missing + missing)

    def _joined_snapshot(self) -> Snapshot:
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
        own = super()._run(snapshot)
        return self._aggregator.run(own) if isinstance(snapshot, ClusterSnapshot) else own

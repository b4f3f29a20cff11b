"""A child's recording for one profile, and the messages that it makes of it."""

import sys
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from gpuprof_nb._backends import host
from gpuprof_nb._backends.machine import rank
from gpuprof_nb._backends.protocols import UnavailableError, cause
from gpuprof_nb._capture import callsite
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS
from gpuprof_nb._model.migrations import FORMAT_VERSION
from gpuprof_nb._processes.batches import Batcher, TaskKeys
from gpuprof_nb._processes.children.folder import Outbox
from gpuprof_nb._processes.children.loaders import LoaderBatcher
from gpuprof_nb._processes.sources import ModuleTexts
from gpuprof_nb._session.children import roles
from gpuprof_nb._session.registry import select_backends
from gpuprof_nb._session.running import Running
from gpuprof_nb._store.store import Snapshot

_MOST_ROWS = 65_536
_TICKS_A_MESSAGE = 2


class Report:
    """It sends no rows until the process has done device or framework work, and then all that it has."""

    def __init__(self, folder: Path) -> None:
        self.is_wanted = True
        self._outbox = Outbox(folder)
        settings = self._outbox.settings()
        if settings["version"] != FORMAT_VERSION:
            raise UnavailableError("its gpuprof_nb is of another release")
        self._drain_s: float = settings["drain_s"]
        self._batcher = Batcher(TaskKeys(str(folder)))
        self._texts = ModuleTexts(lambda file: callsite.is_users_file(file) and Path(file).is_file())
        self._is_worker, self._name, self._ticks = False, "", 0
        chosen = [] if roles.is_loader() else select_backends(settings["backends"])
        backends = [replace(one, sources=None) for one in chosen if one is not host.BACKEND]
        metrics = [one for one in (*FROM_COMMANDS, BUFFER_BYTES) if one.name in settings["metrics"]]
        if "pyopencl" in sys.modules:  # now, since an import on our thread could hang a fork
            import_module("gpuprof_nb._backends.opencl.identity")
        self._running = Running(settings["interval_ns"], metrics, backends)
        try:
            callsite.pickled_for.add(self)
            self._running.start()
            self._loader = LoaderBatcher(self._running.store.origin_ns)
            self._outbox.send({"is_loader": True} if roles.is_loader() else {"rank": rank().get("rank")})
        except BaseException:
            self._release()
            raise

    def advance(self) -> bool:
        """Call it ten times a second. False once it has finished."""
        self._ticks += 1
        try:
            if self._outbox.is_closed() or not self.is_wanted:
                self.finish(self._drain_s)
                return False
            # While the profile is behind, rows wait in the store, which is bounded and packs them.
            if self._ticks % _TICKS_A_MESSAGE == 0 and self._outbox.is_empty():
                self._send_news(is_last=False)
        except Exception as error:
            self._fail(error)
            return False
        return True

    def finish(self, drain_s: float) -> None:
        try:
            self._running.drain(drain_s)
            self._running.release()
            self._send_news(is_last=True)
            self._release()
        except Exception as error:
            self._fail(error)

    def _release(self) -> None:
        self._running.release()
        callsite.pickled_for.discard(self)

    def _fail(self, error: Exception) -> None:
        with suppress(Exception):
            self._outbox.send({"problem": cause(error)})
        with suppress(Exception):
            self._release()

    def _has_worked(self, snapshot: Snapshot) -> bool:
        has_spans = snapshot.tables["spans"].size and not roles.is_loader()
        return self.is_wanted and bool(snapshot.tables["commands"].size or has_spans)

    def _send_news(self, is_last: bool) -> None:
        snapshot, run, empty_reasons = self._running.news()
        facts: dict[str, Any] = {}
        if not self._is_worker and self._has_worked(snapshot):
            self._is_worker, facts["origin_ns"] = True, self._running.store.origin_ns
        if self._is_worker:
            if not self._name.startswith("rank"):  # it may get its rank only later
                self._name = roles.name() or ""
            facts |= {"name": self._name, "texts": self._texts.news(snapshot.frames, is_last)}
            for batch in self._batcher.batches(snapshot, run, empty_reasons, _MOST_ROWS):
                self._outbox.send(facts, batch)
                facts = {}
        elif roles.is_loader():
            self._outbox.send({"is_loader": True}, self._loader.batch(snapshot))
        if is_last:
            # Work that no tracer could see must not pass for none.
            unseen = snapshot.notes if snapshot.missing and self.is_wanted and not self._is_worker else []
            self._outbox.send({"is_last": True, "unseen": unseen})

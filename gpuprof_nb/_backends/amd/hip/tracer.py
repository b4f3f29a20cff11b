"""The HIP tracer's lifecycle: it attaches when hip-python is imported, before or during the session."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.amd.hip.hooks import Hooks
from gpuprof_nb._backends.amd.hip.runtime import PACKAGES
from gpuprof_nb._backends.protocols import Tracer, explain
from gpuprof_nb._capture.patching import OnImport
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Batch, Catalog, Record


class HipTracer(Tracer):
    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        self._ring = ring
        self._catalog = catalog
        names = [f"{package}.{module}" for package in PACKAGES for module in ("hip", "hiprtc")]
        self._imports = [OnImport(name, partial(self._attach, name)) for name in names]
        self._unpatched: list[ModuleType] = []
        self._hooks: Hooks | None = None
        self._failure: str | None = None

    @property
    def traces(self) -> str | None:
        """Not `hip`: it does not see the calls of PyTorch, which needs the torch back end still."""
        return None if self._hooks is None or self._hooks.shared.failure else "hip-python"

    def start(self) -> None:
        for watch in self._imports:
            watch.start()

    def stop(self) -> None:
        self._stop_watching()
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            hooks.remove()

    def abandon(self) -> None:
        self._stop_watching()
        if self._hooks is not None:
            self._hooks.unpatch()

    def hand_over(self) -> None:
        if (hooks := self._hooks) is not None:
            hooks.hand_over()

    def stats(self) -> dict[str, Any]:
        return {} if self._hooks is None else self._hooks.stats()

    def poll(self, closing: bool) -> Batch:
        batch = Batch() if (hooks := self._hooks) is None else hooks.poll()
        if self._failure:
            batch.unseen.append(self._failure)
        return batch

    def empty_reason(self) -> str:
        failure = self._failure or (self._hooks and self._hooks.shared.failure)
        return failure or "No HIP command was seen; only calls made through hip-python or PyTorch are traced."

    def _stop_watching(self) -> None:
        for watch in self._imports:
            watch.cancel()

    def _attach(self, name: str) -> None:
        # This may run inside the user's own import statement, which must not fail on our account.
        try:
            if name.endswith(".hip") and self._hooks is None:
                self._hooks = Hooks(self._ring, self._catalog, sys.modules[name])
            self._unpatched.append(sys.modules[name])
            while self._hooks is not None and self._unpatched:
                self._hooks.install(self._unpatched.pop())
        except Exception as error:
            self._failure = f"hip-python could not be traced: {explain(error)}"
            self.stop()

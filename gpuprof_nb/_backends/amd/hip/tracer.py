"""The HIP tracer, which wraps hip-python's functions."""

import sys
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.amd.hip.hooks import Hooks
from gpuprof_nb._backends.amd.hip.runtime import PACKAGES
from gpuprof_nb._backends.attaching import AttachingTracer
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Batch, Catalog, Record


class HipTracer(AttachingTracer):
    cannot_attach = "hip-python could not be traced"

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        super().__init__(
            ring, catalog, [f"{package}.{name}" for package in PACKAGES for name in ("hip", "hiprtc")]
        )
        self._unpatched: list[ModuleType] = []
        self._hooks: Hooks | None = None

    @property
    def traces(self) -> str | None:
        """Not `hip`: it does not see the calls of PyTorch, which needs the torch back end still."""
        return None if self._hooks is None or self._hooks.shared.failure else "hip-python"

    def attach(self, module: str) -> None:
        if module.endswith(".hip") and self._hooks is None:
            self._hooks = Hooks(self.ring, self.catalog, sys.modules[module])
        self._unpatched.append(sys.modules[module])
        while self._hooks is not None and self._unpatched:
            self._hooks.install(self._unpatched.pop())

    def unpatch(self) -> None:
        if self._hooks is not None:
            self._hooks.unpatch()

    def detach(self) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            hooks.remove()

    def hand_over(self) -> None:
        if (hooks := self._hooks) is not None:
            hooks.hand_over()

    def stats(self) -> dict[str, Any]:
        return {} if self._hooks is None else self._hooks.stats()

    def poll(self, closing: bool) -> Batch:
        batch = Batch() if (hooks := self._hooks) is None else hooks.poll()
        if self.failure:
            batch.unseen.append(self.failure)
        return batch

    def empty_reason(self) -> str:
        failure = self.failure or (self._hooks and self._hooks.shared.failure)
        return failure or "No HIP command was seen; only calls made through hip-python or PyTorch are traced."

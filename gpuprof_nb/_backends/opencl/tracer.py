"""The OpenCL tracer's lifecycle: it attaches when pyopencl is imported, before or during the session."""

from typing import TYPE_CHECKING, Any

from gpuprof_nb._backends.opencl import runtime
from gpuprof_nb._backends.protocols import Tracer
from gpuprof_nb._capture.patching import OnImport
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Batch, Catalog, Record

if TYPE_CHECKING:
    from gpuprof_nb._backends.opencl.hooks import Hooks


class OpenCLTracer(Tracer):
    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        self._ring = ring
        self._catalog = catalog
        self._import = OnImport("pyopencl", self._attach)
        self._hooks: Hooks | None = None
        self._failure: str | None = None

    @property
    def traces(self) -> str | None:
        return None if self._hooks is None else "opencl"

    def start(self) -> None:
        self._import.start()

    def stop(self) -> None:
        self._import.cancel()
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            hooks.remove()

    def abandon(self) -> None:
        self._import.cancel()
        if self._hooks is not None:
            self._hooks.unpatch()

    def hand_over(self) -> None:
        if (hooks := self._hooks) is not None:
            hooks.outbox.hand_over()

    def poll(self, closing: bool) -> Batch:
        if (hooks := self._hooks) is not None:
            return hooks.poll(closing)
        batch = Batch()
        if self._failure:
            batch.notes.append(self._failure)
        return batch

    def stats(self) -> dict[str, Any]:
        return {} if self._hooks is None else self._hooks.stats

    def empty_reason(self) -> str:
        if self._failure:
            return self._failure
        if runtime.seems_absent():
            return f"This machine has no OpenCL runtime. {runtime.cure()}"
        return "No OpenCL command was seen; only calls made through pyopencl in this process are traced."

    def _attach(self) -> None:
        # This may run inside the user's own import statement, which must not fail on our account.
        try:
            from gpuprof_nb._backends.opencl.hooks import Hooks

            self._hooks = Hooks(self._ring, self._catalog)
            self._hooks.install()
        except Exception as error:
            self._failure = f"pyopencl could not be traced ({type(error).__name__}: {error})."
            self.stop()

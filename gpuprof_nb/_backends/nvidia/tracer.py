"""The CUDA tracer's lifecycle: it attaches once a CUDA library is loaded, and yields to other profilers."""

import time
from collections.abc import Callable
from contextlib import suppress

from gpuprof_nb._backends.attaching import AttachingTracer
from gpuprof_nb._backends.nvidia.inventory import all_gpus
from gpuprof_nb._backends.nvidia.libraries import DRIVER, device_uuids, loaded
from gpuprof_nb._backends.nvidia.past import PAST
from gpuprof_nb._backends.nvidia.recorder import Recorder
from gpuprof_nb._backends.nvidia.subscription import Subscription
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.profiler_conflicts import JAX_PROFILER, PROTON, TORCH_PROFILER, OnOtherProfiler
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Batch, Catalog, Record

# Attaching only after these have loaded their own libcupti keeps the process to one.
_FRAMEWORKS = (
    *("torch", "cupy", "numba.cuda", "jax", "triton", "tensorflow", "warp"),
    *("pycuda.driver", "cuda.bindings.driver", "cuda.bindings.runtime"),
)
_YIELD_TIMEOUT_S = 5.0
_LATE = "CUDA tracing began only once the driver was seen loaded, so the first commands may be missing."


class CudaTracer(AttachingTracer):
    cannot_attach = "CUDA work cannot be traced live"

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        super().__init__(ring, catalog, _FRAMEWORKS)
        self._conflicts = OnOtherProfiler((TORCH_PROFILER, JAX_PROFILER, PROTON), self._yield_to)
        self._attached: tuple[Subscription, Recorder] | None = None
        self._is_started = self._winding_up = self._began_late = self._is_blind = False
        self._has_tried = PAST.forked_with_cuda

    @property
    def traces(self) -> str | None:
        return None if self._attached is None else "cuda"

    @property
    def blind_to(self) -> str | None:
        return "cuda" if self._is_blind else None

    def start(self) -> None:
        with suppress(UnavailableError):  # now, so that the consumer need not wait for it
            all_gpus()
        self._conflicts.start()
        if loaded(DRIVER):
            self.try_to_attach()
        super().start()
        self._is_started = True  # the consumer polls during start(), which is not late

    def attach(self, module: str) -> None:
        if not self._has_tried:
            self._has_tried = True
            subscription = Subscription()
            self._attached = subscription, Recorder(subscription, self.catalog)
            try:
                subscription.open()
            except BaseException:
                self._attached = None
                raise

    def unpatch(self) -> None:
        self._has_tried = True
        self._conflicts.cancel()

    def detach(self) -> None:
        attached, self._attached = self._attached, None
        if attached is not None:
            attached[0].close(detach=attached[1].is_quiet())

    def unreported(self, before_ns: int) -> int:
        return 0 if (attached := self._attached) is None else attached[1].unreported(before_ns)

    def wind_up(self) -> None:
        self._winding_up = True

    def poll(self, closing: bool) -> Batch:
        is_waiting = self._is_started and not self._has_tried
        if is_waiting and loaded(DRIVER) and not any(one.is_importing for one in self.imports):
            self.try_to_attach()
            self._began_late = True
        forced, self._winding_up = self._winding_up, False
        batch = Batch() if self._attached is None else self._attached[1].read(forced)
        if self._began_late and batch.commands:
            self._began_late = False
            batch.unseen.append(_LATE)
        if self.failure is not None:
            batch.notes.append(self.failure)
            if not self._is_blind and (driver := loaded(DRIVER)):  # loading it is not yet using it
                self._is_blind = device_uuids(driver) is not None
        return batch

    def empty_reason(self) -> str:
        return self.failure or "No CUDA command was seen."

    def _yield_to(self, other: str) -> None:
        """The cell must get what it asks for, and a refused torch.profiler stays blind until a restart."""
        self._has_tried = PAST.has_other_profiler = True
        if self._attached is not None:
            began_ns = time.perf_counter_ns()
            self._flush_while(lambda: self.unreported(began_ns) > 0)
            self.wind_up()
            self._flush_while(lambda: self._winding_up)
            with self.ring.paused():
                self.detach()
        PAST.see_other_profiler()
        self.failure = (
            self.failure or f"CUDA tracing stopped when {other} started: CUPTI serves one at a time."
        )

    def _flush_while(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _YIELD_TIMEOUT_S
        while self.ring.flush(_YIELD_TIMEOUT_S) and condition() and time.monotonic() < deadline:
            time.sleep(0.002)

"""The tracer of steps, modules and operators. It attaches once torch is imported."""

import math
import sys
from contextlib import suppress
from time import perf_counter_ns
from typing import Any

from gpuprof_nb._backends.attaching import AttachingTracer
from gpuprof_nb._backends.protocols import explain
from gpuprof_nb._capture.interpreter import is_readable
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._frameworks.torch.calls import Calls
from gpuprof_nb._frameworks.torch.compiling import Compiling
from gpuprof_nb._frameworks.torch.operators import Operators
from gpuprof_nb._frameworks.torch.rows import Rows
from gpuprof_nb._frameworks.torch.sampling import MOST_OPERATORS, Sampling
from gpuprof_nb._frameworks.torch.threads import Threads
from gpuprof_nb._frameworks.torch.watch import Watches
from gpuprof_nb._store.batch import Batch, Catalog, Record

_RAN_OUT = (
    f"At most {MOST_OPERATORS:,} of PyTorch's operators are recorded at a stretch. Later ones are left out, "
    "and so are all of a step that has more."
)


class TorchTracer(AttachingTracer):
    cannot_attach = "PyTorch's steps, modules and operators were not recorded"

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog) -> None:
        super().__init__(ring, catalog, ["torch", "torch._dynamo"])
        self._watches: Watches | None = None
        self._operators: Operators | None = None
        self._calls: Calls | None = None
        self._compiling: Compiling | None = None
        self._notes: list[str] = []
        self._is_used = False

    def attach(self, module: str) -> None:
        if self._watches is None:
            self._attach(sys.modules["torch"])
        if module == "torch._dynamo" and self._watches is not None and self._calls is not None:
            try:
                self._compiling = Compiling(sys.modules[module], self._watches, self._calls, self._threads)
            except AttributeError:
                self._notes.append(
                    "This PyTorch's compilations are not known, and may show as forward passes."
                )

    def _attach(self, torch: Any) -> None:
        if not is_readable():
            raise RuntimeError("this build of Python cannot be read from C")
        try:
            self._operators = Operators(torch)
        except Exception as error:
            self._notes.append(f"PyTorch's operators were not recorded: {explain(error)}")
        self._sampling, self._rows = Sampling(self._operators), Rows(self.catalog, self._operators)
        self._watches = Watches(torch._C._dynamo.eval_frame.set_eval_frame)
        self._threads = Threads(torch, self._sampling)
        self._calls = Calls(torch, self.catalog, self._threads, self._fail)
        self._calls.watch(self._watches)
        self._sampling.restart()

    def _fail(self, error: Exception) -> None:
        self.failure = f"PyTorch's later steps were not recorded: {explain(error)}"
        if self._watches is not None:
            self._watches.undo()

    def unpatch(self) -> None:
        self._calls = None
        if self._watches is not None:
            self._watches.undo()
        if self._operators is not None:
            self._operators.stop()

    def open(self) -> None:
        if self._calls is not None:
            with self._threads.lock:
                self._threads.flush()
                self._sampling.restart()

    def close(self) -> None:
        if self._calls is not None:
            with self._threads.lock:
                self._threads.flush()
                self._sampling.stop(perf_counter_ns())

    def poll(self, closing: bool) -> Batch:
        batch = Batch()
        if (calls := self._calls) is not None:
            self._read(calls, batch)
        if self._is_used:
            batch.notes += self._notes
        batch.notes += filter(None, [self.failure])
        return batch

    def _read(self, calls: Calls, batch: Batch) -> None:
        sampling, rows, threads = self._sampling, self._rows, self._threads
        with threads.lock:
            threads.flush(only_if_over=True)
            sampling.stop_if_full()
            steps, modules, pending_ns = (
                threads.steps[:],
                calls.modules[:],
                threads.pending_since_ns() or math.inf,
            )
            del threads.steps[:], calls.modules[: len(modules)]
            windows = [window for window in sampling.windows if window[1] <= pending_ns]
            del sampling.windows[: len(windows)]
            starts = [
                *(start_ns for start_ns, _ in windows + sampling.windows),
                sampling.since_ns or math.inf,
            ]
            if sampling.ran_out:
                sampling.ran_out = False
                batch.notes.append(_RAN_OUT)
        rows.add_steps(batch, steps, starts[0])
        rows.take(batch, modules)
        for window, next_ns in zip(windows, starts[1:], strict=False):
            rows.add_details(batch, window, next_ns)
        while self._compiling is not None and self._compiling.finished:
            thread, stack, *times = self._compiling.finished.pop(0)
            batch.compilations.add(self.catalog.sites.code(rows.stacks[stack].site(thread)), *times)
        self._is_used |= bool(batch.spans)

    def stats(self) -> dict[str, Any]:
        if self._calls is None or not self._is_used:
            return {}
        torch, precision = sys.modules["torch"], None
        with suppress(RuntimeError):  # it has none if each of its back ends was given its own
            precision = torch.get_float32_matmul_precision()
        loaders = [
            {"line": self._rows.stacks[at].line, **one} for at, one in self._calls.loaders.copy().items()
        ]
        facts = {
            "name": "torch",
            "version": str(torch.__version__),
            "float32_matmul_precision": precision,
            "data_loaders": list({tuple(one.values()): one for one in loaders}.values()),
            "recompilations": dict(self._compiling.reasons) if self._compiling else {},
        }
        return {"framework": facts}

    def empty_reason(self) -> None:
        return None

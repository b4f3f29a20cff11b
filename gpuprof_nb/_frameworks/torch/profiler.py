"""Running torch.profiler for one session."""

import ctypes
import os
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from gpuprof_nb._backends.amd import inventory as amd
from gpuprof_nb._backends.nvidia import inventory as nvidia
from gpuprof_nb._backends.protocols import Trace, explain
from gpuprof_nb._capture.host_sampler import PERIOD_NS
from gpuprof_nb._capture.patching import OnImport, Patches
from gpuprof_nb._capture.profiler_conflicts import TORCH_PROFILER, OnOtherProfiler
from gpuprof_nb._frameworks.torch import accelerator

_MERGED = (
    "PyTorch's commands come from torch.profiler, so they appear only at the end. Their lines are "
    f"sampled every {PERIOD_NS // 10**6} ms, not exact: a quick line's commands may be put on its neighbour."
)
_CANNOT = "The torch back end recorded nothing:"
_left_running: list[Any] = []  # profilers that only the main thread can stop


def _stop_those_left(_: object) -> int:
    while _left_running:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            _left_running.pop().stop()
    return 0


_STOP_THOSE_LEFT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_stop_those_left)


def _name_device(label: str) -> tuple[str, str] | None:
    """So that a GPU's commands and its telemetry have one label."""
    interface, _, number = label.partition(":")
    named = (label, "")
    if interface == "cuda":
        named = nvidia.identify(int(number))
    elif interface == "hip":
        with suppress(AttributeError):  # an older PyTorch does not tell the address
            cuda = sys.modules["torch"].cuda
            gpus = [cuda.get_device_properties(ordinal) for ordinal in range(int(number) + 1)]
            addresses = [f"{g.pci_domain_id:04x}:{g.pci_bus_id:02x}:{g.pci_device_id:02x}.0" for g in gpus]
            named = amd.identify(int(number), addresses, gpus[-1].name)
    return None if named[0] == label else named


class TorchProfiler:
    """Nothing that it does may fail the user's code, inside which most of it runs."""

    def __init__(self, is_traced: Callable[[str], bool]) -> None:
        self._is_traced = is_traced
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._import = OnImport("torch", self._await_first_use)
        self._conflicts = OnOtherProfiler([TORCH_PROFILER], self._yield)
        self._profiler: Any = None
        self._patches = Patches()
        self._is_waiting = False
        self.traces: str | None = None
        self.notes: list[str] = []
        self.unseen: list[str] = []

    def start(self) -> None:
        self._import.start()

    def await_device(self) -> None:
        if self.traces and (found := accelerator(sys.modules["torch"])):
            with suppress(Exception):  # a failed device is for the user's next call to report
                found[1].synchronize()

    def abandon(self) -> None:
        self._is_waiting = False
        self._patches.undo()
        self._import.cancel()
        self._conflicts.cancel()

    def finish(self, folder: Path) -> Trace | None:
        self.abandon()
        self._stop()
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            return None
        path = folder / "trace.json"
        profiler.export_chrome_trace(str(path))
        self.notes.append(_MERGED)
        return Trace(path, self._thread, _name_device)

    def _await_first_use(self) -> None:
        """Starting the profiler initialises the device, which would break a cell that forks first."""
        try:
            if (found := accelerator(sys.modules["torch"])) and not self._is_traced(found[0]):
                if found[1].is_initialized():
                    self._begin()
                else:
                    self._begin_after_init(found[1])
        except Exception as error:
            self.unseen.append(f"{_CANNOT} {explain(error)}")

    def _begin_after_init(self, module: Any) -> None:
        """Not as one of torch's queued calls, which run under a lock that the profiler's imports may want."""
        original = module._lazy_init

        @wraps(original)
        def lazy_init() -> None:
            original()
            if self._is_waiting and module.is_initialized():
                self._is_waiting = False
                self._patches.undo()
                self._begin()

        self._is_waiting = True
        self._patches.replace_functions([(original, lazy_init)])

    def _begin(self) -> None:
        torch = sys.modules["torch"]
        found = accelerator(torch)
        if os.getpid() != self._process or found is None or self._is_traced(found[0]):
            return
        try:
            if threading.get_ident() != self._thread:
                self.unseen.append(
                    f"{_CANNOT} another thread was the first to use the GPU. Run the cell again."
                )
            elif torch.autograd.profiler._is_profiler_enabled:
                self.unseen.append(f"{_CANNOT} torch.profiler was running already, and serves one at a time.")
            else:
                kinds = torch.profiler.ProfilerActivity
                profiler = torch.profiler.profile(activities=[kinds.XPU if found[0] == "xpu" else kinds.CUDA])
                with warnings.catch_warnings(action="ignore"):
                    profiler.start()
                self._profiler, self.traces = profiler, found[0]
                self._conflicts.start()
        except Exception as error:
            self.unseen.append(f"{_CANNOT} {explain(error)}")

    def _stop(self) -> None:
        if self.traces:
            if threading.get_ident() != self._thread:
                if self._thread == threading.main_thread().ident:  # as in a child that outlives the profile
                    _left_running.append(self._profiler)
                    ctypes.pythonapi.Py_AddPendingCall(_STOP_THOSE_LEFT, None)
                raise RuntimeError("torch.profiler can be stopped only on the thread that started it")
            self.traces = None
            with warnings.catch_warnings(action="ignore"):
                self._profiler.stop()

    def _yield(self, other: str) -> None:
        if self.traces:
            self.unseen.append(f"The torch back end stopped when your code started {other}.")
            self._stop()

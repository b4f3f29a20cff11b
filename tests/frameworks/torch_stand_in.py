"""As much of PyTorch as the `torch` back end touches. It proves calls and merging, not values."""

import sys
import threading
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

from tests.importers import written_traces as written

BASE_NS = 1_700_000_000 * 10**9


class Profile:
    def __init__(self, torch, activities):
        self._torch, self.activities, self.events = torch, activities, []

    def start(self):
        self._torch.autograd.profiler._prepare_profiler()
        if self._torch.autograd.profiler._is_profiler_enabled:
            raise RuntimeError("Can't disable Kineto profiler when it's not running")
        self._torch.autograd.profiler._is_profiler_enabled, self._torch.running = True, self
        self._torch.started.append(self.activities)

    def stop(self):
        self._torch.autograd.profiler._is_profiler_enabled, self._torch.running = False, None

    def export_chrome_trace(self, path):
        devices = [{"id": 0, "name": "Some GPU"}]
        Path(path).write_text(
            written.torch_text(self.events, baseTimeNanoseconds=BASE_NS, deviceProperties=devices)
        )


def install(interface, set_module=sys.modules.__setitem__):
    """`torch.work(name, microseconds)` launches a kernel, and waits for it."""
    torch, device, autograd = map(ModuleType, ("torch", "torch.cuda", "torch.autograd.profiler"))
    torch.version = SimpleNamespace(**{"hip": None, "cuda": None, interface: "1.0"})
    torch.cuda = torch.xpu = device
    torch.autograd = SimpleNamespace(profiler=autograd)
    torch.running, torch.started, device.initialised = None, [], False
    torch.profiler = SimpleNamespace(
        ProfilerActivity=SimpleNamespace(CUDA="CUDA", XPU="XPU"),
        profile=lambda activities: Profile(torch, activities),
    )
    autograd._is_profiler_enabled, autograd._prepare_profiler = False, lambda: None
    device._lazy_init = lambda: setattr(device, "initialised", True)
    device.is_initialized, device.synchronize = lambda: device.initialised, lambda: None
    device.device_count, device.get_device_name = lambda: 1, lambda _: "Some GPU"

    def work(name, microseconds, call="LaunchKernel"):
        device._lazy_init()
        if (profile := torch.running) is not None:
            now, number = (time.time_ns() - BASE_NS) // 1000, len(profile.events) + 1
            thread = threading.get_native_id()
            calls = [
                written.call(interface + call, number, now, tid=thread),
                written.call(
                    f"{interface}DeviceSynchronize", number + 1, now + 2, microseconds + 8, tid=thread
                ),
            ]
            category = "xpu_runtime" if interface == "xpu" else "cuda_runtime"
            profile.events += [call | {"cat": category} for call in calls]
            profile.events.append(written.kernel(name, number, now + 5, microseconds))
        time.sleep(microseconds / 1e6)

    torch.work = work
    for module in (torch, device, autograd):
        set_module(module.__name__, module)
    return torch

"""PyTorch's steps, modules and operators, and its kernels where no other tracer sees them.

Nothing here imports torch.
"""

import sys
from collections.abc import Callable
from typing import Any

from gpuprof_nb._backends.protocols import Backend, Device, ExternalProfiler, Tracer
from gpuprof_nb._model.metrics import ALLOCATED, FROM_COMMANDS, RESERVED


def accelerator(torch: Any) -> tuple[str, Any] | None:
    """The interface that this build of PyTorch uses, and its module for that."""
    for interface in ("hip", "cuda", "xpu"):
        if getattr(torch.version, interface, None):
            return interface, torch.xpu if interface == "xpu" else torch.cuda
    return None


def _devices() -> list[Device]:
    if (torch := sys.modules.get("torch")) is None:
        return [Device(None, None, "torch has not been imported.")]
    if (found := accelerator(torch)) is None:
        return [Device(None, None, "This PyTorch was built for the CPU only.")]
    interface, module = found
    # Asking for a name would initialise the device.
    name = module.get_device_name if module.is_initialized() else lambda _: None
    devices = [Device(f"{interface}:{number}", name(number)) for number in range(module.device_count())]
    return devices or [Device(None, None, "PyTorch sees no GPU.")]


def _tracer(ring: Any, catalog: Any) -> Tracer:
    from gpuprof_nb._frameworks.torch.tracer import TorchTracer

    return TorchTracer(ring, catalog)


def _external(is_traced: Callable[[str], bool]) -> ExternalProfiler:
    from gpuprof_nb._frameworks.torch.profiler import TorchProfiler

    return TorchProfiler(is_traced)


BACKEND = Backend(
    name="torch",
    metrics=(*FROM_COMMANDS, ALLOCATED, RESERVED),
    devices=_devices,
    tracer=_tracer,
    external=_external,
    workload="gpuprof_nb._frameworks.torch.workload:known_work",
)

"""The device that the lessons run on, and sizing work to it."""

import os
import warnings
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace

import pyopencl as cl

from gpuprof_nb._backends.opencl.devices import all_devices, full_name
from gpuprof_nb._backends.opencl.runtime import cure
from gpuprof_nb._model.units import format_count
from gpuprof_nb.lessons._compiling import OWN_SOURCE, kernels_of

_MOST_COUNT = 2**31 - 1
_TRIALS = 3


@cache
def context() -> cl.Context:
    if not (devices := all_devices()):
        raise RuntimeError(f"The lessons need an OpenCL device, and none was found. {cure()}")
    # Some compilers talk even when all is well. Errors still raise, with the log.
    warnings.simplefilter("ignore", cl.CompilerWarning)
    if os.environ.get("PYOPENCL_CTX"):
        return cl.Context(cl.create_some_context(interactive=False).devices[:1])
    return cl.Context([max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))])


def on_gpu() -> bool:
    return bool(context().devices[0].type & cl.device_type.GPU)


def describe() -> str:
    """Which device the lessons use: a GPU if there is one, unless PYOPENCL_CTX names another."""
    device = context().devices[0]
    kind = "a GPU" if on_gpu() else "your CPU, standing in for a GPU"
    units = format_count(device.max_compute_units, "compute unit")
    return f"Kernels run on {kind}:\n{full_name(device)}, with {units}."


def queue() -> cl.CommandQueue:
    """A new queue on that device, whose events have timestamps. All such queues share one context."""
    return cl.CommandQueue(context(), properties=cl.command_queue_properties.PROFILING_ENABLE)


def build(source: str, options: str = "") -> SimpleNamespace:
    """Compile OpenCL C. Each kernel is an attribute of the result."""
    kernels = kernels_of(context(), OWN_SOURCE + source, source, options)
    return SimpleNamespace(**{kernel.function_name: kernel for kernel in kernels})


def calibrate(launch: Callable[[int], cl.Event], seconds: float) -> int:
    """The count at which `launch(count)` runs for about `seconds`, since devices differ a thousandfold."""
    if not seconds > 0:
        raise ValueError(f"seconds must be above 0, not {seconds!r}")

    def lasts(count: int) -> float:
        event = launch(count)
        event.wait()
        return float(event.profile.end - event.profile.start) / 1e9

    lasts(count := 1)  # the first launch may compile
    # The least of a few trials, since other programs can only lengthen one.
    while (took := lasts(count)) < seconds / 4 or (took := min(map(lasts, [count] * _TRIALS))) < seconds / 4:
        if count == _MOST_COUNT:
            raise ValueError("the launch takes no longer at a higher count")
        count = min(4 * count, _MOST_COUNT)
    return max(1, min(round(count * seconds / took), _MOST_COUNT))

"""Known work for an Intel GPU, through OpenCL, since the user's process never starts Level Zero."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.intel.inventory import machine
from gpuprof_nb._backends.intel.metrics import UNIT_STATES
from gpuprof_nb._backends.known_work import BUSY_REGION, SETTLE_S, KnownWork, Truth
from gpuprof_nb._backends.opencl.devices import all_devices, label, uuid_of
from gpuprof_nb._capture.points.calls import region
from gpuprof_nb._model.metrics import MEMORY

_ITEMS, _BUSY_S, _BUFFER_BYTES = 2**20, 0.5, 2**29
_SOURCE = """kernel void churn(global uint *a) {
    uint x = a[get_global_id(0)];
    for (int round = 0; round < 1000; round++) x = x * x + 12345;
    a[get_global_id(0)] = x;
}"""


def _keep_busy(queue: cl.CommandQueue, kernel: cl.Kernel, buffer: cl.Buffer) -> None:
    """The next launch is always queued, so that the device never waits for the host."""
    until, running = time.monotonic() + _BUSY_S, kernel(queue, (_ITEMS,), None, buffer)
    while time.monotonic() < until:
        running, ending = kernel(queue, (_ITEMS,), None, buffer), running
        queue.flush()
        ending.wait()
    queue.finish()


def _idle(versions: dict[str, str]) -> Truth:
    time.sleep(2 * SETTLE_S)
    return Truth(versions=versions | {"OpenCL": "no device has this UUID, so no work was run"})


@contextmanager
def known_work(device: str) -> Iterator[KnownWork]:
    gpu, mode = next(one for one in machine().gpus if one.label == device), machine().mode
    versions = {
        "driver": f"{gpu.driver:#x}, through {mode.loader}",
        "Sysman": "through ZES_ENABLE_SYSMAN" if mode.legacy_sysman else "through zesInit",
    }
    same = next((one for one in all_devices() if uuid_of(one) in gpu.uuids), None)
    if same is None:
        yield lambda: _idle(versions)
        return
    context = cl.Context([same])
    queue = cl.CommandQueue(context)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        kernel = cl.Program(context, _SOURCE).build().churn
    small = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * _ITEMS)
    kernel(queue, (_ITEMS,), None, small).wait()  # the first launch sets much up
    # Which sub-device holds a buffer is the driver's choice.
    has_one_memory = not (gpu.integrated or gpu.parts or gpu.part is not None)

    def run() -> Truth:
        time.sleep(SETTLE_S)
        with region(BUSY_REGION):
            _keep_busy(queue, kernel, small)
        time.sleep(SETTLE_S)
        if has_one_memory:
            large = cl.Buffer(context, cl.mem_flags.READ_WRITE, _BUFFER_BYTES)
            cl.enqueue_fill_buffer(queue, large, np.ones(1, np.uint32), 0, _BUFFER_BYTES).wait()
            time.sleep(SETTLE_S)
        return Truth(
            rises={MEMORY.name: _BUFFER_BYTES} if has_one_memory else {},
            high_when_busy=[active for active, _, _ in UNIT_STATES],
            versions=versions | {"OpenCL": f"{label(same)}, matched by UUID"},
        )

    yield run

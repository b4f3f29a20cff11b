"""Known work for an OpenCL device."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.known_work import KnownWork, Truth
from gpuprof_nb._backends.opencl.devices import all_devices, label

_LAUNCHES, _ITEMS = 20, 2**18
_SOURCE = """kernel void churn(global uint *a) {
    uint x = a[get_global_id(0)];
    for (int round = 0; round < 100; round++) x = x * x + 12345;
    a[get_global_id(0)] = x;
}"""


@contextmanager
def known_work(device: str) -> Iterator[KnownWork]:
    context = cl.Context([one for one in all_devices() if label(one) == device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        kernel = cl.Program(context, _SOURCE).build().churn
    values = np.ones(_ITEMS, np.uint32)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, values.nbytes)

    def run() -> Truth:
        cl.enqueue_copy(queue, buffer, values)
        events = [kernel(queue, (_ITEMS,), None, buffer) for _ in range(_LAUNCHES)]
        cl.enqueue_copy(queue, values, buffer)
        kernel_ns = sum(event.profile.end - event.profile.start for event in events)
        return Truth(
            len(events), kernel_ns, 2 * values.nbytes, versions={"driver": queue.device.driver_version}
        )

    yield run

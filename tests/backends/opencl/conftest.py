from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

SOURCE = """
kernel void step_on(global uint *a, uint by) { size_t i = get_global_id(0); a[i] = a[i] * 31u + by; }
kernel void grind(global uint *a, uint rounds) {
    uint x = a[0];
    for (uint i = 0; i < rounds; i++) x = x * x + i;
    a[0] = x;
}
"""
PROFILING = cl.command_queue_properties.PROFILING_ENABLE
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
COMPLETE = cl.command_execution_status.COMPLETE
ITEMS = 1024


@pytest.fixture(scope="session")
def context(device):
    return cl.Context([device])


@pytest.fixture(scope="session")
def program(context):
    return cl.Program(context, SOURCE).build()


@pytest.fixture(params=[0, PROFILING], ids=["ordinary", "profiling"])
def properties(request):
    return request.param


@pytest.fixture
def gpu(context, program, properties):
    """All made before any session starts, as in a notebook's earlier cells."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    made = SimpleNamespace(
        context=context,
        queue=cl.CommandQueue(context, properties=properties),
        unordered=cl.CommandQueue(context, properties=properties | OUT_OF_ORDER),
        new_buffer=lambda: cl.Buffer(context, flags, hostbuf=np.ones(ITEMS, np.uint32)),
        step=cl.Kernel(program, "step_on"),
        grind=cl.Kernel(program, "grind"),
        host=np.zeros(ITEMS, np.uint32),
    )
    made.buffer = made.new_buffer()
    made.launch = lambda queue=made.queue, buffer=made.buffer, by=1, **options: made.step(
        queue, (ITEMS,), None, buffer, np.uint32(by), **options
    )
    made.slow = lambda queue=made.queue, rounds=30_000_000: made.grind(
        queue, (1,), None, made.buffer, np.uint32(rounds)
    )
    return made


def edges(profile):
    return sorted(profile.dependencies.itertuples(index=False, name=None))

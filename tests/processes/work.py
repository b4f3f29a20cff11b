"""What the workers run. The benchmarks use it too."""

import os
import sys
import threading
import time
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp

SOURCE = """kernel void grind(global uint *a, uint n) {
    uint x = a[0]; for (uint i = 0; i < n; i++) x = x * x + i; a[0] = x; }"""
_launching = threading.Lock()


@cache
def _device():
    warnings.simplefilter("ignore", cl.CompilerWarning)
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    return queue, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096), cl.Program(context, SOURCE).build().grind


def launch(rounds=1000):
    """Returns the kernel's own time. A wait list keeps it off the path whose clock a test cannot move."""
    with _launching:
        queue, buffer, grind = _device()
        event = grind(queue, (1,), None, buffer, np.uint32(rounds), wait_for=[])
    event.wait()
    return event.profile.end - event.profile.start


def step(number, *inputs, launches=2):
    with gp.region("inner"):
        for _ in range(launches):
            launch()
    gp.progress("items", 3)
    gp.counter("number", number)
    return number


def load(path):
    sys.path.append(str(path.parent))
    import_module(path.stem)


def call(module, function):
    getattr(import_module(module), function)(*_device()[:2])


def nap(seconds, *inputs):
    time.sleep(seconds)


def held_until(path):
    launch()
    gp.progress("holding")
    while not Path(path).exists():
        time.sleep(0.01)


def leftovers(dask_worker):
    """What of the profiler is still on a worker."""
    from tests.faults.leftovers import leftovers as in_this_process
    from tests.faults.leftovers import samplers_of

    found = in_this_process() | {
        "plugins": [name for name in dask_worker.plugins if name.startswith("gpuprof")],
        "hooks": [
            n for n, owner in (("execute", dask_worker), ("submit", dask_worker.executor)) if n in vars(owner)
        ],
        "samplers": samplers_of(os.getpid()),
    }
    return {kind: repr(left) for kind, left in found.items() if left}

"""Counting what a kernel holds, from inside it. The benchmarks use it too."""

import gc
import os
from collections import Counter

import psutil
from IPython import get_ipython

from gpuprof_nb._sampler.process import warm_process
from tests.faults.leftovers import helpers_of

_OURS = ("gpuprof_nb", "anywidget", "ipywidgets", "ipykernel.comm", "pyopencl", "pandas.core.frame")


def resources():
    found = {"children": len(psutil.Process().children()) + len(helpers_of(os.getpid()))}
    for name, process in ("kernel", psutil.Process()), ("sampler", psutil.Process(warm_process().pid)):
        found |= {f"{name} threads": process.num_threads(), f"{name} descriptors": process.num_fds()}
    return found


def resident_bytes():
    return {
        "kernel": psutil.Process().memory_info().rss,
        "sampler": psutil.Process(warm_process().pid).memory_info().rss,
    }


def objects():
    """By class."""
    gc.collect()
    kinds = Counter(map(type, gc.get_objects()))
    found = {kind.__name__: count for kind, count in kinds.items() if str(kind.__module__).startswith(_OURS)}
    found.pop("Frame", None)  # their number follows where the samples fell, and their owners are counted
    return found | {"comms": len(get_ipython().kernel.comm_manager.comms)}

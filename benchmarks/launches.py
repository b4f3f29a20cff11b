"""Empty launches: what tracing adds to each."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio

ROUNDS = 41
BURSTS, BURST = 10, 2000
Loop = Callable[[cl.Kernel, cl.CommandQueue, cl.Buffer], float]
COMPARISONS = (
    ("profiling queue, against reading `.profile` by hand", "profiled", "by hand", 1),
    ("profiling queue, against no profiling", "profiled", "plain", 1.5),
    ("queue without profiling, against no profiling", "shadowed", "ordinary", 2.5),
    ("profiling queue, with no C compiler", "profiled in Python", "plain", None),
    ("queue without profiling, with no C compiler", "shadowed in Python", "ordinary", None),
    ("profiling queue, with a wait after each", "profiled waiting", "waiting", None),
)


def _plain(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> float:
    began = time.perf_counter()
    for _ in range(BURSTS):
        for _ in range(BURST):
            kernel(queue, (1,), None, buffer)
        queue.finish()
    return time.perf_counter() - began


def _waiting(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> float:
    began = time.perf_counter()
    for _ in range(BURSTS * BURST):
        kernel(queue, (1,), None, buffer).wait()
    return time.perf_counter() - began


def _by_hand(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> float:
    began = time.perf_counter()
    durations = []
    for _ in range(BURSTS):
        events = [kernel(queue, (1,), None, buffer) for _ in range(BURST)]
        queue.finish()
        durations += [event.profile.end - event.profile.start for event in events]
        del events
    return time.perf_counter() - began


def _profiled(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer, loop: Loop = _plain) -> float:
    """Until every timestamp is in the store, so that no cost hides on another thread."""
    with gp.Session() as session:
        began = time.perf_counter()
        loop(kernel, queue, buffer)
        timed = session._running._snapshot().tables["timings"].size
        elapsed = time.perf_counter() - began
    if timed != BURSTS * BURST:
        raise RuntimeError(f"only {timed} launches were timed: {session.profile.notes}")
    return elapsed


def _in_python(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> float:
    with mock.patch("gpuprof_nb._backends.opencl.hooks.fast_path", lambda: "no compiler"):
        return _profiled(kernel, queue, buffer)


def run() -> Iterator[Result]:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    for platform in cl.get_platforms():
        context = cl.Context(platform.get_devices()[:1])
        kernel = cl.Program(context, "kernel void empty(global int *unused) {}").build().empty
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        profiling = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        ordinary = cl.CommandQueue(context)
        variants = {
            "plain": partial(_plain, kernel, profiling, buffer),
            "by hand": partial(_by_hand, kernel, profiling, buffer),
            "profiled": partial(_profiled, kernel, profiling, buffer),
            "ordinary": partial(_plain, kernel, ordinary, buffer),
            "shadowed": partial(_profiled, kernel, ordinary, buffer),
            "profiled in Python": partial(_in_python, kernel, profiling, buffer),
            "shadowed in Python": partial(_in_python, kernel, ordinary, buffer),
            "waiting": partial(_waiting, kernel, profiling, buffer),
            "profiled waiting": partial(_profiled, kernel, profiling, buffer, _waiting),
        }
        seconds = interleave(variants, ROUNDS)
        each = {
            name: f"{1e6 * np.median(values) / (BURSTS * BURST):.1f} µs" for name, values in seconds.items()
        }
        for what, ours, baseline, most in COMPARISONS:
            median, text = ratio(seconds[ours], seconds[baseline])
            target = () if most is None else (f"{most}× or less", median <= most)
            measured = f"{text}; {each[ours]} against {each[baseline]}"
            yield Result(f"Empty launches, {platform.name}: {what}", measured, *target)

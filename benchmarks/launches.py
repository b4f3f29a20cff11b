"""Empty launches: what tracing adds to each."""

import os
import re
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio

ROUNDS, PROCESS_ROUNDS = 41, 9
BURSTS, BURST = 10, 2000
DEPTH = 30
PROFILING = cl.command_queue_properties.PROFILING_ENABLE
Loop = Callable[[cl.Kernel, cl.CommandQueue, cl.Buffer], None]
# What, ours, the baseline, and the target.
COMPARISONS = (
    ("profiling queue", "profiled", "profiling", 1.15),
    (f"profiling queue, {DEPTH} frames deep", "profiled deep", "profiling", 1.25),
    ("profiling queue, reading `.profile` by hand instead", "by hand", "profiling", None),
    ("plain queue made during the profile", "profiled new", "plain", 1.25),
    ("older plain queue", "profiled older", "plain", 1.8),
    ("with a wait after each", "profiled waiting", "waiting", 1.3),
    ("no profiler, PROFILING_ENABLE against a plain queue", "profiling", "plain", None),
)


def _bursts(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    for _ in range(BURSTS):
        for _ in range(BURST):
            kernel(queue, (1,), None, buffer)
        queue.finish()


def _deep(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer, depth: int = DEPTH) -> None:
    return _deep(kernel, queue, buffer, depth - 1) if depth else _bursts(kernel, queue, buffer)


def _waiting(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    for _ in range(BURSTS * BURST):
        kernel(queue, (1,), None, buffer).wait()


def _by_hand(kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    durations = []
    for _ in range(BURSTS):
        events = [kernel(queue, (1,), None, buffer) for _ in range(BURST)]
        queue.finish()
        durations += [event.profile.end - event.profile.start for event in events]
        del events


def _plain(loop: Loop, kernel: cl.Kernel, queue: cl.CommandQueue, buffer: cl.Buffer) -> float:
    began = time.perf_counter()
    loop(kernel, queue, buffer)
    return time.perf_counter() - began


def _profiled(loop: Loop, kernel: cl.Kernel, queue: cl.CommandQueue | None, buffer: cl.Buffer) -> float:
    """Until every timestamp is in the store, so that no cost hides on another thread."""
    with gp.Session() as session:
        queue = cl.CommandQueue(kernel.context) if queue is None else queue
        began = time.perf_counter()
        loop(kernel, queue, buffer)
        timed = session._running._snapshot().tables["timings"].size
        elapsed = time.perf_counter() - began
    if timed != BURSTS * BURST:
        raise RuntimeError(f"only {timed} launches were timed: {session.profile.notes}")
    return elapsed


def _set_up(platform: cl.Platform) -> tuple[cl.Context, cl.Kernel, cl.Buffer]:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    context = cl.Context(platform.get_devices()[:1])
    kernel = cl.Program(context, "kernel void empty(global int *unused) {}").build().empty
    return context, kernel, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)


def _in_a_process(platform: int, way: str) -> float:
    """A process with no profiler has no hooks either, and cliloader can only start one."""
    with TemporaryDirectory() as folder:
        peer = ["cliloader", "--quiet", "--device-timing"] * (way == "cliloader")
        # The loader that pyopencl uses, so that the platforms are the same.
        loader = next(map(str, Path(cl.__file__).parent.glob(".libs/libOpenCL*")), "libOpenCL.so.1")
        settings = {"CLI_DumpDir": folder, "CLI_OpenCLFileName": loader}
        command = [*peer, sys.executable, "-m", __name__, str(platform), way]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        if peer and not re.search(rf"empty, +{5 * BURSTS * BURST},", done.stderr.decode()):
            raise RuntimeError("cliloader did not time every launch")
    return float(done.stdout)


def _between_processes(number: int, name: str) -> Iterator[Result]:
    ways = {"ours": "gpuprof_nb", "after": "a queue from a profile that has ended"}
    ways |= {"cliloader": "cliloader"} if shutil.which("cliloader") else {}
    seconds = interleave(
        {way: partial(_in_a_process, number, way) for way in ("plain", *ways)}, PROCESS_ROUNDS
    )
    for way, what in ways.items():
        yield Result(
            f"Empty launches, {name}: whole processes, {what}", ratio(seconds[way], seconds["plain"])[1]
        )


def run() -> Iterator[Result]:
    for number, platform in enumerate(cl.get_platforms()):
        context, kernel, buffer = _set_up(platform)
        profiling, plain = cl.CommandQueue(context, properties=PROFILING), cl.CommandQueue(context)
        ways = {
            "profiling": (_plain, _bursts, profiling),
            "by hand": (_plain, _by_hand, profiling),
            "profiled": (_profiled, _bursts, profiling),
            "profiled deep": (_profiled, _deep, profiling),
            "plain": (_plain, _bursts, plain),
            "profiled new": (_profiled, _bursts, None),
            "profiled older": (_profiled, _bursts, plain),
            "waiting": (_plain, _waiting, profiling),
            "profiled waiting": (_profiled, _waiting, profiling),
        }
        variants = {
            name: partial(way, loop, kernel, queue, buffer) for name, (way, loop, queue) in ways.items()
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
        yield from _between_processes(number, platform.name)


if __name__ == "__main__":
    own_context, *own = _set_up(cl.get_platforms()[int(sys.argv[1])])
    with gp.Session() if sys.argv[2] == "after" else nullcontext():
        own_queue = None if sys.argv[2] == "ours" else cl.CommandQueue(own_context)
    way = _profiled if own_queue is None else _plain
    print(np.median([way(_bursts, own[0], own_queue, own[1]) for _ in range(5)]))

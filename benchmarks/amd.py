"""What tracing adds to a HIP launch, over the tests' stand-in. A real driver's events cost more.

The times are CPU times of the whole process, so that no cost hides on another thread.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio

ROUNDS = 41
BURSTS, BURST = 10, 2000
LAUNCHES = BURSTS * BURST
_TARGET_US = 3


def _measure() -> None:
    """In a process that has the stand-in."""
    from hip import hip

    from tests.backends.amd.scripts import function, lasting, new_stream

    kernel, stream, extra = function("empty"), new_stream(), lasting(0)

    def plain() -> float:
        began = time.process_time()
        for _ in range(BURSTS):
            for _ in range(BURST):
                hip.hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, stream, None, extra)
            hip.hipStreamSynchronize(stream)
        return time.process_time() - began

    def profiled() -> float:
        """Until every time is in the store."""
        with gp.Session(backends="amd", metrics="device.busy") as session:
            began = time.process_time()
            plain()
            timed = len(session._running._snapshot().tables["timings"]["id"])
            elapsed = time.process_time() - began
        if timed != LAUNCHES:
            raise RuntimeError(f"only {timed} launches were timed: {session.profile.notes}")
        return elapsed

    seconds = interleave({"plain": plain, "profiled": profiled}, ROUNDS)
    print(json.dumps({name: values.tolist() for name, values in seconds.items()}))


def run() -> Iterator[Result]:
    from tests.backends.amd.building import build_rocm, environment
    from tests.backends.amd.sysfs import write_cards

    with TemporaryDirectory() as folder:
        build_rocm(rocm := Path(folder))
        command = [sys.executable, "-c", "from benchmarks.amd import _measure; _measure()"]
        printed = subprocess.check_output(
            command, env=environment(rocm, write_cards(rocm / "sys", "0000:c3:00.0"))
        )
    each_us = {name: 1e6 * np.array(values) / LAUNCHES for name, values in json.loads(printed).items()}
    low, added, high = np.percentile(each_us["profiled"] - each_us["plain"], (25, 50, 75))
    _, times = ratio(each_us["profiled"], each_us["plain"])
    yield Result(
        "CPU time added to a HIP launch, **against a stand-in**",
        f"{added:.1f} µs ({low:.1f}–{high:.1f}); {times} of {np.median(each_us['plain']):.1f} µs",
        f"under {_TARGET_US} µs",
        bool(added < _TARGET_US),
    )

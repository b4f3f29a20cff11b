"""Whether many profiled cells in a row leave a real kernel's threads, descriptors and memory flat."""

import time
from ast import literal_eval
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import Result
from tests.kernel import Kernel, running_kernel

CELLS, STEP = 500, 50
# The history and the interactive results are bounded, and full after this many.
WARM_UP = 50
MOST_BYTES_A_CELL = 20_000
# ipykernel has a socket for each thread that has sent a message, and closes dead ones' every 10 s.
SWEEP_S = 11

SET_UP = f"""%load_ext gpuprof_nb
import sys, time; sys.path.append({str(Path(__file__).parents[1])!r})
from tests.faults import census
from tests.faults.work import Work, build
work = Work(build())"""
# Long enough for a live update.
CELL = """%%gpuprof
work.launch(1000).wait()
time.sleep(0.11)"""
COUNTED = {
    "threads of the kernel and the sampler": ("kernel threads", "sampler threads"),
    "file descriptors of the kernel and the sampler": ("kernel descriptors", "sampler descriptors"),
    "child processes": ("children",),
    "profiles, recordings and comms held": ("Profile", "Recording", "comms"),
}


def _ask(kernel: Kernel, expression: str) -> dict[str, int]:
    return literal_eval(kernel.run(f"print({expression})").raise_on_error().printed)


def _counts(kernel: Kernel) -> dict[str, int]:
    time.sleep(SWEEP_S)
    return _ask(kernel, "census.objects() | census.resources()")


def _bytes_after(kernel: Kernel, cells: int) -> dict[str, int]:
    for number in range(cells):  # no two alike, as in a real notebook
        kernel.run(f"{CELL}  # {number} {time.time_ns()}").raise_on_error()
    return _ask(kernel, "census.resident_bytes()")


def run() -> Iterator[Result]:
    with TemporaryDirectory() as folder, running_kernel(Path(folder)) as kernel:
        kernel.run(SET_UP).raise_on_error()
        weights, first = [_bytes_after(kernel, WARM_UP)], _counts(kernel)
        weights += [_bytes_after(kernel, STEP) for _ in range(CELLS // STEP)]
        last = _counts(kernel)
    for what, keys in COUNTED.items():
        measured = ", ".join(f"{first[key]} → {last[key]}" for key in keys)
        is_flat = all(last[key] <= first[key] for key in keys)
        yield Result(f"{CELLS} profiled cells: {what}", measured, "flat", is_flat)
    for name in ("kernel", "sampler"):
        sizes = np.array([one[name] for one in weights])
        slope = np.polyfit(STEP * np.arange(len(sizes)), sizes, 1)[0]
        measured = f"{slope / 1e3:.1f} kB a cell ({sizes[0] / 1e6:.1f} → {sizes[-1] / 1e6:.1f} MB)"
        target = f"{MOST_BYTES_A_CELL // 1000} kB a cell or less"
        yield Result(
            f"{CELLS} profiled cells: the {name}'s memory", measured, target, slope <= MOST_BYTES_A_CELL
        )

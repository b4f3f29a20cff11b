"""What it costs to leave the profiler on, and to have had it on, in a real kernel."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.measure import Result, interleave, ratio
from benchmarks.notebook import cell_seconds
from gpuprof_nb._backends.host.processes import parent_and_usage
from tests.faults.leftovers import helpers_of
from tests.kernel import Kernel, running_kernel
from tests.lab import find_chromium, notebook_of, running_lab

ROUNDS, IDLE_ROUNDS, IDLE_S = 31, 3, 4
# Two processes differ by more than the target, so there are several of each kind.
PAIRS, EMPTY_ROUNDS = 4, 150

SET_UP = '''import os, time, warnings, numpy as np, pyopencl as cl
warnings.simplefilter("ignore")
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
grind = cl.Program(context, """kernel void grind(global uint *a, uint rounds) {
    uint x = a[0];
    for (uint i = 0; i < rounds; i++) x = x * x + i;
    a[0] = x;
}""").build().grind
grind.set_scalar_arg_dtypes([None, np.uint32])
def launch(bursts, burst, rounds):
    began = time.perf_counter()
    for _ in range(bursts):
        for _ in range(burst):
            grind(queue, (1,), None, buffer, rounds)
        queue.finish()
    return time.perf_counter() - began
'''
CALIBRATE = "millisecond = int(10**6 * 0.01 / min(launch(1, 10, 10**6) for _ in range(9)))"
LOAD = "%load_ext gpuprof_nb"
STREAM = 'print("took", launch(50, 10, millisecond))'
# The sampler wakes 100 times a second; the reader, the consumer, the view and Jupyter's sender 10 times each.
WAKING = f"print(flush=True)\nfor _ in range(int(140 * {IDLE_S + 0.7})): time.sleep(1 / 140)"
EMPTY = 'print("took", launch(1, 2000, 0))'
# In the CPU time of the whole process, which bounds what our threads take from the cell by holding the GIL.
PYTHON = """began = time.process_time()
for _ in range(10**7): pass
print("took", time.process_time() - began)"""


def _took(kernel: Kernel, source: str) -> float:
    return float(kernel.run(source).raise_on_error().printed.split()[1])


def _verdict(what: str, ours: np.ndarray, baseline: np.ndarray, most: float) -> Result:
    median, text = ratio(ours, baseline)
    return Result(what, text, f"{most}× or less", median <= most)


def _new_kernel(stack: ExitStack, *cells: str) -> Kernel:
    kernel = stack.enter_context(running_kernel(Path(stack.enter_context(TemporaryDirectory()))))
    for cell in cells:
        kernel.run(cell).raise_on_error()
    return kernel


def _stream(kernel: Kernel) -> Result:
    cells = {"plain": STREAM, "profiled": f"%%gpuprof\n{STREAM}"}
    seconds = interleave({name: partial(_took, kernel, cell) for name, cell in cells.items()}, ROUNDS)
    return _verdict(
        "1 ms kernels, live view on, the browser elsewhere", seconds["profiled"], seconds["plain"], 1.03
    )


def _pure_python(kernel: Kernel) -> Result:
    cells = {"plain": PYTHON, "profiled": f"%%gpuprof\n{PYTHON}"}
    seconds = interleave({name: partial(_took, kernel, cell) for name, cell in cells.items()}, ROUNDS)
    return _verdict(
        "A pure-Python cell, live view on, in CPU time", seconds["profiled"], seconds["plain"], 1.02
    )


def _stream_in_browser() -> Result:
    what = "1 ms kernels, live view on, Chromium drawing on the same cores"
    if find_chromium() is None:
        return Result(what, "not run: Chromium is not on PATH")
    notebook = notebook_of(f"{LOAD}\n{SET_UP}{CALIBRATE}", STREAM, f"%%gpuprof\n{STREAM}", "")
    with (
        TemporaryDirectory() as folder,
        running_lab(Path(folder)) as lab,
        lab.open(notebook, height=1100) as tab,
    ):
        tab.run(0)
        variants = {"plain": partial(cell_seconds, tab, 1), "profiled": partial(cell_seconds, tab, 2)}
        seconds = interleave(variants, ROUNDS // 2)
    return _verdict(what, seconds["profiled"], seconds["plain"], 1.15)


def _after_the_stop() -> Iterator[Result]:
    """Kernels that have run a profiled cell, against kernels that never imported the profiler."""
    pairs = {"Empty launches": [], "1 ms kernels": []}
    for _ in range(PAIRS):
        with ExitStack() as stack:
            never = _new_kernel(stack, SET_UP, CALIBRATE, EMPTY)
            same_work = f"millisecond = {never.value('millisecond')}"
            stopped = _new_kernel(stack, LOAD, SET_UP, same_work, f"%%gpuprof\n{EMPTY}")
            short_stream = STREAM.replace("50", "3")
            for what, cell, rounds in zip(pairs, (EMPTY, short_stream), (EMPTY_ROUNDS, ROUNDS), strict=True):
                variants = {"stopped": partial(_took, stopped, cell), "never": partial(_took, never, cell)}
                pairs[what].append(list(interleave(variants, rounds).values()))
    for what, results in pairs.items():
        yield _verdict(f"{what} after the stop", *np.concatenate(results, axis=1), 1.01)


def _percent_of_a_core(kernel: Kernel, cell: str | None) -> tuple[float, float]:
    """The kernel's and its helpers', in the middle of a sleeping cell or with none running."""

    def measure() -> None:
        time.sleep(0.5)
        groups = [[process.pid], [pid for one in helpers_of(process.pid) for pid in (one.pid, one.ppid())]]
        before = [sum(parent_and_usage(pid)[1].own[0] for pid in pids) for pids in groups]
        time.sleep(IDLE_S)
        after = [sum(parent_and_usage(pid)[1].own[0] for pid in pids) for pids in groups]
        shares.extend((np.array(after) - before) / IDLE_S / 1e7)

    process, shares = psutil.Process(int(kernel.value("os.getpid()"))), []
    if cell is None:
        measure()
    else:
        kernel.run(cell, on_message=lambda message: message["msg_type"] == "stream" and measure())
    return shares[0], shares[1]


def _idle(kernel: Kernel, never: Kernel) -> Iterator[Result]:
    sleeping = f"print(flush=True); time.sleep({IDLE_S + 0.7})"
    variants = {
        "idle": partial(_percent_of_a_core, kernel, f"%%gpuprof\n{sleeping}"),
        "unseen": partial(_percent_of_a_core, kernel, f"%%gpuprof --no-live\n{sleeping}"),
        "waking": partial(_percent_of_a_core, never, WAKING),
        "between": partial(_percent_of_a_core, kernel, None),
        "never": partial(_percent_of_a_core, never, None),
    }
    shares = interleave(variants, IDLE_ROUNDS)
    own, sampler = np.median(shares["idle"], axis=0)
    low, high = np.percentile(shares["idle"].sum(axis=1), (0, 100))
    measured = f"{own + sampler:.1f}% ({low:.1f}–{high:.1f}); the sampler {sampler:.1f}%"
    yield Result(
        "CPU on an idle cell, live view on", measured, "2.5% of a core or less", own + sampler <= 2.5
    )
    for name, what in (
        ("unseen", "The same with `--no-live`"),
        ("waking", "A cell that only wakes as often"),
    ):
        yield Result(what, f"{np.median(shares[name].sum(axis=1)):.1f}%")
    (own, sampler), (unprofiled, _) = (np.median(shares[name], axis=0) for name in ("between", "never"))
    measured = (
        f"the sampler {sampler:.2f}%; the kernel {own:.2f}%, against {unprofiled:.2f}% if never profiled"
    )
    yield Result("CPU between cells", measured, "none", sampler + own - unprofiled < 0.02)


def run() -> Iterator[Result]:
    with ExitStack() as stack:
        kernel = _new_kernel(stack, LOAD, SET_UP, CALIBRATE)
        yield _stream(kernel)
        yield _pure_python(kernel)
        yield from _idle(kernel, _new_kernel(stack, SET_UP, EMPTY))
    yield _stream_in_browser()
    yield from _after_the_stop()

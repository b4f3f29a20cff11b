"""What a fresh kernel pays for its first profiled cell: at the load, before it, beside it and after it."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import Result, ratio
from tests.kernel import running_kernel

ROUNDS = 9
# The processor time of all other threads is what the profiler spends beside the cell.
CELL = """%%gpuprof
began = time.time()
others = time.process_time() - time.thread_time()
for _ in range(20_000_000): pass
others = time.process_time() - time.thread_time() - others
ended = time.time()"""


def _round(environment: dict[str, str], set_up: str) -> list[float]:
    """Seconds: to load; and for two cells, before the body, in it, on other threads, and after it."""
    with TemporaryDirectory() as folder, running_kernel(Path(folder), environment) as kernel:
        kernel.run(set_up).raise_on_error()
        sent = time.time()
        kernel.run("%load_ext gpuprof_nb").raise_on_error()
        seconds = [time.time() - sent]
        for _ in range(2):
            sent = time.time()
            kernel.run(CELL).raise_on_error()
            shown = time.time()
            began, ended, others = map(float, kernel.run("print(began, ended, others)").printed.split())
            seconds += [began - sent, ended - began, others, shown - ended]
    return seconds


def _rounds(set_up: str) -> np.ndarray:
    """An installed package has bytecode, so a first round writes that, and is left out."""
    with TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return np.array([_round(environment, set_up) for _ in range(ROUNDS + 1)][1:]).T


def _seconds(what: str, values: np.ndarray, most: float | None = None) -> Result:
    text = f"{np.median(values):.3f} s ({values.min():.3f}–{values.max():.3f})"
    return (
        Result(what, text)
        if most is None
        else Result(what, text, f"{most} s or less", np.median(values) <= most)
    )


def run() -> Iterator[Result]:
    load, start, body, others, stop, _, next_body, next_others, _ = _rounds("import time")
    yield _seconds("`%load_ext`", load, 0.2)
    yield _seconds("The first profiled cell, live view on: until its body starts", start, 0.3)
    yield _seconds("The same, with NumPy imported already", _rounds("import time, numpy")[1], 0.3)
    yield Result("Its body, against the second cell's", ratio(body, next_body)[1])
    yield _seconds("Processor time of other threads during its body", others)
    yield _seconds("The same for the second cell", next_others)
    yield _seconds("From its body's end to its result, which imports pandas", stop)

"""What a progress point, a counter and a region cost."""

import time
import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio

ROUNDS, CALLS = 15, 200_000
# Each statement, and its limits in microseconds without and with a session.
STATEMENTS = {
    "`gp.progress`": ("gp.progress('step')", 0.3, 1.5),
    "`gp.counter`": ("gp.counter('loss', 0.5)", 0.3, 1.5),
    "`with gp.region`": ("with gp.region('step'): pass", 1, 3),
    "A call of a decorated function": ("decorated()", 1, 3),
}


def _empty() -> None:
    pass


def _microseconds(statement: str) -> float:
    names = {"gp": gp, "empty": _empty, "decorated": gp.region("step")(_empty)}
    return 1e6 * timeit.timeit(statement, "import gc; gc.enable()", number=CALLS, globals=names) / CALLS


def _in_session(statement: str) -> float:
    """Until every row is in the store, so that no cost hides on another thread."""
    with gp.Session() as session:
        began = time.perf_counter()
        _microseconds(statement)
        session._running._snapshot()
        return 1e6 * (time.perf_counter() - began) / CALLS


def run() -> Iterator[Result]:
    for name, (statement, *limits) in STATEMENTS.items():
        variants = {
            "no session": partial(_microseconds, statement),
            "in a session": partial(_in_session, statement),
        }
        found = interleave({**variants, "empty": partial(_microseconds, "empty()")}, ROUNDS)
        for state, limit in zip(variants, limits, strict=True):
            each = float(np.median(found[state]))
            measured = f"{each:.2f} µs; {ratio(found[state], found['empty'])[1]} an empty call"
            yield Result(f"{name}, {state}", measured, f"under {limit} µs", each < limit)

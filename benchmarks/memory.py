"""What following PyTorch's memory costs a step, and how long `gp.memory()` takes."""

import ctypes
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, median_seconds, ratio
from gpuprof_nb._capture.interpreter import is_readable
from gpuprof_nb._native import function

ROUNDS, STEPS, DEPTH = 15, 250, 25


def _seconds(step: Callable[[], object], depth: int = DEPTH) -> float:
    """Below as many frames as a notebook's cell has. It takes the rows as often as a session does."""
    if depth:
        return _seconds(step, depth - 1)
    take = function("tensors_take", ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p)
    began = time.thread_time()
    for number in range(STEPS):
        step()
        if number % 40 == 0:
            take(False, ctypes.byref(ctypes.c_size_t()))
    return (time.thread_time() - began) / STEPS


def _followed(step: Callable[[], object]) -> float:
    """With the hooks alone, whose cost is too small to find in that of a whole session."""
    is_readable()
    assert function("tensors_start", ctypes.c_bool)()
    try:
        return _seconds(step)
    finally:
        function("tensors_stop", None)()


def run() -> Iterator[Result]:
    import torch

    torch.set_num_threads(1)
    layers = [layer for _ in range(24) for layer in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model, batch = torch.nn.Sequential(*layers), torch.ones(32, 64)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    found = interleave({"plain": partial(_seconds, step), "followed": partial(_followed, step)}, ROUNDS)
    slowdown, text = ratio(found["followed"], found["plain"])
    what = f"Following the memory of a {1e3 * np.median(found['plain']):.1f} ms step"
    yield Result(what, text, "≤ 1.015×", slowdown <= 1.015)

    crowds = {
        "a model": lambda: None,
        "a million rows of plain data": lambda: [{"n": n, "pair": (n, 0.5)} for n in range(1_000_000)],
        "100,000 objects": lambda: [Result(str(n), "") for n in range(100_000)],
        "20,000 tensors": lambda: [torch.ones(1) for _ in range(20_000)],
    }
    gp.memory()  # its own imports
    for name, make in crowds.items():
        crowd = make()
        yield Result(f"`gp.memory()` among {name}", f"{median_seconds(gp.memory, 1):.2f} s")
        del crowd

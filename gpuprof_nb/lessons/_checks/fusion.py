"""Lesson 2: all steps of the springs in one launch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import name_mistake, require
from gpuprof_nb.lessons._checks._watching import profiled

_TICK = np.float32(0.01)
_STEPS = (7, 300)
_START = np.random.default_rng(0).uniform(-1, 1, (2, 256)).astype(np.float32)
# What a loop does in `n` steps: `v` changes the speed and `x` moves. `b` does both from the values of the
# step before, and `s` from those at the start.
_MISTAKES: dict[str, Callable[[int], str]] = {
    "The springs have not moved. The loop must change `x` and `v`, which the last two lines store.": (
        lambda n: ""
    ),
    "That is one step, whatever `steps` is. Put the two lines in a `for` loop.": lambda n: "vx",
    "That is one step too many. Counting from 0, the loop goes on while `step < steps`.": (
        lambda n: "vx" * (n + 1)
    ),
    "That is one step too few. Count from 0, while `step < steps`.": lambda n: "vx" * (n - 1),
    "Only the first line is in the loop. C ignores indentation: put `{ }` around both lines.": (
        lambda n: "v" * n + "x"
    ),
    "The springs move before their speed changes. Change the speed first.": lambda n: "xv" * n,
    "The springs move by their old speed. Move them by the one that you have just worked out.": (
        lambda n: "b" * n
    ),
    "Each step starts from the first values again. In the loop, read `x` and `v`, not the arrays.": (
        lambda n: "s" * n
    ),
}


def _moved(changes: str) -> np.ndarray:
    x, v = _START
    for change in changes:
        pull, speed = _START if change == "s" else (x, v)
        x, v = x + speed * _TICK * (change != "v"), v - pull * _TICK * (change != "x")
    return np.array([x, v])


def verify(simulate: Callable[[cl.CommandQueue, cla.Array, cla.Array, int], object]) -> str:
    queue, found, profiles = _device.queue(), [], []
    for steps in _STEPS:
        position, speed = (cla.to_device(queue, row) for row in _START)
        profiles.append(profiled(partial(simulate, queue, position, speed, steps))[1])
        found.append(np.array([position.get(), speed.get()]))

    def explains(changes: Callable[[int], str]) -> bool:
        return all(
            np.allclose(one, _moved(changes(steps)), rtol=0, atol=2e-6 * steps)
            for steps, one in zip(_STEPS, found, strict=True)
        )

    name_mistake(_MISTAKES, explains)
    require(
        explains(lambda n: "vx" * n),
        "The springs end in the wrong place. Compare your arithmetic with that of `step_springs`: its signs, "
        "and its `0.01f`.",
    )
    kinds = profiles[-1].commands["kind"]
    require("copy" not in set(kinds), "The springs should stay on the device: copy nothing in `simulate`.")
    launches, steps = (kinds == "kernel").sum(), _STEPS[-1]
    require(launches == 1, f"{steps} steps took {launches} launches. Loop inside the kernel, not in Python.")
    return f"{steps} steps took one launch, where the array code takes {4 * steps:,}."

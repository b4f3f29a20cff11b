"""Lesson 2: all steps of the springs in one launch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import profiled

_TICK = np.float32(0.01)


def verify(simulate: Callable[[cl.CommandQueue, cla.Array, cla.Array, int], object]) -> str:
    queue = _device.queue()
    for steps in (1, 300):
        start = np.random.default_rng(steps).uniform(-1, 1, (2, 256)).astype(np.float32)
        position, speed = (cla.to_device(queue, row) for row in start)
        _, profile = profiled(partial(simulate, queue, position, speed, steps))
        found, (x, v) = np.array([position.get(), speed.get()]), start.copy()
        require(
            not np.array_equal(found, start),
            "The springs have not moved. Put the two lines of `step_springs` in a loop, with `x` and `v`.",
        )
        for _ in range(steps):
            v -= x * _TICK
            x += v * _TICK
        require(
            np.allclose(found, [x, v], rtol=0, atol=2e-6 * steps),
            "One step gives the wrong result. Change the speed first, and move by the new speed."
            if steps == 1
            else f"One step is right, but {steps} are not. Loop exactly `steps` times.",
        )
        kinds = profile.commands["kind"]
        require(not (kinds == "copy").any(), "The result is right, but the data should stay on the device.")
        launches = (kinds == "kernel").sum()
        require(launches == 1, f"The result is right, but it took {launches:,} launches. Loop in the kernel.")
    return f"{steps} steps took one launch, where the array code takes {4 * steps:,}."

"""Lesson 5: choosing the kernel to optimise."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._capture.points.calls import region
from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import profiled

_NAMES = ("filter", "resize", "sharpen")
_BODY = "(global uint *x, int rounds) { for (int i = 0; i < rounds; i++) *x = *x * (2 * *x + 1) + i; }"
_UNIT_S = 0.01


def verify(best_kernel: Callable[[Profile], object]) -> str:
    queue = _device.queue()
    kernels = vars(_device.build("".join(f"kernel void {name}{_BODY}" for name in _NAMES)))
    value = cla.zeros(queue, 1, np.uint32)

    def launch(name: str, rounds: int) -> cl.Event:
        event: cl.Event = kernels[name](queue, (1,), None, value.data, np.int32(rounds))
        queue.flush()
        return event

    for name in _NAMES:
        launch(name, 1).wait()
    unit = _device.calibrate(partial(launch, _NAMES[0]), _UNIT_S)

    def pipeline(hidden: str, critical: str, small: str) -> None:
        running = launch(hidden, 10 * unit)
        with region("load"):
            time.sleep(40 * _UNIT_S)
        running.wait()
        launch(critical, 6 * unit)
        launch(small, unit // 10).wait()

    for names in (_NAMES, _NAMES[1:] + _NAMES[:1]):
        _, profile = profiled(partial(pipeline, *names))
        gains = profile.what_if(_NAMES, 0.5).set_index("target")["gain"]
        answer = best_kernel(profile)
        require(isinstance(answer, str), "Return the kernel's name, as text.")
        require(answer in _NAMES, f"`{answer}` is not a kernel. Keep only the rows whose `kind` is `kernel`.")
        require(
            answer == gains.idxmax(),
            f"In a test pipeline you chose `{answer}`, which would gain {gains[str(answer)]:.0%}, while "
            f"`{gains.idxmax()}` would gain {gains.max():.0%}. Rank by `what_if`'s `gain`, not by time.",
        )
    return "In two test pipelines you chose the kernel on the critical path, not the biggest."

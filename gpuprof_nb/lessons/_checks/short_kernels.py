"""Lesson 8: a question for the `commands` table."""

from collections.abc import Callable
from math import isclose
from numbers import Real
from typing import Any

import numpy as np
import pyopencl.array as cla

from gpuprof_nb._api.profile import Profile
from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import profiled

_SOURCE = (
    "kernel void work(global uint *x, int n) { for (int i = 0; i < n; i++) *x = *x * (2 * *x + 1) + i; }"
)
_ROUNDS = (1, 1, 1, 100_000, 200_000, 300_000, 3_000_000)


def verify(share_of_short_kernels: Callable[[Profile, int], Any]) -> str:
    queue, work = _device.queue(), _device.build(_SOURCE).work
    value = cla.zeros(queue, 1, np.uint32)

    def run() -> None:
        for rounds in _ROUNDS:
            work(queue, (1,), None, value.data, np.int32(rounds))
        for _ in range(4):
            value.get()

    _, profile = profiled(run)
    commands = profile.commands
    durations = commands["duration_ns"][commands["kind"] == "kernel"].to_numpy(np.int64)
    for limit_ns in (int(duration) + 1 for duration in np.sort(durations)[[2, 5]]):
        answer, expected = share_of_short_kernels(profile, limit_ns), np.mean(durations < limit_ns)
        require(
            isinstance(answer, Real),
            "Return a number. The columns that you need are `kind` and `duration_ns`.",
        )
        require(0 <= answer <= 1, "Return a share between 0 and 1, not a count or a percentage.")
        require(
            isclose(answer, expected, abs_tol=0.005),
            f"A test profile has {len(durations)} kernels and 4 copies. {expected:.2f} of the kernels are "
            f"short, and you said {answer:.2f}. Count only the rows whose `kind` is `kernel`.",
        )
    return "That works on any profile, live or loaded, from any vendor."

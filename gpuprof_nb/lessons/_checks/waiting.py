"""The tour: a question for `by_line()`."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyopencl.array as cla

from gpuprof_nb._api.profile import Profile
from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import profiled

_SOURCE = (
    "kernel void work(global uint *x) { for (int i = 0; i < 20000000; i++) *x = *x * (2 * *x + 1) + i; }"
)
_CELL = """\
queue.finish()
for _ in range(3): work(queue, (1,), None, value.data)
value.get()
queue.finish()
"""
_FILE = "<cell of the check>"  # a name that passes for the user's, so that its lines are recorded


def verify(longest_wait: Callable[[Profile], Any]) -> str:
    queue = _device.queue()
    names = {"queue": queue, "work": _device.build(_SOURCE).work, "value": cla.zeros(queue, 1, np.uint32)}
    for blank_lines in (0, 3):
        _, profile = profiled(partial(exec, compile("\n" * blank_lines + _CELL, _FILE, "exec"), names))
        lines, answer = profile.by_line().set_index("line"), longest_wait(profile)
        require(
            isinstance(answer, Real), 'Return a line\'s number. `lines["wait_ns"].idxmax()` finds its row.'
        )
        require(
            answer == (expected := lines["wait_ns"].idxmax()),
            f"In a test profile line {expected} waited longest, and you said {answer}. Rank by `wait_ns`, "
            "and return that row's `line`, not its index.",
        )
    return "The line that waits is not the line that launched the work. The next lesson says why."

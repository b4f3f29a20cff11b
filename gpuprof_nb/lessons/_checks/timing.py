"""Lesson 1: timing a kernel from the host."""

import time
from collections.abc import Callable
from numbers import Real
from typing import Any

import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import profiled

_SOURCE = "kernel void probe(global uint *x) { for (uint i = 0; i < 20000000; i++) *x = *x * *x + i; }"
_WARM_UP_S = 0.3


def verify(honest_seconds: Callable[[Callable[[], cl.Event], cl.CommandQueue], Any]) -> str:
    queue, probe = _device.queue(), _device.build(_SOURCE).probe
    value = cla.zeros(queue, 1, "uint32")
    calls: list[tuple[float, cl.Event]] = []  # when each began

    def launch() -> cl.Event:
        time.sleep(0 if calls else _WARM_UP_S)  # as a compiler would
        calls.append((time.perf_counter(), probe(queue, (1,), None, value.data)))
        return calls[-1][1]

    (seconds, returned), profile = profiled(lambda: (honest_seconds(launch, queue), time.perf_counter()))
    require(isinstance(seconds, Real), "Return the number of seconds.")
    require(calls, "Call `launch()` between the two readings of the clock.")
    kernels = profile.commands.query("name == 'probe'")
    awaited = set(profile.dependencies["after"])
    require(
        kernels["id"].iloc[-1] in awaited,
        "`launch()` returns before its kernel has run. Wait with `queue.finish()` before you stop the clock.",
    )
    # The clock ran for longer than has passed since the slow first launch only if it timed that launch.
    require(
        len(calls) > 1 and seconds <= returned - calls[0][0],
        "The first launch is slow, and your time includes it. Launch once before you start the clock.",
    )
    require(
        kernels["id"].iloc[-2] in awaited or kernels["id"].iloc[0] in awaited,
        "The warm-up may still be running when your clock starts. Wait for that launch too.",
    )
    require(
        1e9 * seconds >= kernels["duration_ns"].iloc[-1],
        "That is less than the kernel took. Stop the clock after the wait, not before it.",
    )
    return "You warmed up, waited, and only then timed a launch and the wait for it."

"""Lesson 1: timing a kernel from the host.

An answer is held against bounds that come from the profile of its own run. A busy machine moves the answer
and its bounds alike.
"""

import time
from collections.abc import Callable
from functools import partial
from math import isclose
from numbers import Real
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._capture.points.calls import region
from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import Hint, require
from gpuprof_nb.lessons._checks._watching import profiled

Timer = Callable[[Callable[[], cl.Event], cl.CommandQueue], Any]
_SOURCE = (
    "kernel void probe(global uint *x, int n) { for (int i = 0; i < n; i++) *x = *x * (2 * *x + 1) + i; }"
)
_KERNEL_S = 0.02
_COMPILING_S = (0.2, 0.1, 0.3)  # what the first launch adds on the host, in each trial
_COLD_TIMES = 3  # its length on the device
_SLACK = 0.02  # two clocks do not run at quite the same rate
_COLD = "The first launch is slow, and your time includes it. Launch once, and wait, before the clock starts."


class _Batch(NamedTuple):
    """Launches, and the wait that ends them. A clock around them reads from `least` to `most` seconds."""

    launches: int
    least: float
    most: float


def _batches(profile: Profile) -> list[_Batch]:
    regions = profile.regions
    calls = regions["start_ns"][regions["name"] == "launch"].to_numpy(np.int64)
    kernels = profile.commands.query("name == 'probe'")["id"].to_numpy(np.int64)
    waits = profile.waits.sort_values("id")
    awaited = profile.dependencies.groupby("id")["after"].max().reindex(waits["id"]).fillna(-1)
    batches, first, since = [], 0, 0
    for last_awaited, end in zip(awaited, waits["end_ns"], strict=True):
        if (done := int(np.searchsorted(kernels, last_awaited, "right"))) > first:
            until = np.append(calls[calls > end], profile.regions["end_ns"].max())[0]
            batches.append(_Batch(done - first, (end - calls[first]) / 1e9, (until - since) / 1e9))
            first, since = done, end
    require(
        first == len(calls),
        "`launch()` returns before its kernel has run. Wait with `queue.finish()` before you stop the clock.",
    )
    return batches


def _includes_first(seconds: float, batches: list[_Batch]) -> bool:
    """As a total or a mean of all the launches."""
    launches, least, most = map(sum, zip(*batches, strict=True))
    return any(least <= seconds * count <= most for count in (1, launches))


def _is_total(seconds: float, batches: list[_Batch]) -> bool:
    """Of one batch, or of all from some batch on."""
    spans = [*([one] for one in batches), *(batches[first:] for first in range(len(batches)))]
    totals = (_Batch(*map(sum, zip(*span, strict=True))) for span in spans)
    return any(total.launches > 1 and 0.9 * total.least <= seconds <= total.most for total in totals)


def _judge(seconds: float, on_device: list[float], batches: list[_Batch]) -> None:
    cold, *warm = on_device
    require(warm, _COLD)
    # The device's own clock needs no wait after the warm-up.
    if any(
        isclose(seconds, one, rel_tol=1e-6) for one in (*warm, mean(warm), median(warm), median(on_device))
    ):
        return
    require(not any(isclose(seconds, one, rel_tol=1e-6) for one in (cold, mean(on_device))), _COLD)
    require(
        seconds <= sum(one.most for one in batches),
        "That is longer than your function ran. Return seconds: the later reading minus the earlier one.",
    )
    later = batches[1:]
    if not later or seconds > (1 + _SLACK) * max(*warm, *(one.most / one.launches for one in later)):
        is_cold, is_total = _includes_first(seconds, batches), _is_total(seconds, later)
        if is_cold and is_total:  # the next trial's first launch takes another time, and tells them apart
            return
        require(not is_cold, _COLD)
        require(not is_total, "That is the time of several launches. Divide by their number.")
        require(batches[0].launches > 1, _COLD)
        raise Hint("The warm-up may still be running when your clock starts. Wait for that launch too.")
    require(
        seconds >= (1 - _SLACK) * min(warm),
        "That is less than any of the kernels took. Stop the clock after the wait, and divide only by the "
        "number of launches that it timed.",
    )


def _trial(
    timer: Timer, run: Callable[[int], cl.Event], rounds: int, queue: cl.CommandQueue, compiling_s: float
) -> bool:
    """Whether the answer happens to be a mean with the first launch in it."""
    events: list[cl.Event] = []

    def launch() -> cl.Event:
        with region("launch"):
            time.sleep(0 if events else compiling_s)
            events.append(run(rounds if events else _COLD_TIMES * rounds))
        return events[-1]

    seconds, profile = profiled(partial(region("answer")(timer), launch, queue))
    queue.finish()
    require(isinstance(seconds, Real), "Return the number of seconds.")
    require(events, "Call `launch()` between the two readings of the clock.")
    batches = _batches(profile)
    _judge(seconds, [(event.profile.end - event.profile.start) / 1e9 for event in events], batches)
    return len(batches) > 1 and _includes_first(seconds, batches)


def verify(honest_seconds: Timer) -> str:
    queue, probe = _device.queue(), _device.build(_SOURCE).probe
    value = cla.zeros(queue, 1, np.uint32)

    def run(rounds: int) -> cl.Event:
        event: cl.Event = probe(queue, (1,), None, value.data, np.int32(rounds))
        return event

    rounds = _device.calibrate(run, _KERNEL_S)
    # A delay at the wrong moment can make a wrong answer look right, or a median look like a mean, but not
    # in every trial.
    coincidences = [_trial(honest_seconds, run, rounds, queue, delay) for delay in _COMPILING_S]
    require(not all(coincidences), _COLD)
    return "That is the time of one warm launch, from its start until the device had finished it."

"""What CUDA tracing costs, against torch.profiler. It needs an NVIDIA GPU and PyTorch.

Each variant has a process of its own, since torch.profiler keeps CUPTI once it has run.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio
from benchmarks.training import warm_training_step

ROUNDS = 11
REPEATS = {"training": 20, "launches": 20_000}
VARIANTS = ("plain", "gpuprof", "torch.profiler", "after gpuprof")


@cache
def _work(name: str) -> Callable[[], object]:
    import torch

    return warm_training_step() if name == "training" else partial(torch.zeros(1, device="cuda").add_, 1)


def _seconds_each(name: str, variant: str) -> float:
    import torch

    work = _work(name)
    with ExitStack() as running:
        if variant == "torch.profiler":
            running.enter_context(torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]))
        elif variant != "plain":
            session = running.enter_context(gp.Session(backends="nvidia,host"))
            work()
            if variant == "after gpuprof":
                running.close()
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(REPEATS[name]):
            work()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - began
    if "gpuprof" in variant and (session.profile.commands.empty or any(session.profile.dropped.values())):
        raise RuntimeError(f"the work was not traced whole: {session.profile.notes}")
    return seconds / REPEATS[name]


def _in_process(pool: ProcessPoolExecutor, name: str, variant: str) -> float:
    return pool.submit(_seconds_each, name, variant).result()


def run() -> Iterator[Result]:
    if not gp.devices().query("backend == 'nvidia'")["available"].any() or find_spec("torch") is None:
        yield Result("CUDA tracing", "not run: needs an NVIDIA GPU and PyTorch")
        return
    with ExitStack() as held:
        pools = {one: held.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for one in VARIANTS}
        training, launches = (
            interleave({one: partial(_in_process, pools[one], name, one) for one in VARIANTS}, ROUNDS)
            for name in REPEATS
        )
    median, text = ratio(training["gpuprof"], training["plain"])
    yield Result("A training step, traced", text, "1.02× or less", median <= 1.02)
    yield Result("The same under torch.profiler", ratio(training["torch.profiler"], training["plain"])[1])
    ours, theirs = (1e6 * np.median(launches[one] - launches["plain"]) for one in VARIANTS[1:3])
    measured = (
        f"{ours:.2f} µs against {theirs:.2f} µs; {ratio(launches['gpuprof'], launches['torch.profiler'])[1]}"
    )
    yield Result("Time added to a launch, against torch.profiler", measured, "less", bool(ours < theirs))
    yield Result("Launches after a profile has ended", ratio(launches["after gpuprof"], launches["plain"])[1])

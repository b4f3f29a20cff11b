"""What following child processes costs them."""

import multiprocessing
import os
import site
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, median_seconds, ratio

ROOT = Path(__file__).parents[1]
CHILDREN, LAUNCHES = 64, 1000
# All processes share this clock, so a child can say when it got to its work.
_READY = "import time; print(time.perf_counter())"


def python_start() -> Result:
    """All that an installation adds to a Python start is reading this file."""
    read = partial(site.addpackage, str(ROOT), "gpuprof_nb.pth", set())
    taken_ms = 1e3 * median_seconds(read, 201)
    return Result("Added to a Python start, with no profile", f"{taken_ms:.2f} ms", "1 ms", taken_ms < 1)


def _run(code: str) -> float:
    began = perf_counter()
    return float(subprocess.check_output([sys.executable, "-c", f"{code}\n{_READY}"])) - began


def _fork() -> float:
    (reader, writer), began = os.pipe(), perf_counter()
    if (child := os.fork()) == 0:
        os.write(writer, str(perf_counter() - began).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        seconds = float(pipe.read())
    os.waitpid(child, 0)
    return seconds


def _profiled(work: Callable[[], float]) -> float:
    with gp.Session():
        return work()


def delay(what: str, start: Callable[[], float], rounds: int) -> Result:
    seconds = interleave({"plain": start, "ours": partial(_profiled, start)}, rounds)
    plain_ms, ours_ms = (1e3 * seconds[name].min() for name in ("plain", "ours"))  # other work only adds
    later_ms = ours_ms - plain_ms
    text = f"{later_ms:.1f} ms later than {plain_ms:.0f} ms"
    return Result(f"The start of {what}", text, "20 ms later", later_ms <= 20)


def starts() -> Iterator[Result]:
    yield python_start()
    yield delay("a child that imports no device library", partial(_run, ""), 21)
    yield delay("a child that imports pyopencl, and does not use it", partial(_run, "import pyopencl"), 15)
    import pyopencl  # noqa: F401 (a fork finds it imported)

    yield delay("a fork of a process that has imported pyopencl", _fork, 21)


def _as_a_rank(steps: int = 300) -> None:
    import torch

    torch.distributed.init_process_group("gloo")
    layers = [one for _ in range(6) for one in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(256, 256)
    for step in range(-5, steps):
        if step == 0:
            began = perf_counter()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    if torch.distributed.get_rank() == 0:
        print(perf_counter() - began)
    torch.distributed.destroy_process_group()


def training(rounds: int = 7) -> Iterator[Result]:
    if find_spec("torch") is None:
        yield Result("Two ranks under torchrun", "not run: needs torch")
        return
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    wholes: dict[bool, list[float]] = {False: [], True: []}

    def job(is_profiled: bool) -> float:
        began = perf_counter()
        printed = subprocess.check_output([*command, "-m", __name__], env=os.environ | variables, cwd=ROOT)
        wholes[is_profiled].append(perf_counter() - began)
        return float(printed)

    def profiled() -> float:
        with gp.Session() as session:
            seconds = job(True)
        assert session.profile.steps()["worker"].nunique() == 2
        return seconds

    loops = interleave({"plain": partial(job, False), "ours": profiled}, rounds)
    parts = {"the loop": (loops["ours"], loops["plain"])}
    parts["the whole command"] = np.array(wholes[True][1:]), np.array(wholes[False][1:])
    for part, (ours, plain) in parts.items():
        slowdown, text = ratio(ours, plain)
        what = f"Two ranks under torchrun: {part}, of {np.median(plain):.1f} s"
        yield Result(what, text, "1.05×", slowdown <= 1.05)


def _launch(all_there: "multiprocessing.synchronize.Barrier") -> None:
    from tests.children.work import launch

    launch(LAUNCHES // 2)
    all_there.wait()
    launch(LAUNCHES // 2)


def crowd() -> Result:
    spawning = multiprocessing.get_context("spawn")
    all_there = spawning.Barrier(CHILDREN)
    children = [spawning.Process(target=_launch, args=[all_there]) for _ in range(CHILDREN)]
    with gp.Session() as session:
        for child in children:
            child.start()
        for child in children:
            child.join()
    profile = session.profile
    timed = profile.commands.query("kind == 'kernel' and duration_ns.notna()")
    lost, partial_in = CHILDREN * LAUNCHES - len(timed), profile.stats.get("partial", [])
    text = "; ".join([f"{timed['worker'].nunique()} workers, {lost:,} launches lost", *partial_in])
    what = f"{CHILDREN} children at once, with {LAUNCHES:,} launches each"
    return Result(what, text, "none lost", lost == 0 and not partial_in)


def run() -> Iterator[Result]:
    yield from starts()
    yield from training()
    yield crowd()


if __name__ == "__main__":
    _as_a_rank()

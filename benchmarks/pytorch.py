"""What recording PyTorch's steps costs beside torch.profiler and TraceML, and the phases' accuracy."""

import multiprocessing
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from queue import Empty
from tempfile import TemporaryDirectory
from time import perf_counter, thread_time
from typing import Any

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave, ratio
from gpuprof_nb._model.spans import PHASES

ROUNDS, PEER_ROUNDS = 15, 7
_WAKER = "import time\nwhile True: time.sleep(0.005)"  # as often as stacks are sampled


class Training:
    def __init__(self, name: str, steps: int, model: Any, loss: Callable[[Any], Any], batch: Any) -> None:
        import torch

        self.name, self.steps, self.model, self._loss = name, steps, model, loss
        self._optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
        self._loader = lambda steps: torch.utils.data.DataLoader([*batch] * steps, batch_size=len(batch))
        self.by_hand, self.cpu_seconds = np.zeros(len(PHASES)), 0.0

    def run(self, steps: int = 0, step: Callable[[], AbstractContextManager[Any]] = nullcontext) -> float:
        """Its seconds. Those of each phase are in `by_hand`."""
        loader, times = self._loader(steps or self.steps), []
        cpu_began = thread_time()
        began = asked = perf_counter()
        for batch in loader:
            with step():
                loaded = perf_counter()
                loss = self._loss(batch)
                forward = perf_counter()
                loss.backward()
                backward = perf_counter()
                self._optimizer.step()
                self._optimizer.zero_grad()
                times.append((asked, loaded, forward, backward, perf_counter()))
                loss.item()
            asked = perf_counter()
        self.cpu_seconds = thread_time() - cpu_began
        self.by_hand = np.diff(times).sum(axis=0)
        return asked - began

    def profiled(self) -> tuple[float, float, gp.Profile]:
        """The seconds of the run, and from its end to the table."""
        with gp.Session() as session:
            seconds, ended = self.run(), perf_counter()
        assert not session.profile.by_operator().empty
        return seconds, perf_counter() - ended, session.profile


def small() -> Training:
    import torch

    model = torch.nn.Sequential(
        *(one for _ in range(24) for one in (torch.nn.Linear(64, 64), torch.nn.Tanh()))
    )
    return Training(
        "24 small layers", 500, model, lambda batch: model(batch).square().mean(), torch.randn(32, 64)
    )


def real() -> Training:
    import torch
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    tokens = torch.randint(50_000, (1, 32))
    return Training("DistilGPT2", 5, model, lambda batch: model(batch, labels=batch).loss, tokens)


def ours(training: Training, rounds: int = ROUNDS) -> Iterator[Result]:
    waits, errors, held_up = [], [], []

    def profiled() -> float:
        seconds, wait, profile = training.profiled()
        steps = profile.steps()
        shares = steps[[f"{name}_ns" for name in PHASES]].sum() / (steps["end_ns"] - steps["start_ns"]).sum()
        waits.append(wait)
        held_up.append(1 - training.cpu_seconds / seconds)
        errors.append(100 * np.abs(shares.to_numpy(float) - training.by_hand / seconds).max())
        return seconds

    def beside_a_waker() -> float:
        with subprocess.Popen([sys.executable, "-S", "-c", _WAKER]) as waker:
            try:
                return training.run()
            finally:
                waker.kill()

    seconds = interleave({"plain": training.run, "ours": profiled, "waker": beside_a_waker}, rounds)
    slowdown, text = ratio(seconds["ours"], seconds["plain"])
    each_ms = 1e3 * np.median(seconds["plain"]) / training.steps
    what = f"{training.name}, {training.steps} steps of {each_ms:.3g} ms"
    yield Result(f"{what}: a step", text, "1.03×", slowdown <= 1.03)
    yield Result(f"{what}: the loop's wait for the GIL", f"{100 * np.median(held_up):.1f}% of the run")
    yield Result(f"{what}: beside a process that only wakes", ratio(seconds["waker"], seconds["plain"])[1])
    yield Result(f"{what}: to the operator table", f"{np.median(waits):.2f} s", "1 s", np.median(waits) <= 1)
    yield Result(
        f"{what}: worst phase's share", f"{max(errors):.2f} points off", "3 points", max(errors) <= 3
    )


def torch_profiler(training: Training) -> Iterator[Result]:
    """On fewer steps, since its table takes minutes for all."""
    import torch

    steps, waits = max(2, training.steps // 25), {False: [], True: []}

    def profiled(in_full: bool) -> float:
        with torch.profiler.profile(record_shapes=in_full, with_stack=in_full) as profiler:
            seconds, ended = training.run(steps), perf_counter()
        profiler.key_averages()
        waits[in_full].append(perf_counter() - ended)
        return seconds

    names = {"torch.profiler": False, "torch.profiler with stacks and shapes": True}
    variants = {name: partial(profiled, in_full) for name, in_full in names.items()}
    seconds = interleave({"plain": partial(training.run, steps), **variants}, PEER_ROUNDS)
    for name, in_full in names.items():
        table = f"{np.median(waits[in_full]) / np.median(seconds['plain']):.2g} times the run to its table"
        yield Result(f"{training.name}: {name}", f"{ratio(seconds[name], seconds['plain'])[1]}; {table}")


def _under_traceml(training: Training, port: int, folder: str, answers: Any) -> None:
    """In a child, since it patches PyTorch for good."""
    import traceml_ai as traceml

    training.run(2)
    plain = training.run()
    traceml.init(
        aggregator_host="127.0.0.1", aggregator_port=port, logs_dir=folder, on_missing_aggregator="raise"
    )
    answers.put((training.run(step=partial(traceml.trace_step, training.model)), plain))


def traceml(training: Training) -> Iterator[Result]:
    if find_spec("traceml_ai") is None:
        yield Result(f"{training.name}: TraceML", "not run: pip install traceml-ai")
        return
    forking = multiprocessing.get_context("fork")
    answers, pairs = forking.Queue(), []
    for _ in range(PEER_ROUNDS):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        serve = [sys.executable, "-m", "traceml_ai.launcher.cli", "serve", "--aggregator-port", str(port)]
        serve += ["--aggregator-bind-host", "127.0.0.1"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with TemporaryDirectory() as folder, subprocess.Popen(serve, cwd=folder, **pipes) as server:
            any(b"ready" in line for line in server.stdout)  # or its start would slow the plain run
            child = forking.Process(target=_under_traceml, args=(training, port, folder, answers))
            child.start()
            try:
                pairs.append(answers.get(timeout=60))
            except Empty:
                yield Result(f"{training.name}: TraceML", "not measured: no answer in 60 s")
                return
            finally:
                child.kill()
                child.join()
                server.kill()
    yield Result(f"{training.name}: TraceML, which has no operators", ratio(*np.array(pairs).T)[1])


def run() -> Iterator[Result]:
    if not (find_spec("torch") and find_spec("transformers")):
        yield Result("PyTorch", "not run: needs torch and transformers")
        return
    import torch

    torch.set_num_threads(1)
    for training in (small(), real()):
        for measure in (ours, torch_profiler, traceml):
            yield from measure(training)

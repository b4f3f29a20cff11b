"""Ranking very many targets gives what a replay of each gives, without making one for each."""

import random
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from benchmarks import varied
from gpuprof_nb._analysis.replay import contraction, questions, sweep
from gpuprof_nb._analysis.replay.graph import Graph
from gpuprof_nb._analysis.replay.questions import Replay
from tests.analysis.replay.simulated import gains, run, true_gain

SPEEDUPS = [0.3, 1.0, 0.0, 0.7]


def program_of_many_names(seed, length, threads=1):
    def program(m):
        dice, launched = random.Random(seed), []
        queues, reach, names = dice.choice([1, 2, 6]), dice.choice([3, 40]), dice.choice([15, length])

        def steps(count, depth):
            for _ in range(count):
                m.work(dice.uniform(0.01, 3))
                some = dice.sample(launched[-reach:], min(len(launched), dice.randrange(3)))
                what = dice.choice(["launch"] * 6 + ["wait", "mark", "region", "region"])
                if what == "launch" or not launched:
                    where = {"queue": dice.randrange(queues), "device": dice.choice(["gpu", "other"])}
                    name, ms, line = f"k{dice.randrange(names)}", dice.uniform(0.1, 9), dice.randrange(names)
                    launched.append(m.launch(name, ms, after=some, line=line + 1, **where))
                elif what == "wait":
                    m.wait(launched[-1], *some)
                elif what == "mark":
                    m.mark("done")
                elif depth < 3:
                    with ExitStack() as stack:
                        if threads > 1 and not depth:
                            stack.enter_context(m.thread(2 + dice.randrange(threads - 1)))
                        stack.enter_context(m.region(f"r{dice.randrange(names)}"))
                        steps(3, depth + 1)

        steps(length, 0)
        m.join()

    return program


def recordings_of(seed, length):
    """Some with threads, overlapping kernels, an unordered queue or a skewed clock."""
    program = program_of_many_names(seed, length, threads=[1, 3, 1, 12][seed % 4])
    recording = run(program, concurrent=seed % 3 == 0, unordered=[1])._recording
    skew = np.random.default_rng(seed).integers(-20_000, 20_000, len(recording.commands)) * (seed % 2)
    moved = {edge: recording.commands[edge] + skew for edge in ("start_ns", "end_ns")}
    commands = recording.commands.assign(**moved)
    return replace(recording, duration_ns=recording.duration_ns + 20_000).with_tables(commands=commands)


@pytest.mark.parametrize("few_edges", [1, 100])
@pytest.mark.parametrize("seed", range(8))
def test_every_gain_is_that_of_a_replay(seed, few_edges, monkeypatch):
    monkeypatch.setattr(contraction, "_FEW_EDGES", few_edges)
    monkeypatch.setattr(contraction, "_MOST_VALUES", 20_000)
    monkeypatch.setattr(sweep, "_PARTS_AT_ONCE", 100)
    monkeypatch.setattr(questions, "_MOST_REPLAYED", 1)
    replay = Replay(recordings_of(seed, 60))
    whole, curves = replay.goals.whole, replay.ranked(replay.targets.all, replay.goals.whole, SPEEDUPS)
    assert sum(curve.gains[1] > 0 for curve in curves) > 5
    for target, found in curves:
        work = replay.targets.work(target)
        assert found == approx([whole.gain(replay.graph.replay(work, one)) for one in SPEEDUPS], abs=1e-10)


def test_it_predicts_what_running_the_shorter_program_gives():
    program = program_of_many_names(5, 40)
    for target, _, _, speedup, gain, *_ in run(program).what_if(speedups=0.6).to_numpy()[::9]:
        assert gain == approx(true_gain(program, target, speedup), abs=1e-6), target


@pytest.mark.parametrize(
    "shape", [name for name in varied.SHAPES if name not in ("metrics", "progress points")]
)
def test_the_edges_visited_grow_no_faster_than_n_log_n(shape, monkeypatch):
    visited = []

    def count(owner, method, edges):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args: visited.append(edges(*args)) or original(*args))

    monkeypatch.setattr(contraction, "_FEW_EDGES", 20)
    count(Graph, "replay", lambda graph, *_: len(graph.unchanged().costs))
    count(contraction._Round, "carry", lambda _, changes: len(changes.edge))
    count(contraction.Contraction, "shortest", lambda own, _, changes: len(own._rest.length) * changes)

    def cost(size):
        visited.clear()
        varied.profile(varied.SHAPES[shape], size).what_if(speedups=1)
        return sum(visited)

    assert cost(800) < 7 * cost(200)  # as the square, it would be 16


def test_the_main_thread_joins_any_number_of_threads():
    def program(m):
        for number in range(200):
            with m.thread(2 + number), m.region("long" if number else "short"):
                m.work(50 + number / 100 if number else 40)
        m.join()
        with m.region("after"):
            m.work(30)

    assert gains(run(program), "long", [1]) == approx([true_gain(program, "long", 1)], abs=1e-6)

"""What holds for any program, checked on seeded random ones."""

import random
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from gpuprof_nb import Profile
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.replay.prediction import predict
from gpuprof_nb._analysis.replay.questions import SPEEDUPS, Replay
from gpuprof_nb._model.tables import plain
from tests.analysis.replay.simulated import gains, run, true_gain

SEEDS = range(12)


def random_program(seed, threads=1):
    def program(m):
        dice, launched = random.Random(seed), []

        def steps(count, depth):
            for _ in range(count):
                m.work(dice.uniform(0.01, 3))
                some = dice.sample(launched[-6:], min(len(launched), dice.randrange(3)))
                what = dice.choice(["launch"] * 4 + ["wait", "mark", "region"])
                if what == "launch" or not launched:
                    where = {"queue": dice.randrange(2), "device": dice.choice(["gpu", "other"])}
                    name, ms, line = dice.choice("abc"), dice.uniform(0.1, 9), dice.randrange(2, 5)
                    launched.append(m.launch(name, ms, after=some, line=line, **where))
                elif what == "wait":
                    m.wait(launched[-1], *some)
                elif what == "mark":
                    m.mark("done")
                elif depth < 3:
                    with ExitStack() as stack:
                        if threads > 1 and not depth:
                            stack.enter_context(m.thread(2 + dice.randrange(threads - 1)))
                        stack.enter_context(m.region(dice.choice(["outer", "inner"])))
                        steps(5, depth + 1)

        steps(40, 0)
        m.join()

    return program


def untidy(seed):
    """Threads, overlapping kernels, and device times that a skewed clock has moved."""
    recording = run(random_program(seed, threads=3), concurrent=seed % 2, unordered=[1])._recording
    skew = np.random.default_rng(seed).integers(-20_000, 20_000, len(recording.commands))
    moved = {edge: recording.commands[edge] + skew for edge in ("start_ns", "end_ns")}
    commands = recording.commands.assign(**moved)
    return replace(recording, duration_ns=recording.duration_ns + 20_000).with_tables(commands=commands)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_predicts_what_running_the_shorter_program_gives(seed):
    program = random_program(seed)
    for target, _, _, speedup, gain, *_ in run(program).what_if(speedups=[0.3, 1]).to_numpy():
        assert gain == approx(true_gain(program, target, speedup), abs=1e-6), (target, speedup)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_speed_up_gives_back_the_recording(seed):
    recording = untidy(seed)
    replay = Replay(recording)
    for target in replay.targets.all[::3]:
        predicted = predict(recording, replay.graph, replay.targets.work(target), 0.0).recording
        assert predicted.duration_ns == recording.duration_ns
        for name in ("commands", "waits", "regions", "marks"):
            pd.testing.assert_frame_equal(getattr(predicted, name), getattr(recording, name))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gain_never_falls_and_never_exceeds_the_speed_up(seed):
    replay = Replay(untidy(seed))
    whole, most = replay.goals.whole, []
    for target in replay.targets.all:
        # Every replay is run here, so this also checks the shortcuts that `what_if` takes.
        work = replay.targets.work(target)
        found = np.array([whole.gain(replay.graph.replay(work, speedup)) for speedup in SPEEDUPS])
        assert (np.diff(found, prepend=0) >= -1e-12).all()
        assert (found <= np.array(SPEEDUPS) + 1e-12).all()
        assert replay.curve(target, whole, SPEEDUPS).gains == approx(found, abs=1e-9)
        most += [found[-1]] * target.is_command
    assert replay.best(lambda one: one.is_command).gains == approx([max(most)])


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_the_predicted_timeline_is_the_shorter_programs_and_its_critical_path_spans_it(seed):
    program = random_program(seed)
    replay, true = Replay(run(program)._recording), run(program, "a", 0.6)._recording
    (target,) = replay.targets.named("a")
    predicted = predict(replay.recording, replay.graph, replay.targets.work(target), 0.6)
    commands = predicted.recording.commands
    for column in ("enqueued_ns", "start_ns", "end_ns"):
        assert plain(commands[column]) == approx(plain(true.commands[column]), abs=100)
    on_device = [plain(commands[edge])[predicted.critical_commands] for edge in ("start_ns", "end_ns")]
    starts, ends = map(np.append, on_device, predicted.critical_host)
    assert (length(starts, ends), (ends - starts).sum()) == approx([true.duration_ns] * 2, abs=100)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_dependencies_that_make_no_sense_neither_hang_nor_fail(seed):
    recording = untidy(seed)
    pairs = np.random.default_rng(seed).integers(-2, len(recording.commands) + 20, (60, 2))
    profile = Profile(recording.with_tables(dependencies=pd.DataFrame(pairs, columns=["id", "after"])))
    assert all(0 <= gain <= 1 for gain in gains(profile, None, [1]))

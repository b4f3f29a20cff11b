"""What-if on host lines and functions, and across threads, against running the shorter program."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from pytest import approx

from gpuprof_nb import Profile
from gpuprof_nb._analysis.replay.prediction import predict
from gpuprof_nb._analysis.replay.questions import SPEEDUPS, Replay
from gpuprof_nb._model.records import Source
from tests.analysis.replay.simulated import ASLEEP, MS, Machine, gains, run, true_gain

LINE = "In[1] line 10"


def serial(m):
    for _ in range(30):
        m.work(20, 10)
        m.work(7, 11)
        m.work(6, 20)
        m.wait(m.launch("kernel", 12))


def beside_a_kernel(m):
    for _ in range(20):
        running = m.launch("kernel", 18)
        m.work(30, 10)
        m.wait(running)


def short_steps(m):
    for _ in range(400):
        m.work(1, 10)
        running = m.launch("kernel", 2)
        m.work(1.5, 20)
        m.wait(running)


def prefetching(m):
    for _ in range(20):
        with m.resumed(2):
            m.work(35, 10)
            made_ns = m.now
        m.block(made_ns)
        m.work(4, 20)
        m.wait(m.launch("kernel", 16))


def pooled(m):
    for _ in range(20):
        for thread, ms, line in (2, 30, 10), (3, 18, 20):
            with m.thread(thread):
                m.work(ms, line)
        m.join()
        m.work(12, 30)


def a_thread_for_each_step(m):
    for step in range(15):
        m.work(15, 30)
        with m.thread(2 + step):
            m.work(60, 10)
        m.work(30, 20)
        m.join()


def called_back(m):
    for _ in range(20):
        m.block(m.end_of(m.launch("kernel", 30)))
        m.work(10, 10)


def beside_a_background_thread(m):
    """It never stops, and nothing waits for it."""
    serial(m)
    end_ns = m.now
    with m.resumed(2):
        m.work(end_ns / 1e6, 50)


def ending_with_a_worker_by_chance(m):
    with m.thread(2), m.region("side"):
        m.work(99.9, 20)
    m.work(100, 10)
    m.wait(m.launch("kernel", 100))


def sampled(program, seed=0):
    program(machine := Machine())
    return machine.sampled(seed)


CASES = [
    *((serial, target) for target in (LINE, "In[1] line 20", "f1", "kernel")),
    (beside_a_kernel, LINE),
    *((short_steps, target) for target in (LINE, "f2")),
    *((prefetching, target) for target in (LINE, "f2", "kernel")),
    *((pooled, target) for target in (LINE, "f2", "f3")),
    *((a_thread_for_each_step, target) for target in (LINE, "f2", "f3")),
    (called_back, "kernel"),
    (beside_a_background_thread, LINE),
]


@pytest.mark.parametrize(("program", "target"), CASES)
def test_it_predicts_what_running_the_shorter_program_gives(program, target):
    true = [true_gain(program, target, speedup) for speedup in (0.3, 0.6)]
    errors = np.abs(
        [np.subtract(gains(sampled(program, seed), target, [0.3, 0.6]), true) for seed in range(4)]
    )
    assert errors.mean() < 0.02
    assert errors.max() < 0.04


def test_a_thread_that_was_seen_working_did_not_wait_for_one_that_ended_just_then():
    assert gains(run(ending_with_a_worker_by_chance), "side", [0.5])[0] > 0.1  # all that timing can say
    assert gains(sampled(ending_with_a_worker_by_chance), "side", [0.5]) == [0]


@pytest.mark.parametrize("target", [LINE, "f3"])
def test_threads_that_get_the_same_number_in_turn(target):
    recording = sampled(a_thread_for_each_step)._recording
    rows = recording.host_samples
    profile = Profile(recording.with_tables(host_samples=rows.assign(thread=rows["thread"].clip(upper=2))))
    assert gains(profile, target, [0.3]) == approx([true_gain(a_thread_for_each_step, target, 0.3)], abs=0.02)
    assert profile.by_line().set_index("line")["host_ns"][10] == approx(15 * 60e6, rel=0.05)


def reported_on(m, pause, reports=None):
    """Unless it makes a fixed number of reports, the thread stops when the kernel has ended."""
    running = m.launch("kernel", 1010)
    with m.thread(2):
        for _ in range(reports or m.end_of(running) // (20 * MS) + 1):
            getattr(m, pause)(m.now + 20 * MS)
            m.mark("done")
    m.wait(running)
    m.join()


@pytest.mark.parametrize("pause", ["sleep", "block"])
def test_a_thread_that_only_reports_on_a_kernel_stops_with_it(pause):
    recording = sampled(program := partial(reported_on, pause=pause))._recording
    true, rows = true_gain(program, "kernel", 0.5), recording.host_samples
    unsampled = recording.with_tables(host_samples=rows[rows["thread"] == 1])
    for profile in map(Profile, (recording, unsampled)):
        assert gains(profile, "kernel", [0.5]) + gains(profile, "kernel", [0.5], "done") == approx(
            [true, true], abs=0.02
        )


@pytest.mark.parametrize("reports", [40, 60])
def test_a_thread_that_reports_on_its_own_work_keeps_its_length(reports):
    program = partial(reported_on, pause="sleep", reports=reports)
    assert gains(sampled(program), "kernel", [0.5]) == approx([true_gain(program, "kernel", 0.5)], abs=0.02)


def test_a_line_that_waits_for_another_thread_has_nothing_to_gain():
    assert gains(sampled(pooled), "In[1] line 98", [1])[0] < 0.03


@pytest.mark.parametrize("program", [serial, pooled, prefetching, called_back])
def test_no_speed_up_gives_back_the_recording_and_the_shortcuts_hold(program):
    replay = Replay(recording := sampled(program)._recording)
    whole = replay.goals.whole
    for target in replay.targets.all:
        work = replay.targets.work(target)
        assert predict(recording, replay.graph, work, 0.0).recording.commands.equals(recording.commands)
        found = [whole.gain(replay.graph.replay(work, speedup)) for speedup in SPEEDUPS]
        assert replay.curve(target, whole, SPEEDUPS).gains == approx(found, abs=1e-9)
        if found[-1]:
            assert replay._swept([target], SPEEDUPS)[0].gains == approx(found, abs=1e-9)


def test_the_best_target_is_the_line_and_not_what_calls_it():
    profile = sampled(serial)
    assert f"Best target: {LINE} · line" in repr(profile)
    assert profile.what_if(speedups=1)["target"].iloc[-1] == "In[1] line 9"
    assert profile.what_if("f1()", 1)[["target", "kind"]].to_numpy().tolist() == [["f1", "function"]]


def test_a_function_is_the_best_target_where_its_time_is_spread_over_its_lines():
    def spread(m):
        for line in [*range(10, 20)] * 10:
            m.work(8, line)
        m.wait(m.launch("kernel", 150))

    assert "Best target: f1 · function" in repr(sampled(spread))


def test_few_samples_give_a_range_that_holds_the_truth():
    def brief(m):
        m.work(12, 10)
        m.wait(m.launch("kernel", 8))

    (low, high), *_ = sampled(brief).what_if(LINE, 1)[["gain_low", "gain_high"]].to_numpy()
    assert low < 0.6 < high
    assert "% to " in repr(sampled(brief))


def test_a_wait_for_something_unrecorded_gives_a_range_up_to_the_kernels_gain():
    def blind(m):
        m.wait(until=[m.launch("kernel", 80)])
        m.work(20)

    found = run(blind).what_if("kernel", 0.5)
    assert found[["gain", "gain_low", "gain_high"]].to_numpy().tolist() == [approx([0, 0, 0.4])]


def test_a_wait_that_ran_later_commands_stops_once_it_has_nothing_to_wait_for():
    def double_buffered(m):
        launched = []
        for _ in range(20):
            for in_use in launched[-2:-1]:
                m.wait(in_use, until=launched[-1:] if m.end_of(in_use) > m.now else ())
            m.work(15)
            launched.append(m.launch("kernel", 30))
        m.wait(launched[-1])

    truth = partial(true_gain, double_buffered, "kernel")
    assert gains(run(double_buffered), "kernel", [0.3, 0.6]) == approx([truth(0.3), truth(0.6)], abs=0.01)


def paced(m, kernel_ms=(25,), is_fixed=False):
    m.work(100, 20)
    began = m.now
    for step in range(1, 21):
        m.work(6, 10)
        m.wait(m.launch("kernel", kernel_ms[step % len(kernel_ms)]))
        m.sleep(m.now + 15 * MS if is_fixed else began + 50 * MS * step)


def with_sleep(program, *lines):
    """Those lines end at that of the sleep."""
    text = "\n" * (ASLEEP - len(lines)) + "\n".join(lines)
    return Profile(replace(sampled(program)._recording, sources={"cell": Source("In[1]", text)}))


@pytest.mark.parametrize(
    ("program", "lines"),
    [
        (paced, ["time.sleep(max(0, began + 0.05 * step - time.perf_counter()))"]),
        (paced, ["if (left := due - time.monotonic()) > 0:", "    time.sleep(left)"]),
        (partial(paced, kernel_ms=(20, 31, 24, 27)), ["sleep(pause)"]),
        (partial(paced, is_fixed=True), ["began = time.time() - 1", "time.sleep(0.015)"]),
        (partial(paced, kernel_ms=(20, 31, 24, 27), is_fixed=True), ["sleep(pause)"]),
    ],
    ids=["a clock", "a clock further up", "steady ends", "fixed", "fixed after varying work"],
)
def test_a_loop_that_sleeps_until_a_deadline_gains_only_before_it(program, lines):
    profile = with_sleep(program, *lines)
    for target in ("kernel", LINE, "f2"):
        assert gains(profile, target, [0.6]) == approx([true_gain(program, target, 0.6)], abs=0.02), target
    caveat = profile.what_if("kernel", 1)["caveat"].fillna("")[0]
    assert (f"deadline at In[1] line {ASLEEP}" in caveat) == (true_gain(program, "kernel", 0.6) == 0)


@pytest.mark.parametrize("length", ["0.02", "20 / 1000", "2e-2"])
def test_a_sleep_whose_length_is_a_number_has_no_deadline_however_steadily_it_ends(length):
    profile = with_sleep(partial(paced, kernel_ms=(20, 31, 24, 27)), f"time.sleep({length})")
    assert gains(profile, "kernel", [0.5]) == approx([20 * 25.5 / 2 / 1100], abs=0.01)


def test_kernels_that_ran_together_get_a_range_that_holds_whether_or_not_they_took_turns():
    def forked(m):
        m.wait(m.launch("long", 48, queue=0), m.launch("short", 36, queue=1))
        m.wait(m.launch("last", 8))

    found = run(forked, concurrent=True).what_if("long", 0.6)
    # Side by side, it ends with the short one. In turns, they did 30 ms and 18 ms of work.
    assert found[["gain", "gain_low", "gain_high"]].to_numpy().tolist() == [
        approx([12 / 56, 12 / 56, 18 / 56])
    ]


def test_tasks_of_two_lengths_that_change_threads_now_and_then_have_no_deadline():
    def swapping(m):
        for step in range(16):
            for thread, name, ms in (2 + step // 8, "long", 30), (3 - step // 8, "short", 18):
                with m.thread(thread), m.region(name):
                    m.sleep(m.now + ms * MS)
            m.join()
            m.wait(m.launch("kernel", 10))

    assert gains(sampled(swapping), "long", [0.3]) == approx([9 / 40], abs=0.01)

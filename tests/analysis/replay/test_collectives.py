"""Who came last in each step, what that cost, and what-if across ranks."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gpuprof_nb as gp
from gpuprof_nb._analysis.replay.prediction import predict
from gpuprof_nb._analysis.replay.questions import SPEEDUPS, Replay
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.result.timeline import Timeline
from tests.analysis.replay.ranks import ALL_REDUCE, COMPUTE, LOAD, MS, REDUCE, STALL, STEPS, Job
from tests.analysis.replay.simulated import gains
from tests.made_up import METRICS, MadeUp

either = pytest.mark.parametrize("on_host", [False, True], ids=["NCCL", "gloo"])
# Rank 0 loads for 6 ms, and so has 14 ms to wait for rank 1, which stalls for 20.
STALLING = {
    "load": lambda rank, _: 6 * (rank != 1),
    "stall": lambda rank, _: 20 * (rank == 1),
    "compute": lambda *_: 30,
    "log": lambda *_: 2,
}


def finding(profile, kind):
    (found,) = profile.findings().query("kind == @kind").itertuples()
    return found


@either
@pytest.mark.parametrize(("ranks", "skew_ms"), [(2, 0), (3, 0), (2, 40)])
def test_each_step_says_who_came_last_and_how_long_the_others_waited(on_host, ranks, skew_ms):
    steps = Job(ranks, on_host, **STALLING).profile(skew_ms).communication()
    assert steps["step"].tolist() == list(range(STEPS))
    exposed = round((4 + 14 * (ranks - 1) / ranks) * MS)
    assert steps.iloc[:, 1:].drop_duplicates().to_numpy().tolist() == [
        [1, exposed, "rank 1", 14 * MS, 4 * MS]
    ]


@either
def test_the_finding_names_the_late_rank_and_the_line_that_made_it_late(on_host):
    profile = Job(2, on_host, **STALLING).profile()
    late = finding(profile, "late rank")
    assert (late.at_stake_ns, late.file, late.line) == (STEPS * 14 * MS, "train.py", STALL)
    assert late.evidence.startswith("Rank 1 came last in 10 of 10 steps, and the other waited 140 ms")
    assert "longer in time.sleep at train.py line 2" in late.evidence
    exposed = finding(profile, "exposed communication")
    assert (exposed.at_stake_ns, exposed.line) == (STEPS * 4 * MS, REDUCE)


def test_without_samples_it_names_the_phase_or_the_kernel():
    assert "in its data phase" in finding(Job(**STALLING).profile(sampled=False), "late rank").evidence
    late = finding(Job(compute=lambda rank, _: 30 + 10 * rank).profile(), "late rank")
    assert late.line == COMPUTE and "90 ms longer than theirs, most of all in compute" in late.evidence


@either
def test_ranks_that_are_late_by_turns_or_never(on_host):
    profile = Job(2, on_host, compute=lambda rank, step: 10 + 10 * (rank == step % 2)).profile()
    assert profile.communication()["last"].tolist() == ["rank 0", "rank 1"] * (STEPS // 2)
    assert "by turns" in (late := finding(profile, "late rank")).evidence and pd.isna(late.line)
    even = Job(2, on_host, compute=lambda *_: 10).profile()
    assert even.communication()["last"].isna().all() and "late rank" not in set(even.findings()["kind"])


@either
@pytest.mark.parametrize("skew_ms", [0, 5])
def test_what_if_predicts_what_running_all_the_ranks_again_gives(on_host, skew_ms):
    profile = (job := Job(3, on_host, **STALLING)).profile(skew_ms)
    for target in ("communication", *(f"train.py:{line}" for line in (LOAD, STALL, COMPUTE))):
        saved = [job.duration_ns - Job(3, on_host, (target, s), **STALLING).duration_ns for s in (0.5, 1)]
        true = [ns / profile.stats["duration_ns"] for ns in saved]
        assert gains(profile, target, [0.5, 1]) == approx(true, abs=0.01), target
    assert gains(profile, f"train.py:{LOAD}", [1]) == approx([0], abs=0.002)  # only those that wait have it
    assert "only in collectives" in profile.what_if("communication", 1)["caveat"][0]


@either
def test_the_predicted_timeline_and_the_shortcuts_hold_across_ranks(on_host):
    replay = Replay(recording := Job(2, on_host, **STALLING).profile()._recording)
    whole = replay.goals.whole
    for target in replay.targets.all:
        work = replay.targets.work(target)
        assert predict(recording, replay.graph, work, 0.0).recording.commands.equals(recording.commands)
        found = [whole.gain(replay.graph.replay(work, speedup)) for speedup in SPEEDUPS]
        assert replay.curve(target, whole, SPEEDUPS).gains == approx(found, abs=1e-9)
        if found[-1]:
            assert replay._swept([target], SPEEDUPS)[0].gains == approx(found, abs=1e-9)
    (stall,) = replay.targets.named(f"train.py:{STALL}")
    sooner = predict(recording, replay.graph, replay.targets.work(stall), 0.5).recording
    rows = sooner.spans if on_host else sooner.commands.query("name == @ALL_REDUCE")
    waiting = rows.query("worker == 'rank 0'")
    assert ((waiting["end_ns"] - waiting["start_ns"]) / MS).tolist() == approx([4 + 4] * STEPS, abs=0.6)


@either
def test_one_rank_alone_has_a_row_a_finding_and_a_target_but_blames_no_one(on_host):
    profile = gp.Profile(Job(2, on_host, **STALLING).alone(0))
    rows = profile.breakdown().query("kind == 'communication'")
    assert rows[["line", "time_ns"]].to_numpy().tolist() == [[REDUCE, STEPS * 18 * MS]]
    assert finding(profile, "exposed communication").at_stake_ns == STEPS * 18 * MS
    assert profile.communication()[["last", "wait_ns", "transfer_ns"]].isna().all(axis=None)
    found = profile.what_if("communication", 1)
    assert found["gain"][0] == approx(18 / 56) and "not in this profile" in found["caveat"][0]


def test_what_a_kernel_hides_is_not_exposed_and_collectives_have_a_lane():
    made_up = MadeUp()
    made_up.command("matmul", 0, 60 * MS)
    made_up.command(ALL_REDUCE, 10 * MS, 30 * MS, queue=1)
    made_up.command(ALL_REDUCE, 50 * MS, 100 * MS, queue=2)
    live, _ = Feed(METRICS, 10 * MS).update(made_up.snapshot(100 * MS), 100 * MS)
    profile = made_up.profile(100 * MS)
    assert finding(profile, "exposed communication").at_stake_ns == 40 * MS
    for lanes in live["lanes"], Timeline(profile._recording).lanes:
        assert [label for _, label in lanes] == ["queue 0", "collectives", "host waits"]


def test_a_backward_pass_waits_only_from_its_last_call():
    made_up = MadeUp()
    made_up.step(0, 100 * MS, backward=(10 * MS, 90 * MS))
    for start, end in (20, 30), (50, 88), (70, 80):
        made_up.span("collective", "gloo:all_reduce", start * MS, end * MS, thread=9)
    live, _ = Feed(METRICS, 10 * MS).update(made_up.snapshot(100 * MS), 100 * MS)
    profile = made_up.profile(100 * MS)
    assert profile.communication()["exposed_ns"].tolist() == [18 * MS]
    assert gains(profile, "communication", [1]) == approx([0.18])
    for lanes in live["lanes"], Timeline(profile._recording).lanes:
        assert [label for _, label in lanes][-2:] == ["collectives", "host waits"]


def test_each_rank_has_a_lane_for_its_collectives():
    for on_host, own in (False, ["collectives", "waits"]), (True, []):
        lanes = Timeline(Job(2, on_host, **STALLING).profile()._recording).lanes
        assert [label for _, label in lanes] == ["rank 0", *own, "rank 1", *own]


@pytest.mark.parametrize(("name", "ns"), [("sampled_rank-0", 336_983_000), ("nccl_data", 39_559_468)])
def test_real_traces(traces, name, ns):
    profile = gp.load(traces / f"hta/{name}.json.gz")
    assert profile.breakdown().query("kind == 'communication'")["time_ns"].sum() == ns
    assert finding(profile, "exposed communication").at_stake_ns == ns


def test_without_steps_the_thread_that_runs_the_users_code_is_the_one_that_waits():
    profile = Job(2, True, has_steps=False, **STALLING).profile()
    assert "came last in 10 of 10 collectives" in finding(profile, "late rank").evidence
    assert gains(profile, f"train.py:{STALL}", [1]) == approx([14 / 56], abs=0.01)
    assert REDUCE not in [int(name[-1]) for name in profile.what_if().query("kind == 'line'")["target"]]


@pytest.mark.parametrize(("worked_ms", "exposed_ms"), [(60, 20), (100, 0)])
def test_a_thread_that_works_on_is_held_up_only_once_it_waits(worked_ms, exposed_ms):
    made_up = MadeUp()
    made_up.span("collective", "gloo:all_reduce", 0, 80 * MS, thread=9)
    for since, until, line, call in (0, worked_ms, 1, "torch.mm"), (worked_ms, 100, 2, "work.wait"):
        times = range(since * MS + 5 * MS // 2, until * MS, 5 * MS)
        made_up.host_samples(
            list(times) or np.empty(0, int), made_up.stack(("<module>", "cell.py", line, call))
        )
    profile = made_up.profile(100 * MS)
    assert profile.communication()["exposed_ns"].tolist() == [exposed_ms * MS]
    assert profile.breakdown().query("kind == 'communication'")["line"].tolist() == [2] * (exposed_ms > 0)
    assert gains(profile, "communication", [1]) == approx([exposed_ms / 100])
    assert gains(profile, "cell.py:1", [0.1])[0] > 0

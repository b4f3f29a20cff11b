"""Sharing, clocks, findings and what-if, on workers whose every time is known."""

import pytest

from gpuprof_nb._processes.clock import WorkerClock
from tests.importers.written_traces import cells, noted
from tests.processes.paper import MS, PaperCluster


def series(profile, metric):
    rows = profile.samples[profile.samples["metric"] == metric]
    return {time // MS: value for time, value in cells(rows, "time_ns", "value")}


def in_a_row(worker, lengths, name="fit", start=0, **options):
    for length in lengths:
        worker.task(name, start, start := start + length, **options)


def test_a_shared_gpu_has_one_series_which_passes_on_when_its_reader_dies():
    cluster = PaperCluster("ab", gpu="one")
    first, second = cluster.workers
    for worker, watts in ((first, 100), (second, 200)):
        worker.power([10, 20, 30], watts)
        worker.buffers(1, watts)
        worker.send(35)
    first.kernel(0, 20), second.kernel(10, 30), first.kernel(30, None)
    first.send(35)
    cluster.lose("a", 36)
    second.power([33, 40, 50], 200)
    second.kernel(45, 48)
    profile = cluster.profile(50)
    assert series(profile, "device.power") == {10: 100, 20: 100, 30: 100, 40: 200, 50: 200}
    assert series(profile, "device.busy") == {10: 100, 20: 100, 30: 100, 40: 0, 50: 30}
    assert series(profile, "device.buffer_bytes")[20] == 300
    assert series(profile, "device.queue_depth")[50] == 0.3
    assert cells(profile.utilization(), "device", "busy_ns", "kernel_ns") == [("gpu:0", 33 * MS, 43 * MS)]
    assert profile.metrics["metric"].is_unique


def test_devices_that_workers_call_the_same_stay_apart_and_end_with_their_worker():
    cluster = PaperCluster("ab")
    for worker in cluster.workers:
        worker.kernel(0, 10)
        worker.send(20, behind={"commands": 7})
    cluster.lose("b", 25)
    cluster.workers[0].kernel(90, 100)
    profile = cluster.profile(100)
    busy = profile.samples.query("metric == 'device.busy'").groupby(["device", "worker"], observed=True)
    assert busy["time_ns"].max().to_dict() == {("gpu:0", "a"): 100 * MS, ("gpu:0 (2)", "b"): 10 * MS}
    assert profile.dropped["commands"] == 7


def test_notes_name_their_workers_and_many_of_a_kind_are_summed_up():
    cluster = PaperCluster(range(20))
    for number, worker in enumerate(cluster.workers):
        worker.send(1, notes=["Counters are denied."] * (number > 0))
    for number in range(10):
        cluster.lose(str(number), 2)
    profile = cluster.profile(3)
    assert profile.notes[3:] == [
        "7 more workers were lost; by_worker() has their times.",
        "Workers 1, 2, 3, 4 and 15 more: Counters are denied.",
    ]
    assert noted(profile, "Worker 0 died, or was cut off, by 2 ms. What it had sent, up to 1 ms, is kept")


@pytest.mark.parametrize(("offset", "same_machine"), [(5 * 10**9, True), (-(10**15), False), (0, False)])
def test_the_true_offset_is_within_the_uncertainty_which_is_the_quickest_round_trip(offset, same_machine):
    clock, now = WorkerClock(same_machine), 10**12
    for down, up in ((9, 1), (1, 30), (40, 40)):
        heard = now + down * MS
        sent = heard + 250 * MS
        clock.observe(now, heard - offset, sent - offset, now := sent + up * MS)
        assert abs(clock.offset_ns - offset) <= clock.uncertainty_ns
    assert clock.uncertainty_ns == pytest.approx(2 * MS, rel=0.05)


def found(cluster, now):
    table = cluster.profile(now).findings().set_index("kind")
    return table[table.index.isin(["straggler", "imbalance"])]


@pytest.mark.parametrize(
    ("usual", "kernel", "wait", "said", "line"),
    [
        (8, 28, 0, "Its kernels took 3.5× as long. See whether its device is slower", 2),
        (8, 8, 0, "went on its host, not on its device. See whether its inputs", None),
        (1, 4, 0, "others. Most of the difference went on its host", None),
        (8, 18, 0, "Its device accounts for 50% of the difference, and its host for the rest.", None),
        (8, 8, 25, "waiting for its device. See whether its device is shared", None),
    ],
    ids=["device", "host", "slow but tiny kernels", "both", "a shared device"],
)
def test_a_straggler_is_named_with_the_side_that_is_slow(usual, kernel, wait, said, line):
    cluster = PaperCluster("abc")
    for worker in cluster.workers[:2]:
        in_a_row(worker, [10] * 10, kernel=usual)
    in_a_row(cluster.workers[2], [30] * 10, kernel=kernel)
    for start in range(0, 300, 30) if wait else ():
        cluster.workers[2].wait(start, start + wait)
    [finding] = found(cluster, 300).itertuples()
    assert cells(found(cluster, 300).reset_index(), "kind", "at_stake_ns", "line") == [
        ("straggler", 200 * MS, line)
    ]
    assert finding.evidence.startswith(
        "On worker c, the task fit took a median of 30 ms over 10 runs, against 10"
    )
    assert said in f"{finding.evidence} {finding.advice}"


def test_a_straggler_whose_work_the_others_took_over_costs_only_its_share():
    cluster = PaperCluster(range(20))
    for number, worker in enumerate(cluster.workers):
        in_a_row(worker, [10] * 12 if number else [40] * 3)
    table = found(cluster, 120)
    assert (list(table.index), table["at_stake_ns"].isna().all()) == (["straggler"], True)


@pytest.mark.parametrize(
    ("lengths", "stake", "words"),
    [
        (([10] * 30, [10] * 6, []), 180, "The mean was 120 ms, and worker c worked for 0 ns."),
        (([10, 10, 10, 270], [10] * 3, [10] * 3), 180, "One task, fit, took 270 ms."),
    ],
    ids=["more tasks", "one long task"],
)
def test_uneven_work_is_an_imbalance_and_no_straggler(lengths, stake, words):
    cluster = PaperCluster("abc")
    for worker, own in zip(cluster.workers, lengths, strict=True):
        in_a_row(worker, own)
    [finding] = found(cluster, 300).itertuples()
    assert (finding.Index, finding.at_stake_ns, words in finding.evidence) == ("imbalance", stake * MS, True)


def test_a_partial_profile_has_no_imbalance_and_its_straggler_no_stake():
    cluster = PaperCluster("abcd")
    for worker, lengths in zip(cluster.workers, ([10] * 30, [10] * 3, [30] * 10), strict=False):
        in_a_row(worker, lengths)
    assert set(found(cluster, 300).index) == {"straggler", "imbalance"}
    cluster.lose("d", 300)
    assert cells(found(cluster, 300).reset_index(), "kind", "at_stake_ns") == [("straggler", None)]


def test_a_warm_up_other_kinds_of_task_and_a_worker_that_left_are_no_finding():
    cluster = PaperCluster("abcd")
    in_a_row(cluster.workers[0], [10] * 30)
    in_a_row(cluster.workers[1], [100] + [10] * 20)
    in_a_row(cluster.workers[2], [50] * 6, name="load")
    in_a_row(cluster.workers[3], [10] * 3)
    cluster.workers[3].send(30)
    cluster.lose("d", 31)
    assert found(cluster, 300).empty


@pytest.mark.parametrize("tasks", [20, 1])
def test_only_waits_within_one_task_are_a_wait_in_a_loop(tasks):
    cluster = PaperCluster("a")
    [worker] = cluster.workers
    in_a_row(worker, [200 / tasks] * tasks)
    for start in range(0, 200, 10):
        worker.kernel(start + 1, start + 6)
        worker.wait(start + 1, start + 6)
    assert ("wait in a loop" in set(cluster.profile(200).findings()["kind"])) == (tasks == 1)


def pipeline(load=40, fit=20, report=10):
    """Two rounds. In each, `fit` on b needs `load` on a, while c reports; then the notebook takes 5 ms."""
    cluster, now = PaperCluster("abc"), 0
    a, b, c = cluster.workers
    for key in (10, 20):
        a.task("load", now + 1, now + 1 + load, key)
        b.task("fit", now + 2 + load, now + 2 + load + fit, key + 1, [key])
        c.task("report", now + 1, now + 1 + report, key + 2)
        now += max(2 + load + fit, 1 + report) + 5
    return cluster.profile(now)


@pytest.mark.parametrize("speedup", [0.25, 1])
@pytest.mark.parametrize("target", ["load", "fit", "report"])
def test_what_if_gives_what_a_rerun_does_across_dependencies_and_rounds(target, speedup):
    lengths = {"load": 40, "fit": 20, "report": 45}
    before, after = pipeline(**lengths), pipeline(**lengths | {target: lengths[target] * (1 - speedup)})
    gain = 1 - after.stats["duration_ns"] / before.stats["duration_ns"]
    assert before.what_if(target, speedup)["gain"].item() == pytest.approx(gain, abs=1e-6)


@pytest.mark.parametrize(("began", "is_start_up"), [(900, True), (100, False)])
def test_the_wait_for_a_process_to_start_is_not_taken_for_the_hosts_work(began, is_start_up):
    cluster = PaperCluster("a")
    cluster.aggregator._members["a"].hello["origin_ns"] = began * MS
    cluster.workers[0].kernel(950 - began, 1000 - began)
    advice = cluster.profile(1000).findings().set_index("kind")["advice"]["idle device"]
    assert ("process had started" in advice) == is_start_up

"""Workers and notebooks that come, go and misbehave."""

import os
import signal
import subprocess
import time

import pytest
from distributed import Client

import gpuprof_nb as gp
from gpuprof_nb._processes import aggregator
from tests.faults.leftovers import suspended
from tests.helpers import eventually, our_threads
from tests.importers.written_traces import cells, noted
from tests.processes import work
from tests.processes.clusters import (
    ELSEWHERE,
    WITHOUT_THE_PACKAGE,
    addresses,
    extra_worker,
    is_clean,
    on,
    process_running,
    warm_up,
)
from tests.processes.test_recording import counts

SECOND = 10**9
# In a time namespace, so that C and the sampler have the same wrong clock as Python.
SHIFTED = ["unshare", "--map-root-user", "--time", "--monotonic", "-7"]
BEHIND = f"""
import os, sys, time
if os.environ.setdefault("STARTS", "again") == "again":
    os.execvpe("unshare", {SHIFTED} + sys.orig_argv, os.environ | {{"STARTS": "no more"}})
real_time = time.time_ns
time.time_ns = lambda: real_time() + 3 * 10**9"""


def test_a_killed_worker_keeps_what_it_sent_and_its_successor_joins(client, tmp_path):
    pid = on(client, "1", os.getpid).result()
    with gp.Session(cluster=client) as session:
        on(client, "1", work.step, 1).result()
        holding = on(client, "1", work.held_until, tmp_path / "never")
        eventually(lambda: "holding" in set(session.profile.marks["name"]))
        before = addresses(client)["1"]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: addresses(client).get("1", before) != before, 90)
        holding.cancel()
        on(client, "1", work.step, 2, launches=4).result()
        on(client, "0", work.step, 3).result()
    profile = session.profile
    assert counts(profile.commands) == {"0": 2, "1": 3, "1 (2)": 4}
    assert cells(profile.regions[profile.regions["end_ns"].isna()], "name", "worker") == [("held_until", "1")]
    assert [note.split(" at ")[0].split(", or")[0] for note in profile.notes] == [
        "Worker 1 died",
        "Worker 1 restarted",
    ]
    assert repr(profile).splitlines()[0].endswith("9 commands · partial: 1 worker cut short")
    workers = profile.by_worker().set_index("worker")
    assert 0 < workers.loc["1", "end_ns"] < workers.loc["1 (2)", "start_ns"]
    assert "Best target: unknown" in repr(profile)
    with pytest.raises(ValueError, match=r"this profile is partial \(1 worker cut short\)"):
        profile.what_if()
    eventually(lambda: is_clean(client))


def test_a_worker_of_another_machine_joins_and_is_retired_with_nothing_lost(client):
    with gp.Session(cluster=client) as session, extra_worker(client, "<b>far</b>", ELSEWHERE) as process:
        on(client, "<b>far</b>", work.step, 1).result()
        on(client, "0", work.step, 1).result()
        eventually(lambda: "<b>far</b>/host" in set(session.profile.samples["device"]))
        on(client, "<b>far</b>", work.step, 2).result()
        client.retire_workers([addresses(client)["<b>far</b>"]], close_workers=True)
        assert process.wait(60) == 0
    profile = session.profile
    assert set(cells(profile.commands, "worker", "device")) == {
        ("0", "opencl:0"),
        ("<b>far</b>", "far/opencl:0"),
    }
    assert counts(profile.commands) == {"0": 2, "<b>far</b>": 4}
    assert repr(profile).splitlines()[0].endswith("nothing lost")
    assert [note.split(" at ")[0] for note in profile.notes] == [
        "Worker <b>far</b> joined",
        "Worker <b>far</b> closed",
    ]
    far = profile.by_worker().iloc[-1]
    assert (far["host"], 0 < far["clock_uncertainty_ns"] < SECOND) == ("far.example", True)
    busy = profile.samples.query("device == 'far/opencl:0' and metric == 'device.busy'")
    assert set(busy["worker"]) == {"<b>far</b>"}
    assert busy["time_ns"].between(far["start_ns"], far["end_ns"] + SECOND // 50).all()
    assert "<b>far" not in profile._repr_html_()


def test_a_clock_that_is_seconds_off_is_placed_within_the_reported_uncertainty(client):
    if subprocess.run(" ".join([*SHIFTED, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("needs Linux, and permission to make a time namespace")
    with extra_worker(client, "late", BEHIND):
        warm_up(client, "late")
        assert (
            on(client, "late", lambda: time.perf_counter_ns()).result() < time.perf_counter_ns() - 6 * SECOND
        )
        with gp.Session(cluster=client) as session:
            for number in range(5):
                with gp.region("round trip"):
                    on(client, "late", work.step, number).result()
    profile = session.profile
    error_ns = profile.by_worker().set_index("worker").loc["late", "clock_uncertainty_ns"]
    assert 0 < error_ns < SECOND
    trips, tasks = (profile.regions.query("name == @name").reset_index() for name in ("round trip", "step"))
    kernels = profile.commands.iloc[::2].reset_index()
    for rows in (tasks, kernels):
        assert (trips["start_ns"] - error_ns < rows["start_ns"]).all()
        assert (rows["end_ns"] < trips["end_ns"] + error_ns).all()
    assert (len(tasks), len(profile.commands), profile.notes) == (5, 10, [])


def test_a_worker_without_the_package_is_named_and_still_works(client):
    with extra_worker(client, "bare", WITHOUT_THE_PACKAGE), gp.Session(cluster=client) as session:
        assert on(client, "bare", abs, -1).result() == 1
        on(client, "0", work.step, 1).result()
    [note] = session.profile.notes
    assert note.startswith("Worker bare: not profiled, because gpuprof_nb is not installed there. Install it")
    assert_no_claims(session.profile, "1 worker not profiled")
    assert counts(session.profile.commands) == {"0": 2}


def test_the_scheduler_needs_no_package_and_its_death_fails_nothing():
    scheduler = f"""{WITHOUT_THE_PACKAGE}
import asyncio
from distributed import Scheduler
async def main():
    async with Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())"""
    with (
        process_running(scheduler, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process,
        Client(process.stdout.readline().strip(), set_as_default=False, timeout=2) as client,
    ):
        with gp.Session(cluster=client, backends="host") as session:
            pass
        assert session.profile.notes == []
        with session:
            process.kill()
            eventually(lambda: noted(session.profile, "connection to the cluster ended"))
    assert our_threads() == []


def test_when_the_notebook_dies_nothing_stays_on_the_workers_and_its_journal_has_their_work(client, tmp_path):
    notebook = """
import sys, time, distributed, gpuprof_nb as gp
from tests.processes import work
client = distributed.Client(sys.argv[1])
with gp.Session(cluster=client, save=sys.argv[2]):
    client.gather(client.map(work.step, range(6)))
    time.sleep(600)"""
    path, journal = tmp_path / "run.gpuprof", tmp_path / "run.gpuprof.journal"
    with process_running(notebook, client.scheduler.address, path):
        eventually(lambda: journal.exists() and gp.load(journal).regions["end_ns"].count() == 12, 90)
        # These workers are no children of that notebook, so each has a sampler of its own.
        assert all("samplers" in left for left in client.run(work.leftovers).values())
    eventually(lambda: is_clean(client))
    profile = gp.load(path)
    assert (len(profile.commands), profile.by_worker()["tasks"].sum()) == (12, 6)
    assert set(profile.metrics.query("metric == 'host.memory'")["device"]) == {"host", "0/host", "1/host"}
    assert noted(profile, "partial")


def test_a_frozen_worker_holds_up_neither_the_start_nor_the_stop(client, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._session.cluster.START_PATIENCE_S", 2)
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 1)
    pid = on(client, "1", os.getpid).result()
    session = gp.Session(cluster=client).start()
    on(client, "1", work.step, 1).result()
    eventually(lambda: len(session.profile.commands) == 2)
    with suspended(pid):
        first = session.stop()
        with session:
            eventually(lambda: "0" in set(session.profile.by_worker()["worker"]))
            on(client, "0", work.step, 1).result()
            eventually(lambda: len(session.profile.commands) == 2)
    assert (counts(first.commands), noted(first, "Worker 1 had not sent its last batch")) == ({"1": 2}, True)
    assert (counts(session.profile.commands), noted(session.profile, "Worker 1: no answer")) == (
        {"0": 2},
        True,
    )
    eventually(lambda: is_clean(client))


def assert_no_claims(profile, phrase):
    assert repr(profile).splitlines()[0].endswith(f"· partial: {phrase}")
    assert profile.stats["partial"] == [phrase]
    assert {"idle device", "imbalance"}.isdisjoint(profile.findings()["kind"])


def test_a_worker_that_attaches_after_its_work_began_makes_the_profile_partial(client, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._session.cluster.START_PATIENCE_S", 1)
    session = gp.Session(cluster=client)
    with suspended(on(client, "1", os.getpid).result()):
        session.start()
        futures = [on(client, name, work.step, n) for name in "01" for n in range(20)]
    client.gather(futures)
    eventually(lambda: "1" in set(session.profile.by_worker()["worker"]))
    assert_no_claims(profile := session.stop(), "1 worker recorded late")
    assert noted(profile, "it was at work already, and what it did before is unknown")
    assert counts(profile.commands)["0"] == 40
    eventually(lambda: is_clean(client))


def test_a_task_that_began_before_the_session_makes_the_profile_partial(client, tmp_path):
    holding = on(client, "1", work.held_until, tmp_path / "go")
    eventually(lambda: any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    with gp.Session(cluster=client) as session:
        on(client, "0", work.step, 1).result()
        (tmp_path / "go").touch()
        holding.result()
    assert_no_claims(session.profile, "1 worker recorded late")
    assert noted(session.profile, "it was in the middle of 1 task")


def test_a_batch_that_cannot_be_read_ends_its_worker_only(client, monkeypatch):
    take_message = aggregator.Aggregator.take_message

    def damaging(self, message, arrived_ns):
        if message["name"] == "1" and b"departures" in message.get("batch", b""):
            message = message | {"batch": message["batch"][:-9]}
        take_message(self, message, arrived_ns)

    monkeypatch.setattr(aggregator.Aggregator, "take_message", damaging)
    with gp.Session(cluster=client) as session:
        client.gather([on(client, name, work.step, 1) for name in "01"])
    [note] = session.profile.notes
    assert note.startswith("Worker 1: a batch could not be read")
    assert counts(session.profile.commands)["0"] == 2
    eventually(lambda: is_clean(client))


@pytest.mark.parametrize("where", ["worker", "notebook"])
def test_past_the_memory_budget_rows_spill_and_past_the_disk_they_are_counted(client, monkeypatch, where):
    def without_room(is_full):
        from gpuprof_nb._store import spill

        def refuse():
            raise OSError(28, "No space left on device")

        if is_full:
            os.environ["GPUPROF_MEMORY"], spill.real, spill._temporary_file = (
                "0B",
                spill._temporary_file,
                refuse,
            )
        else:
            del os.environ["GPUPROF_MEMORY"]
            spill._temporary_file = spill.real

    def flood():
        for number in range(70_000):
            gp.counter("many", number)

    if where == "notebook":
        monkeypatch.setenv("GPUPROF_MEMORY", "0B")
        with gp.Session(cluster=client) as session:
            on(client, "0", flood).result()
        assert session.profile.stats["store"]["disk_bytes"] > 0
        assert session.profile.samples.query("metric == 'many'")["value"].tolist() == list(range(70_000))
        return
    on(client, "0", without_room, True).result()
    try:
        with gp.Session(cluster=client) as session:
            on(client, "0", flood).result()
            eventually(lambda: noted(session.profile, "Worker 0: Recording stopped"))
            on(client, "0", work.step, 1, launches=5).result()
    finally:
        on(client, "0", without_room, False).result()
    assert (session.profile.dropped["commands"], len(session.profile.commands)) == (5, 0)

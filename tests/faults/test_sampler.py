"""The sampler process and its sources fail while the user's launches go on."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.protocols import Backend
from gpuprof_nb._sampler import client, process
from gpuprof_nb._session import registry
from tests.faults.leftovers import has_ended, suspended
from tests.faults.sources import TICKS
from tests.faults.work import timed_kernels
from tests.helpers import eventually, values


@pytest.fixture(scope="module")
def importable():
    """A sampler that is started from another folder can import the stand-ins."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("/")
        process.shut_down()
        yield


@pytest.fixture
def with_source(importable, monkeypatch):
    def session(opener, settings=None):
        sources = f"tests.faults.sources:{opener}"
        backend = Backend("stand-in", (TICKS,), list, sources=sources, settings=lambda _: settings)
        monkeypatch.setitem(registry.BACKENDS, "stand-in", backend)
        return gp.Session()

    return session


def await_samples(session, metric="host.memory", count=2):
    target = len(values(session.profile, metric)) + count
    eventually(lambda: len(values(session.profile, metric)) >= target)


def assert_the_next_session_recovers():
    with gp.Session(backends="host") as session:
        await_samples(session)
    assert (session.profile.notes, session.profile.dropped["samples"]) == ([], 0)


@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGKILL, "exit code -9"), (signal.SIGSTOP, "stopped answering")]
)
def test_a_sampler_killed_or_hung_in_mid_cell(work, number, said):
    with gp.Session() as session:
        work.launch(5)
        await_samples(session)
        os.kill(sampler := process.warm_process().pid, number)
        time.sleep(0.1)  # ten samples' worth
        work.launch(5)
    profile = session.profile
    (note,) = profile.notes
    assert (said in note, timed_kernels(profile), has_ended(sampler)) == (True, 10, True)
    assert profile.dropped["samples"] >= 9
    assert_the_next_session_recovers()


def test_a_sampler_that_stands_still_and_goes_on_counts_the_gap(work):
    with gp.Session(metrics="host.memory") as session:
        await_samples(session)
        with suspended(process.warm_process().pid):
            work.launch(5)
            time.sleep(2.2)  # the stall itself
        eventually(lambda: session.profile.notes)
    profile = session.profile
    assert ("stood still" in profile.notes[0], timed_kernels(profile)) == (True, 5)
    assert 200 <= profile.dropped["samples"] <= profile.stats["sampler"]["missed_deadlines"]


@pytest.mark.parametrize("buffers", [4, 4096], ids=["reader held up", "answer read"])
def test_a_slow_consumer_is_not_blamed_on_the_sampler(work, monkeypatch, buffers):
    monkeypatch.setattr(client, "_MOST_BUFFERS", buffers)
    unsubscribe = client.SamplerClient.unsubscribe

    def behind(self, subscription):
        stalled = threading.Event()

        def stall():
            with self._ring.paused():
                stalled.set()
                time.sleep(client.SILENCE_TIMEOUT_S + 1)

        (thread := threading.Thread(target=stall)).start()
        stalled.wait()
        time.sleep(0.5)  # for samples to pile up
        unsubscribe(self, subscription)
        thread.join()

    monkeypatch.setattr(client.SamplerClient, "unsubscribe", behind)
    with gp.Session() as session:
        sampler = process.warm_process().pid
        work.launch(5)
        await_samples(session)
    profile = session.profile
    assert (profile.notes, profile.dropped["samples"], has_ended(sampler)) == ([], 0, False)


def test_a_sampler_that_hung_between_cells_is_replaced(work, monkeypatch):
    gp.Session().start().stop()
    sampler, await_answer = process.warm_process().pid, client.SamplerClient._await

    def impatient(self, answer, timeout_s):
        await_answer(self, answer, 0.1 if self._process.pid == sampler else timeout_s)

    monkeypatch.setattr(client.SamplerClient, "_await", impatient)
    with suspended(sampler), gp.Session() as session:
        work.launch()
        await_samples(session)
    assert (session.profile.notes, has_ended(sampler)) == ([], True)


def test_an_outer_session_does_not_keep_a_dead_sampler_from_later_ones(work):
    with gp.Session() as outer:
        await_samples(outer)
        os.kill(process.warm_process().pid, signal.SIGKILL)
        eventually(lambda: outer.profile.notes)
        assert_the_next_session_recovers()
        work.launch()
    (note,) = outer.profile.notes
    assert ("exit code -9" in note, outer.profile.dropped["samples"] > 0) == (True, True)


@pytest.mark.parametrize(
    ("opener", "settings", "said"),
    [
        ("rubbish", "nan", None),
        *(("rubbish", name, "beyond 1e30") for name in ("inf", "minus inf", "huge", "huge integer")),
        *(("wrong_times", shift_ns, "run backwards") for shift_ns in (-1000, 0, -(10**15), 10**30)),
    ],
)
def test_an_impossible_sample_is_left_out_and_counted(work, with_source, opener, settings, said):
    with with_source(opener, settings) as session:
        work.launch(5)
        await_samples(session, TICKS.name, 4)
    profile = session.profile
    assert values(profile, TICKS.name).tolist()[:4] == [1, 2, 4, 5]
    assert [said in note for note in profile.notes] == [True] * bool(said)
    assert (profile.dropped["samples"], timed_kernels(profile)) == (bool(said), 5)


@pytest.mark.parametrize(
    "name", ["none", "nothing", "text", "bare text", "too few", "too many", "raising", "exiting"]
)
def test_a_broken_source_stops_alone_and_is_counted(work, with_source, name):
    with with_source("rubbish", name) as session:
        work.launch(5)
        eventually(lambda: session.profile.notes)
        await_samples(session, count=5)
    profile = session.profile
    (note,) = profile.notes
    assert "Sampling of device.ticks stopped early" in note
    assert (values(profile, TICKS.name).tolist(), timed_kernels(profile)) == ([1, 2], 5)
    assert profile.dropped["samples"] > 0


@pytest.mark.parametrize("opener", ["never_returning", "never_opening"])
def test_a_source_that_hangs_does_not_hang_the_cell(work, with_source, monkeypatch, opener):
    gp.Session().start().stop()
    sampler = process.warm_process().pid
    with monkeypatch.context() as patch:
        if opener == "never_opening":
            patch.setattr(client, "START_TIMEOUT_S", 1)
        with with_source(opener) as session:
            work.launch(5)
            if opener == "never_returning":
                await_samples(session, count=20)
            patch.setattr(client, "SILENCE_TIMEOUT_S", 0.5)
    profile = session.profile
    assert ("stopped answering" in profile.notes[0], timed_kernels(profile)) == (True, 5)
    assert profile.dropped["samples"] > 0 or not len(values(profile, "host.memory"))
    assert has_ended(sampler)
    assert_the_next_session_recovers()


def test_a_sampler_stuck_in_a_source_ends_with_its_parent(tmp_path):
    script = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
from gpuprof_nb._sampler.process import warm_process
sources = {{"stuck": ["tests.faults.sources:never_opening", "opening"]}}
warm_process().request(do="open", id=1, pid=0, interval_ns=1, metrics=[], sources=sources)
print(warm_process().pid, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as parent:
        sampler = int(parent.stdout.readline())
        eventually((tmp_path / "opening").exists)
        parent.kill()
    eventually(lambda: has_ended(sampler))

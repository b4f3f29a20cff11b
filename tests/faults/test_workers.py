"""The user's own processes, threads, events and queues."""

import gc
import sys
import threading
from functools import partial
from pathlib import Path

import pyopencl as cl
import pytest

import gpuprof_nb as gp
from tests.faults.leftovers import leftovers
from tests.faults.work import Work, timed_kernels
from tests.helpers import eventually, python, race

PROFILING = cl.command_queue_properties.PROFILING_ENABLE
both_queues = pytest.mark.parametrize("properties", [0, PROFILING], ids=["ordinary", "profiling"])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forks_pools_and_data_loaders(any_opencl):
    printed = python("from tests.faults.workers import main; main()", cwd=Path(__file__).parents[2])
    assert printed.splitlines() == ["fork", "fork pool", "spawn pool", "loader"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_while_the_store_is_written_can_leave_the_block():
    script = """
        import os, signal, threading, warnings, gpuprof_nb as gp
        warnings.simplefilter("ignore")
        with gp.Session(backends="host") as session:
            writing, forked = threading.Event(), threading.Event()
            def write():
                with session._running.store._lock:
                    writing.set()
                    forked.wait()
            threading.Thread(target=write).start()
            writing.wait()
            if (child := os.fork()) == 0:
                signal.alarm(60)
            forked.set()
        if child == 0:
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(script) == "7"


@both_queues
def test_sixteen_threads_lose_nothing(work, built, properties):
    shared = cl.CommandQueue(work.context, properties=properties)
    own = [cl.CommandQueue(work.context, properties=properties) for _ in range(8)]
    works, threads = [Work(built, queue) for queue in [*own, *[shared] * 8]], set()

    def launch(one):
        threads.add(threading.get_ident())
        one.launch(250)
        assert one.is_right()

    with gp.Session() as session:
        race(*(partial(launch, one) for one in works))
    profile = session.profile
    assert profile.commands["thread"].value_counts().to_dict() == dict.fromkeys(threads, 251)
    assert (timed_kernels(profile), profile.notes, set(profile.dropped.values())) == (4000, [], {0})


@both_queues
def test_sixteen_threads_launch_across_starts_and_stops(work, built, properties):
    works = [Work(built, cl.CommandQueue(work.context, properties=properties)) for _ in range(16)]
    done, profiles = threading.Event(), []

    def launch(one):
        while not done.wait(0.002):
            one.launch(3).wait()
        assert one.is_right()

    def profile():
        try:
            for _ in range(3):
                with gp.Session() as session:
                    eventually(lambda session=session: timed_kernels(session.profile) > 50)
                profiles.append(session.profile)
        finally:
            done.set()

    race(profile, *(partial(launch, one) for one in works))
    for one in profiles:
        assert (one.notes, set(one.dropped.values())) == ([], {0})
        assert one.commands["duration_ns"].notna().all()


@both_queues
def test_a_user_event_that_never_completes(work, built, properties, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 0.1)
    stuck, gate = (
        Work(built, cl.CommandQueue(work.context, properties=properties)),
        cl.UserEvent(work.context),
    )
    try:
        with gp.Session() as session:
            stuck.launch(wait_for=[gate])
            stuck.launch(2)
            work.launch(4).wait()
        assert (timed_kernels(session.profile), len(session.profile.commands), leftovers()) == (4, 7, {})
        assert session.profile.notes[0].startswith("3 commands had not finished")
        with gp.Session() as later:
            work.launch(2).wait()
        assert (timed_kernels(later.profile), later.profile.notes) == (2, [])
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert stuck.is_right()


@both_queues
@pytest.mark.parametrize("closed", [False, True], ids=["dropped", "closed"])
def test_queues_released_in_mid_cell(work, properties, closed):
    kept = work.queue
    with gp.Session() as session:
        for _ in range(20):
            work.queue = cl.CommandQueue(work.context, properties=properties)
            last = work.launch(5)
            work.queue.flush()
            if closed:
                work.queue.__exit__(None, None, None)
            work.queue = kept
            gc.collect(0)
            last.wait()
    profile = session.profile
    assert (timed_kernels(profile), profile.notes, set(profile.dropped.values())) == (100, [], {0})

"""Each way for the host to wait is recorded, with what it waited for."""

import threading
import time

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import wait_for_events

import gpuprof_nb as gp
from tests.backends.opencl.conftest import COMPLETE, edges
from tests.helpers import eventually, here


def poll_property(event):
    while event.command_execution_status != COMPLETE:
        pass


def poll_get_info(event):
    while event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS) != COMPLETE:
        pass


WAYS = {
    "finish": lambda gpu, event: gpu.queue.finish(),
    "wait": lambda gpu, event: event.wait(),
    "wait_for_events": lambda gpu, event: wait_for_events([event]),
    "status": lambda gpu, event: poll_property(event),
    "get_info": lambda gpu, event: poll_get_info(event),
}


@pytest.mark.parametrize("way", WAYS)
def test_one_wait_that_ends_after_its_command(gpu, way):
    with gp.Session() as session:
        event = gpu.slow()
        gpu.queue.flush()
        WAYS[way](gpu, event)
    profile = session.profile
    *earlier, wait = profile.waits.itertuples()
    # A garbage collection or an interrupt between two polls is work, which ends a wait.
    assert len(earlier) <= (10 if way in ("status", "get_info") else 0)
    assert (wait.file, wait.thread) == (__file__, threading.get_ident())
    slack = max(profile.stats["clock_uncertainty_ns"].values())
    assert profile.commands["enqueued_ns"][0] < wait.start_ns < wait.end_ns
    assert wait.end_ns >= profile.commands["end_ns"][0] - slack
    assert edges(profile)[-1:] == [(wait.id, 0)]


def test_blocking_copies_and_maps_wait_and_others_do_not(gpu):
    with gp.Session() as session:
        kept = cl.enqueue_copy(gpu.queue, gpu.buffer, gpu.host, is_blocking=False)
        line = here() + 1
        cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
        cl.enqueue_map_buffer(gpu.queue, gpu.buffer, cl.map_flags.READ, 0, (4,), np.uint32)
        assert kept.command_queue == gpu.queue
    assert session.profile.waits["line"].tolist() == [line, line + 1]
    assert edges(session.profile) == [(2, 1), (4, 3)]


def test_dropping_a_copys_event_still_waits_and_that_is_recorded(gpu):
    with gp.Session() as session:
        gpu.launch()
        event = cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer, is_blocking=False)
        line = here() + 1
        del event
        assert (gpu.host == 32).all()
    assert session.profile.waits["line"].tolist() == [line]
    assert edges(session.profile) == [(2, 1)]


def test_a_blocking_copy_is_shown_while_it_waits(gpu):
    gate = cl.UserEvent(gpu.context)

    def open_when_shown():
        try:
            eventually(lambda: len(session._running._snapshot().unfinished) == 2)
            shown.extend(session._running._snapshot().unfinished)
        finally:
            gate.set_status(COMPLETE)

    with gp.Session() as session:
        shown, opener = [], threading.Thread(target=open_when_shown)
        opener.start()
        cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer, wait_for=[gate])
        opener.join()
    line = here() - 2
    assert [(one.site.name, one.site.line) for one in shown] == [(None, line), ("copy to host", line)]


def test_finish_on_an_out_of_order_queue_waits_for_all_since_the_last(gpu):
    buffers = [gpu.new_buffer(), gpu.new_buffer()]
    with gp.Session() as session:
        for _ in range(2):
            for buffer in buffers:
                gpu.launch(gpu.unordered, buffer)
            gpu.unordered.finish()
    assert edges(session.profile) == [(2, 0), (2, 1), (5, 3), (5, 4)]


def test_work_between_polls_is_no_wait_and_sleep_is(gpu):
    def poll_between(action):
        gate = cl.UserEvent(gpu.context)
        with gp.Session() as session:
            for _ in range(5):
                assert gate.command_execution_status != COMPLETE
                action()
        return len(session.profile.waits)

    assert [poll_between(lambda: sum(range(10**6))), poll_between(lambda: time.sleep(0.005))] == [5, 1]


def test_polls_with_other_calls_between_them_are_separate_waits(gpu):
    gate = cl.UserEvent(gpu.context)
    with gp.Session() as session:
        for _ in range(3):
            assert gate.command_execution_status != COMPLETE
            gpu.launch()
        assert gate.command_execution_status != COMPLETE
    assert session.profile.waits["id"].tolist() == [0, 2, 4, 6]
    assert edges(session.profile) == []

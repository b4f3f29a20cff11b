"""Long loops of launches."""

import sys
import threading

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp
from gpuprof_nb._capture.clock import ClockFit
from tests.backends.opencl.conftest import COMPLETE, ITEMS, edges

ONE = np.uint32(1)


def on_host(gpu):
    cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
    return gpu.host.copy()


def stepped(times):
    return (pow(31, times + 1, 30 * 2**32) - 1) // 30


def test_every_launch_is_run_timed_and_placed(gpu):
    other, queue = gpu.new_buffer(), cl.CommandQueue(gpu.context, properties=gpu.queue.properties)
    gpu.step.set_args(other, ONE)
    with gp.Session() as session:
        line = sys._getframe().f_lineno
        for _ in range(1500):
            with gp.region("pair"):
                gpu.step(gpu.queue, (ITEMS,), None, gpu.buffer, ONE)
                gpu.step.set_args(other, ONE)
                cl.enqueue_nd_range_kernel(queue, gpu.step, (np.int64(4),), (8,), g_times_l=True)
        gpu.queue.finish()
        queue.finish()
    commands = session.profile.commands
    assert (on_host(gpu) == stepped(1500)).all()
    cl.enqueue_copy(queue, gpu.host, other)
    assert gpu.host[31:33].tolist() == [stepped(1500), 1]
    assert commands["line"].tolist() == [line + 3, line + 5] * 1500
    assert commands["queue"].tolist() == [0, 1] * 1500
    assert commands["region"].tolist() == np.arange(1500).repeat(2).tolist()
    assert (commands["enqueued_ns"] <= commands["start_ns"]).fillna(False).all()
    assert edges(session.profile) == [(3000, 2998), (3001, 2999)]


def test_offsets_and_sizes_that_change_in_place(gpu):
    size = [1]
    with gp.Session() as session:
        for step in range(ITEMS // 2):
            size[0] = 1 + step % 2
            gpu.step(gpu.queue, size, None, gpu.buffer, ONE, global_offset=(2 * step,))
    assert on_host(gpu).tolist() == [32, 1, 32, 32] * (ITEMS // 4)
    assert session.profile.commands["global_size"].tolist() == [(1,), (2,)] * (ITEMS // 4)


def test_a_wait_finds_its_launch_among_reused_addresses(gpu):
    with gp.Session() as session:
        for step in range(3000):
            event = gpu.launch()
            if step == 1234:
                kept = event
        kept.wait()
        event.wait()
    assert edges(session.profile) == [(3000, 1234), (3001, 2999)]
    assert (type(kept), kept.command_execution_status) == (cl.Event, COMPLETE)


def test_many_launches_while_none_can_start(gpu):
    gate = cl.UserEvent(gpu.context)
    with gp.Session() as session, session._running._pipeline.ring.paused():
        gpu.launch(wait_for=[gate])
        for _ in range(17_000):
            gpu.launch()
        gate.set_status(COMPLETE)
    assert session.profile.commands["duration_ns"].count() == 17_001
    assert (on_host(gpu) == stepped(17_001)).all()


def test_each_thread_is_named(gpu, program):
    def work():
        kernel, buffer = cl.Kernel(program, "step_on"), gpu.new_buffer()
        together.wait()
        for _ in range(500):
            kernel(gpu.queue, (1,), None, buffer, ONE)
        together.wait()

    together, threads = threading.Barrier(3), [threading.Thread(target=work) for _ in range(3)]
    with gp.Session() as session:
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
    assert session.profile.commands["thread"].value_counts().tolist() == [500] * 3


def test_launches_between_waits_are_fitted_to_the_clock_together(gpu, monkeypatch):
    fits, observe = [], ClockFit.observe
    monkeypatch.setattr(ClockFit, "observe", lambda *given: fits.append(observe(*given)))
    with gp.Session(backends="opencl") as session, session._running._pipeline.ring.paused():
        for _ in range(300):
            gpu.launch().wait()
    profile = session.profile
    commands, waits = profile.commands, profile.waits
    assert 0 < len(fits) < 10
    assert edges(profile) == list(zip(waits["id"], commands["id"], strict=True))
    assert (commands["duration_ns"].count(), profile.notes) == (300, [])
    assert (commands["enqueued_ns"] <= commands["start_ns"]).all()
    assert (commands["start_ns"].to_numpy() < waits["end_ns"].to_numpy()).all()
    assert (on_host(gpu) == stepped(300)).all()


def test_offsets_in_work_groups_are_scaled(gpu):
    with gp.Session():
        for tile in range(8):
            gpu.step(gpu.queue, (1,), (4,), gpu.buffer, ONE, global_offset=(tile,), g_times_l=True)
    assert on_host(gpu)[:33].tolist() == [32] * 32 + [1]

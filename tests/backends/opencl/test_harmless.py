"""Profiling changes no result, and leaves nothing behind."""

import gc
import random
import time
from contextlib import nullcontext

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import clmath

import gpuprof_nb as gp
from tests.backends.opencl.conftest import COMPLETE, ITEMS
from tests.helpers import eventually, our_threads, values


def random_program(gpu, seed, session):
    """Steps whose result depends on their order. The session covers only the middle third."""
    choose, buffers, results = random.Random(seed), [gpu.new_buffer(), gpu.new_buffer()], []
    for step in range(150):
        if session is not None and step in (50, 100):
            session.start() if step == 50 else session.stop()
        target, source = choose.sample(buffers, 2)
        match choose.randrange(7):
            case 0:
                cl.enqueue_copy(gpu.queue, target, source, byte_count=400)
            case 1:
                cl.enqueue_fill_buffer(gpu.queue, target, np.uint32(step), 64, 128)
            case 2:
                results.append(np.empty(ITEMS, np.uint32))
                cl.enqueue_copy(gpu.queue, results[-1], source, is_blocking=choose.random() < 0.5)
                results[-1] = results[-1].copy()
            case 3:
                flags = cl.map_flags.READ | cl.map_flags.WRITE
                mapped, _ = cl.enqueue_map_buffer(gpu.queue, target, flags, 0, (ITEMS,), np.uint32)
                mapped += 3
                if choose.random() < 0.5:
                    mapped.base.release()
                del mapped
            case _:
                gpu.launch(buffer=target, by=step)
    return np.concatenate(results).tobytes()


@pytest.mark.parametrize("seed", range(3))
def test_results_are_bit_identical(gpu, seed):
    session = gp.Session()
    assert random_program(gpu, seed, session) == random_program(gpu, seed, None)
    assert len(session.profile.commands) >= 50


def test_floating_point_results_are_bit_identical(gpu):
    def compute(context):
        with context:
            x = cla.to_device(gpu.queue, np.random.default_rng(0).random(50_000, np.float32))
            for _ in range(20):
                x = clmath.sin(x) * 1.1 + x
            return x.get().tobytes(), cla.sum(x).get().tobytes()

    assert compute(gp.Session()) == compute(nullcontext())


def test_an_out_of_order_queue_stays_out_of_order(gpu):
    free, gate = gpu.new_buffer(), cl.UserEvent(gpu.context)
    with gp.Session() as session:
        gpu.launch(gpu.unordered, wait_for=[gate])
        overtaking = gpu.launch(gpu.unordered, free)
        try:
            eventually(lambda: overtaking.command_execution_status == COMPLETE, timeout=10)
            eventually(lambda: session.profile.commands["end_ns"].notna().tolist() == [False, True])
        finally:
            gate.set_status(COMPLETE)
    commands = session.profile.commands
    assert commands["start_ns"][0] > commands["end_ns"][1]


def test_a_barrier_from_before_the_session_still_holds(gpu):
    gate = cl.UserEvent(gpu.context)
    gpu.launch(gpu.unordered, by=1, wait_for=[gate])
    cl.enqueue_barrier(gpu.unordered)
    with gp.Session():
        gpu.launch(gpu.unordered, by=2)
        time.sleep(0.1)
        gate.set_status(COMPLETE)
        gpu.unordered.finish()
        cl.enqueue_copy(gpu.unordered, gpu.host, gpu.buffer)
    assert (gpu.host == 32 * 31 + 2).all()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu.step(gpu.queue, (10,), (3, 3), gpu.buffer, np.uint32(1)),
        lambda gpu: gpu.step(None, (10,), None, gpu.buffer, np.uint32(1)),
        lambda gpu: gpu.step(gpu.queue, 10, None, gpu.buffer, np.uint32(1)),
        lambda gpu: gpu.launch(wait_for=["not an event"]),
        lambda gpu: gpu.launch(wait_for=7),
        lambda gpu: cl.enqueue_copy(gpu.queue, np.zeros(10 * ITEMS), gpu.buffer),
        lambda gpu: cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer, nonsense=1),
        lambda gpu: cl.enqueue_map_buffer(gpu.queue, gpu.buffer, cl.map_flags.READ, 0, (10**6,), np.uint32),
        lambda gpu: cl.wait_for_events([None]),
    ],
)
def test_mistakes_raise_what_they_would_unprofiled(gpu, mistake):
    with pytest.raises(Exception) as plain:
        mistake(gpu)
    with gp.Session() as session, pytest.raises(plain.type) as profiled:
        mistake(gpu)
    assert str(profiled.value).split("\n")[0] == str(plain.value).split("\n")[0]
    assert session.profile.commands.empty


def test_no_event_or_queue_is_kept(gpu, properties):
    def use_a_context(while_running):
        context = cl.Context([gpu.queue.device])
        alone = context.reference_count
        queue, buffer = cl.CommandQueue(context, properties=properties), cl.Buffer(context, 1, 64)
        with gp.Session():
            events = [cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, 64) for _ in range(300)]
            queue.finish()
            del events, queue, buffer
            if while_running:
                eventually(lambda: context.reference_count == alone)
        eventually(lambda: context.reference_count == alone)

    use_a_context(while_running=True)
    use_a_context(while_running=False)
    assert our_threads() == []


def test_released_buffers_do_not_pile_up_behind_the_tracers_events(gpu):
    with gp.Session() as session:
        for _ in range(60):
            scratch = cl.Buffer(gpu.context, cl.mem_flags.READ_WRITE, 1_000_000)
            cl.enqueue_fill_buffer(gpu.queue, scratch, b"x", 0, 1).wait()
            scratch.release()
            time.sleep(0.001)
    alive = session.profile._recording.allocations.sort_values("time_ns", kind="stable")["bytes"]
    assert alive.cumsum()[alive > 0].median() <= 2_000_000


def test_work_that_outlasts_a_profile_is_let_go_of_in_the_next(gpu, properties, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 0)
    context = cl.Context([gpu.queue.device])
    alone = context.reference_count
    queue, buffer, gate = (
        cl.CommandQueue(context, properties=properties),
        cl.Buffer(context, 1, 8),
        cl.UserEvent(context),
    )
    with gp.Session():
        cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, 8, wait_for=[gate])
    gate.set_status(COMPLETE)
    queue.finish()
    del queue, buffer, gate
    with gp.Session() as session:
        pass
    eventually(lambda: context.reference_count == alone)
    assert session.profile.commands.empty


def test_an_event_outlives_its_queue_and_the_profile(gpu, properties):
    queue = cl.CommandQueue(gpu.context, properties=properties)
    handle = queue.int_ptr
    with gp.Session():
        event = gpu.launch(queue)
        copy = cl.Event.from_int_ptr(event.int_ptr)
        del event
    copy.wait()
    assert copy.command_queue.int_ptr == handle


def test_a_queue_closed_in_the_session_is_timed_and_raises_no_warning(gpu, properties):
    with gp.Session() as session:
        with cl.CommandQueue(gpu.context, properties=properties) as queue:
            gpu.launch(queue)
        queue.finish()
        gpu.slow(cl.CommandQueue(gpu.context, properties=properties))
        gc.collect()
    assert session.profile.commands["duration_ns"].count() == 2
    assert session.profile.notes == []


def test_work_in_flight_is_awaited(gpu):
    with gp.Session() as session:
        gpu.slow()
    assert session.profile.commands["duration_ns"].item() > 0


def test_what_never_finishes_keeps_na_times_and_a_note(gpu, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 0.1)
    gate = cl.UserEvent(gpu.context)
    with gp.Session() as session:
        gpu.launch().wait()
        stuck = gpu.launch(wait_for=[gate])
    gate.set_status(COMPLETE)
    profile = session.profile
    assert profile.commands["end_ns"].isna().tolist() == [False, True]
    assert profile.notes[0].startswith("1 command had not finished")
    assert profile.summary()[["calls", "total_ns"]].to_numpy().tolist() == [
        [2, profile.commands.duration_ns[0]]
    ]
    stuck.wait()


def test_a_running_command_is_not_shown_as_idle_time(gpu, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._api.session.IN_FLIGHT_TIMEOUT_S", 0)
    gpu.slow(rounds=1).wait()
    with gp.Session() as session:
        gpu.launch().wait()
        event = gpu.slow(rounds=1_500_000_000)
        time.sleep(0.2)
    event.wait()
    profile = session.profile
    busy_times = profile.samples.query("metric == 'device.busy'")["time_ns"]
    assert profile.commands["end_ns"].isna().tolist() == [False, True]
    assert not (busy_times > profile.commands["enqueued_ns"][1]).any()
    assert len(values(profile, "device.launches")) > len(busy_times)


def test_a_mapping_from_before_the_session_can_be_released(gpu):
    mapped, _ = cl.enqueue_map_buffer(gpu.queue, gpu.buffer, cl.map_flags.WRITE, 0, (ITEMS,), np.uint32)
    with gp.Session() as session, mapped.base:
        mapped[:] = 5
    cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
    assert (gpu.host == 5).all()
    assert session.profile.commands["end_ns"].notna().tolist() == [True]

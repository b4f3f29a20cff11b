"""Profiling changes no result, and leaves nothing behind."""

import gc
import random
import sys
import time
from contextlib import nullcontext

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import _cl, clmath

import gpuprof_nb as gp
from gpuprof_nb._backends.opencl import queues, shadow
from tests.backends.opencl.conftest import COMPLETE, ITEMS, PROFILING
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


def test_traced_commands_keep_their_place_among_untraced_ones(gpu):
    unseen_read = _cl._enqueue_read_buffer  # a local name, which no patch reaches
    gpu.grind(gpu.queue, (1,), None, gpu.new_buffer(), np.uint32(1)).wait()
    with gp.Session():
        for by in range(40):
            gpu.slow(rounds=200_000)
            cl.enqueue_fill_buffer(gpu.queue, gpu.buffer, np.uint32(0), 0, 4 * ITEMS)
            gpu.launch(by=by)
            unseen_read(gpu.queue, gpu.buffer, gpu.host)
            assert (gpu.host == by).all()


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


def test_events_and_queues_still_look_like_the_users(gpu, properties):
    with gp.Session():
        event = gpu.launch()
        event.wait()
        assert (event.command_queue, gpu.queue.properties) == (gpu.queue, properties)
        with nullcontext() if properties else pytest.raises(cl.RuntimeError, match="PROFILING_INFO"):
            assert event.profile.end > 0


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


def patched_names():
    owners = (cl, _cl, cl.Event, cl.CommandQueue, cl.MemoryMap, cl.Kernel, cl.MemoryObject, _cl.PooledBuffer)
    return [{name: id(value) for name, value in vars(owner).items()} for owner in owners]


def test_the_stop_undoes_every_patch_and_holds_no_event(gpu):
    gpu.launch().wait()
    before, this_module = patched_names(), vars(sys.modules[__name__])
    with gp.Session():
        assert patched_names() != before
        exec("from pyopencl import enqueue_nd_range_kernel as imported_late", this_module)
        escaped = cl.enqueue_nd_range_kernel
        event = gpu.launch()
        copy = cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer, is_blocking=False)
    assert patched_names() == before
    assert this_module.pop("imported_late") is _cl.enqueue_nd_range_kernel
    assert our_threads() == []
    assert sys.getrefcount(event) == sys.getrefcount(copy) == 2
    assert [watch.armed for watch in vars(copy).values()] == [None]
    assert escaped(gpu.queue, gpu.step, (4,), None).command_type == cl.command_type.NDRANGE_KERNEL


def test_events_and_dropped_queues_are_let_go_while_running(gpu, properties):
    with gp.Session():
        queue = cl.CommandQueue(gpu.context, properties=properties)
        event = gpu.launch(queue)
        eventually(lambda event=event, queue=queue: sys.getrefcount(event) == sys.getrefcount(queue) == 4)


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
    assert sys.getrefcount(stuck) == 2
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


def test_a_queue_that_cannot_be_shadowed_gives_na_with_the_cure(gpu, monkeypatch):
    def refuse(_):
        raise NotImplementedError("fences need OpenCL 1.2")

    monkeypatch.setattr(queues, "Shadow", refuse)
    with gp.Session() as session:
        gpu.launch(cl.CommandQueue(gpu.context)).wait()
    profile = session.profile
    assert profile.commands["duration_ns"].isna().tolist() == [True]
    assert "PROFILING_ENABLE" in profile.notes[0]
    assert not profile.metrics.set_index("metric")["available"]["device.busy"]
    assert profile.utilization()["busy_ns"].isna().all()


def test_an_interrupt_between_a_launch_and_its_fence_keeps_the_order(gpu):
    queue, gate = cl.CommandQueue(gpu.context), cl.UserEvent(gpu.context)

    def launch_then_interrupt(on, after):
        gpu.launch(on, wait_for=[*after, gate])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shadow.Shadow(queue).run(launch_then_interrupt, None)
    read = cl.enqueue_copy(queue, gpu.host, gpu.buffer, is_blocking=False)
    queue.flush()
    time.sleep(0.05)
    gate.set_status(COMPLETE)
    read.wait()
    assert (gpu.host == 32).all()


def test_a_mapping_from_before_the_session_can_be_released(gpu, properties):
    mapped, _ = cl.enqueue_map_buffer(gpu.queue, gpu.buffer, cl.map_flags.WRITE, 0, (ITEMS,), np.uint32)
    with gp.Session() as session, mapped.base:
        mapped[:] = 5
    cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
    assert (gpu.host == 5).all()
    assert session.profile.commands["end_ns"].notna().tolist() == [properties == PROFILING]
    assert bool(session.profile.notes) == (properties != PROFILING)

"""Every command is recorded, with the right facts."""

import threading
import time

import numpy as np
import pandas as pd
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import clmath, clrandom, enqueue_map_buffer, enqueue_nd_range_kernel
from pyopencl.scan import InclusiveScanKernel

import gpuprof_nb as gp
from tests.backends.opencl.conftest import COMPLETE, ITEMS, PROFILING, edges
from tests.helpers import eventually, here, race, values

BYTES = 4 * ITEMS


def facts(profile, *columns):
    rows = profile.commands[list(columns)].astype(object)
    return list(rows.where(rows.notna(), None).itertuples(index=False, name=None))


def assert_timed_in_order(profile):
    commands = profile.commands
    assert commands[["enqueued_ns", "start_ns", "end_ns"]].notna().all(axis=None)
    assert (commands["enqueued_ns"] >= 0).all()
    assert (commands["start_ns"] >= commands["enqueued_ns"]).all()
    assert (commands["duration_ns"] == commands["end_ns"] - commands["start_ns"]).all()
    assert (commands["end_ns"] <= profile.stats["duration_ns"]).all()
    assert set(profile.dropped.values()) == {0}


def test_a_launch_has_its_name_sizes_thread_and_line(gpu):
    sizes = [ITEMS]
    with gp.Session() as session:
        line = here() + 1
        gpu.step(gpu.queue, sizes, (4,), gpu.buffer, np.uint32(1))
        sizes[0] = 8
        gpu.step(gpu.queue, np.array([2, 1]), (4,), gpu.buffer, np.uint32(1), g_times_l=True)
        enqueue_nd_range_kernel(gpu.queue, gpu.step, (16,), local_work_size=None)
    profile = session.profile
    assert facts(profile, "global_size", "local_size", "line") == [
        ((ITEMS,), (4,), line),
        ((8, 1), (4, 1), line + 2),
        ((16,), None, line + 3),
    ]
    shared = ("step_on", "kernel", "opencl", 0, threading.get_ident(), __file__, None, None)
    columns = ("name", "kind", "backend", "queue", "thread", "file", "bytes", "region")
    assert set(facts(profile, *columns)) == {shared}
    assert (
        gpu.queue.device.name.strip() in gp.devices().set_index("device")["name"][profile.commands.device[0]]
    )
    assert profile.notes == []
    assert_timed_in_order(profile)


def test_repeated_launches_keep_their_own_sizes_queues_and_lines(gpu, properties):
    queues, spare = [gpu.queue, cl.CommandQueue(gpu.context, properties=properties)], gpu.new_buffer()
    expected = []
    with gp.Session() as session:
        for step in range(300):
            queue, size = step % 2, (4 + step % 3,)
            gpu.step(queues[queue], size, None, (gpu.buffer, spare)[queue], np.uint32(1))
            last = enqueue_nd_range_kernel(queues[queue], gpu.step, size, None)
            expected += [(queue, size, here() - 2), (queue, size, here() - 1)]
        last.wait()
        gpu.queue.finish()
    assert facts(session.profile, "queue", "global_size", "line") == expected
    assert edges(session.profile) == [(600, 599), (601, 597)]
    assert_timed_in_order(session.profile)


@pytest.mark.parametrize("queue_count", [1, 2])
def test_a_tight_loop_gets_each_launchs_own_times_in_order(gpu, queue_count):
    queues = [cl.CommandQueue(gpu.context, properties=PROFILING) for _ in range(queue_count)]
    buffers, events = [gpu.new_buffer() for _ in queues], []
    with gp.Session() as session:
        for _ in range(3):
            events += [gpu.launch(queues[i % queue_count], buffers[i % queue_count]) for i in range(3000)]
            cl.wait_for_events([events[-2500]])
            queues[0].finish()
    commands = session.profile.commands
    assert commands["duration_ns"].tolist() == [event.profile.end - event.profile.start for event in events]
    assert (commands["start_ns"] >= commands["enqueued_ns"]).all()
    assert edges(session.profile)[-2:] == [(9004, 6504), (9005, 9004 - queue_count)]


def test_launches_that_cannot_finish_yet_are_timed_when_they_do(gpu):
    gate = cl.UserEvent(gpu.context)
    with gp.Session() as session:
        gpu.launch(wait_for=[gate])
        for _ in range(1000):
            gpu.launch()
        assert session.profile.commands["end_ns"].isna().sum() == 1001
        gate.set_status(COMPLETE)
    assert_timed_in_order(session.profile)


def test_a_command_that_fails_has_na_times_and_a_note(gpu):
    def fail_one():
        gate = cl.UserEvent(gpu.context)
        events = [gpu.launch(wait_for=[gate]), gpu.launch()]
        time.sleep(0.2)  # PoCL 3 can crash, profiled or not, if a command fails just as an earlier one ends
        gate.set_status(-1)
        eventually(lambda: all(event.command_execution_status <= COMPLETE for event in events))
        return [event.command_execution_status for event in events]

    with gp.Session() as session:
        states = fail_one()
    assert states == fail_one()
    assert pd.isna(session.profile.commands["end_ns"][0])
    assert ["NA" in note for note in session.profile.notes] == [True]


def test_compilations_are_timed_with_their_lines(gpu):
    with gp.Session() as session:
        cl.Program(gpu.context, "kernel void k() {}").build()
        with pytest.raises(cl.Error):
            cl.Program(gpu.context, "kernel void k() { nonsense }").build()
    compilations = session.profile._recording.compilations
    assert compilations["line"].tolist() == [here() - 4, here() - 2]
    assert (compilations["end_ns"] > compilations["start_ns"]).all()


def test_durations_are_the_runtimes_own_and_sit_inside_the_hosts_wait(gpu):
    queue = cl.CommandQueue(gpu.context, properties=PROFILING)
    with gp.Session() as session:
        events = [gpu.slow(queue, 1_000_000) for _ in range(20)]
        queue.finish()
    commands, stats = session.profile.commands, session.profile.stats
    assert commands["duration_ns"].tolist() == [event.profile.end - event.profile.start for event in events]
    slack = stats["clock_uncertainty_ns"][commands["device"][0]]
    assert (commands["start_ns"][1:].to_numpy() >= commands["end_ns"][:-1].to_numpy() - slack).all()
    assert commands["end_ns"].max() <= session.profile.waits["end_ns"].item() + slack


def test_copies_fills_and_maps_have_their_bytes(gpu):
    queue, buffer, host, other = gpu.queue, gpu.buffer, gpu.host, gpu.new_buffer()
    rectangle = {"region": (16, 2), "buffer_origin": (0, 0), "host_origin": (0, 0)}
    with gp.Session() as session:
        cl.enqueue_copy(queue, buffer, host)
        cl.enqueue_copy(queue, host[:10], buffer, is_blocking=False).wait()
        cl.enqueue_copy(queue, buffer, b"12345")
        cl.enqueue_copy(queue, other, buffer)
        cl.enqueue_copy(queue, other, buffer, byte_count=24)
        cl.enqueue_copy(queue, buffer, host, **rectangle)
        cl.enqueue_copy(queue, host, buffer, **rectangle)
        cl.enqueue_copy(queue, other, buffer, src_origin=(0, 0), dst_origin=(0, 0), region=(8, 3))
        cl.enqueue_fill_buffer(queue, buffer, np.uint32(7), 0, 64)
        mapped, _ = enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, (16,), np.uint32)
        assert (mapped == 7).all()
        mapped.base.release()
        cl.enqueue_migrate_mem_objects(queue, [other])
    assert facts(session.profile, "name", "kind", "bytes") == [
        ("copy to device", "copy", BYTES),
        ("copy to host", "copy", 40),
        ("copy to device", "copy", 5),
        ("copy on device", "copy", BYTES),
        ("copy on device", "copy", 24),
        ("copy to device", "copy", 32),
        ("copy to host", "copy", 32),
        ("copy on device", "copy", 24),
        ("fill", "fill", 64),
        ("map", "map", 64),
        ("unmap", "map", 64),
        ("migrate", "other", None),
    ]
    assert set(session.profile.commands["file"]) == {__file__}
    assert_timed_in_order(session.profile)


def test_images(gpu):
    pixels = np.arange(8 * 4 * 4, dtype=np.float32).reshape(4, 8, 4)
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    first, second = (cl.create_image(gpu.context, cl.mem_flags.READ_WRITE, form, (8, 4)) for _ in range(2))
    whole, back = {"origin": (0, 0), "region": (8, 4)}, np.zeros_like(pixels)
    with gp.Session() as session:
        cl.enqueue_fill_image(gpu.queue, second, np.zeros(4, np.float32), (0, 0), (8, 4))
        cl.enqueue_copy(gpu.queue, first, pixels, **whole)
        cl.enqueue_copy(gpu.queue, gpu.buffer, first, offset=0, **whole)
        cl.enqueue_copy(gpu.queue, second, gpu.buffer, offset=0, **whole)
        cl.enqueue_copy(gpu.queue, first, second, src_origin=(0, 0), dest_origin=(0, 0), region=(8, 4))
        cl.enqueue_copy(gpu.queue, back, first, **whole)
        flags = cl.map_flags.READ
        mapped, *_ = cl.enqueue_map_image(gpu.queue, first, flags, (0, 0), (8, 4), (4, 8, 4), np.float32)
        mapped.base.release(gpu.queue)
    assert np.array_equal(back, pixels)
    assert session.profile.commands["bytes"].tolist() == [pixels.nbytes] * 8
    assert_timed_in_order(session.profile)


def test_shared_virtual_memory(gpu):
    shared = cl.SVM(cl.csvm_empty(gpu.context, ITEMS, np.uint32))
    with gp.Session() as session:
        cl.enqueue_svm_memfill(gpu.queue, shared, np.uint32(2))
        gpu.launch(buffer=shared)
        with shared.map_rw(gpu.queue) as mapped:
            mapped += 1
        cl.enqueue_copy(gpu.queue, gpu.host, shared)
    assert (gpu.host == 64).all()
    expected = [("fill", BYTES), ("step_on", None), ("map", BYTES), ("unmap", BYTES), ("copy SVM", BYTES)]
    assert facts(session.profile, "name", "bytes") == expected
    assert_timed_in_order(session.profile)


def test_library_launches_point_at_the_users_line(gpu):
    scan = InclusiveScanKernel(gpu.context, np.int32, "a+b", neutral="0")
    with gp.Session() as session:
        first = here() + 1
        numbers = cla.arange(gpu.queue, 5000, dtype=np.int32)
        doubled = numbers * 2
        total = cla.sum(doubled)
        scan(numbers)
        clmath.sqrt(doubled.astype(np.float32))
        clrandom.rand(gpu.queue, 100, np.float32)
        gpu.queue.finish()  # PoCL compiles at each first launch, for longer than a profile's end waits
    assert total.get() == numbers.get()[-1] * 2 == 4999 * 5000
    kernels = session.profile.commands.query("kind == 'kernel'")
    assert set(kernels["file"]) == {__file__}
    assert set(kernels["line"]) == set(range(first, first + 6))
    assert kernels.query("line == @first + 2")["name"].str.contains("reduce").all()
    assert kernels.query("line == @first + 3")["name"].str.contains("scan").all()
    assert_timed_in_order(session.profile)


def test_threads_on_shared_and_own_queues_lose_nothing(gpu, program, properties):
    buffers, threads = [gpu.new_buffer() for _ in range(6)], set()

    def work(buffer, queue):
        threads.add(threading.get_ident())
        kernel = cl.Kernel(program, "step_on")
        for _ in range(200):
            kernel(queue, (4,), None, buffer, np.uint32(1))
        result = np.empty(4, np.uint32)
        cl.enqueue_copy(queue, result, buffer)
        assert (result == sum(31**i for i in range(201)) % 2**32).all()

    queues = [gpu.queue] * 3 + [cl.CommandQueue(gpu.context, properties=properties) for _ in range(3)]
    with gp.Session() as session:
        race(*(lambda pair=pair: work(*pair) for pair in zip(buffers, queues, strict=True)))
    commands = session.profile.commands
    assert commands["thread"].value_counts().to_dict() == dict.fromkeys(threads, 201)
    assert sorted(commands["queue"].value_counts()) == [201, 201, 201, 603]
    assert_timed_in_order(session.profile)


def test_wait_lists_become_dependencies(gpu, properties):
    other = cl.CommandQueue(gpu.context, properties=properties)
    earlier = gpu.launch()
    with gp.Session() as session:
        first = gpu.launch(wait_for=[earlier])
        second = gpu.launch(other, wait_for=(event for event in [first]))
        del first
        for _ in range(20):  # some of these will have a dead event's address
            gate = cl.UserEvent(gpu.context)
            gate.set_status(COMPLETE)
            cl.enqueue_fill_buffer(
                gpu.unordered, gpu.buffer, np.uint32(0), 0, 4, wait_for=[second, second, gate]
            )
    assert edges(session.profile) == [(1, 0)] + [(fill, 1) for fill in range(2, 22)]


def test_markers_and_barriers_are_instants_that_carry_the_order(gpu):
    buffers = [gpu.new_buffer(), gpu.new_buffer()]
    with gp.Session() as session:
        for buffer in buffers:
            gpu.launch(gpu.unordered, buffer)
        cl.enqueue_barrier(gpu.unordered)
        last = gpu.launch(gpu.unordered, buffers[0])
        cl.enqueue_marker(gpu.queue, wait_for=[last])
        gpu.step(gpu.queue, (0,), None, gpu.buffer, np.uint32(1), allow_empty_ndrange=True)
    commands = session.profile.commands
    assert facts(session.profile, "name", "duration_ns")[2::2] == [("barrier", 0), ("marker", 0)]
    assert commands["kind"].tolist() == ["kernel", "kernel", "other", "kernel", "other", "other"]
    assert edges(session.profile) == [(2, 0), (2, 1), (3, 2), (4, 3)]
    assert_timed_in_order(session.profile)


def test_device_counters_add_up_to_the_commands(gpu):
    with gp.Session(interval="2ms") as session:
        for _ in range(5):
            gpu.slow(rounds=2_000_000)
            cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
            time.sleep(0.003)
    profile = session.profile
    seconds = np.diff(profile.samples.query("metric == 'device.busy'")["time_ns"], prepend=0) / 1e9

    def total(metric):
        return (values(profile, metric) * seconds).sum()

    commands = profile.commands
    assert total("device.launches") == pytest.approx(5)
    assert total("device.copy_bandwidth") == pytest.approx(5 * BYTES)
    assert total("device.busy") * 1e7 == pytest.approx(profile.utilization()["busy_ns"].item())
    assert total("device.queue_depth") * 1e9 == pytest.approx((commands.end_ns - commands.enqueued_ns).sum())


def test_buffer_bytes_follow_making_use_release_and_garbage(gpu):
    def settled():
        time.sleep(0.01)
        return values(session.profile, "device.buffer_bytes").iloc[-1]

    older, unused = gpu.new_buffer(), gpu.new_buffer()
    with gp.Session(interval="1ms") as session:
        dropped, released = gpu.new_buffer(), gpu.new_buffer()
        assert settled() == 2 * BYTES
        part = older.get_sub_region(0, 128)
        cl.enqueue_copy(gpu.queue, gpu.host[:4], part)
        assert settled() == 3 * BYTES
        gpu.launch().wait()
        shared = cl.csvm_empty(gpu.context, ITEMS, np.uint32)
        assert settled() == 5 * BYTES
        del dropped, unused, shared
        released.release()
        eventually(lambda: settled() == 2 * BYTES)
        del part, older
        eventually(lambda: settled() == BYTES)


def test_a_number_or_a_sampler_is_not_taken_for_a_buffer(gpu):
    source = "kernel void k(ulong number, sampler_t sampler) {}"
    kernel = cl.Kernel(cl.Program(gpu.context, source).build(), "k")
    sampler = cl.Sampler(gpu.context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
    with gp.Session() as session:
        for number in (
            1 << 20,
            2**64 - 8,
            gpu.queue.int_ptr,
            gpu.context.int_ptr,
            sampler.int_ptr,
            id(kernel),
        ):
            kernel(gpu.queue, (1,), None, np.uint64(number), sampler)
    assert len(session.profile.commands) == 6 and values(session.profile, "device.buffer_bytes").empty


def test_a_function_in_a_closure_and_a_dropped_mapping_are_seen(gpu):
    read = cl._cl._enqueue_read_buffer
    with gp.Session() as session:
        read(gpu.queue, gpu.buffer, gpu.host)
        enqueue_map_buffer(gpu.queue, gpu.buffer, cl.map_flags.READ, 0, (16,), np.uint32)
    assert facts(session.profile, "name", "bytes") == [("copy to host", BYTES), ("map", 64), ("unmap", 64)]
    assert_timed_in_order(session.profile)


def test_kernels_that_come_and_go_keep_their_own_names(gpu, program):
    names = ["step_on", "grind"] * 50
    with gp.Session() as session:
        for name in names:
            cl.Kernel(program, name)(gpu.queue, (1,), None, gpu.buffer, np.uint32(1)).wait()
    assert session.profile.commands["name"].tolist() == names


def test_nested_sessions_each_get_their_own_commands(gpu):
    with gp.Session() as outer:
        first = gpu.launch()
        with gp.Session(interval="1ms") as inner, gp.Session(backends="host") as host_only:
            gpu.launch(wait_for=[first])
            gpu.queue.finish()
        gpu.launch()
    assert [len(session.profile.commands) for session in (outer, inner, host_only)] == [3, 1, 0]
    assert (edges(outer.profile), edges(inner.profile)) == ([(1, 0), (2, 1)], [(1, 0)])
    assert inner.profile.commands["duration_ns"][0] == outer.profile.commands["duration_ns"][1]
    assert_timed_in_order(outer.profile)
    assert_timed_in_order(inner.profile)


def test_many_sessions_in_a_row_lose_nothing(gpu):
    session = gp.Session(metrics="none")
    for count in range(1, 16):
        with session:
            for _ in range(count):
                gpu.launch()
        assert session.profile.commands["duration_ns"].count() == count


def test_snapshots_are_consistent_while_another_thread_launches(gpu):
    snapshots = []

    def launch():
        event = gpu.launch()
        for _ in range(1000):
            event = gpu.launch(wait_for=[event])

    with gp.Session() as session:
        race(launch, lambda: snapshots.extend(session.profile for _ in range(8)))
    final = session.profile.commands
    for snapshot in snapshots:
        count = len(snapshot.commands)
        assert len(snapshot.dependencies) == max(0, count - 1)
        pd.testing.assert_series_equal(snapshot.commands["enqueued_ns"], final["enqueued_ns"][:count])
    assert len(final) == 1001

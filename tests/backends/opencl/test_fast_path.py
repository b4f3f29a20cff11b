"""Repeated launches, in C and in the Python that stands in where there is no compiler."""

import gc
import os
import sys
import sysconfig
import threading

import numpy as np
import pyopencl as cl
import pytest
from pyopencl import _cl

import gpuprof_nb as gp
from gpuprof_nb._backends.compiling import FLAGS
from gpuprof_nb._backends.opencl import hooks, launches
from gpuprof_nb._backends.opencl.fast_path import SOURCES
from gpuprof_nb._capture.clock import ClockFit
from tests.backends.nvidia.building import STRICT, run
from tests.backends.opencl.conftest import COMPLETE, ITEMS, edges
from tests.helpers import python

ONE = np.uint32(1)


@pytest.fixture(params=["C", "Python"])
def slow_launches(request, monkeypatch):
    """The launches that took the general way."""
    if request.param == "Python":
        monkeypatch.setattr(hooks, "fast_path", lambda: "no compiler")
    else:
        assert not isinstance(hooks.fast_path(), str), hooks.fast_path()
    seen, work_sizes = [], launches._work_sizes
    monkeypatch.setattr(launches, "_work_sizes", lambda *given: seen.append(given) or work_sizes(*given))
    return seen


def on_host(gpu):
    cl.enqueue_copy(gpu.queue, gpu.host, gpu.buffer)
    return gpu.host.copy()


def stepped(times):
    return (pow(31, times + 1, 30 * 2**32) - 1) // 30


def test_it_compiles_without_a_warning(tmp_path):
    checks = (*STRICT, "-Wconversion", "-Wshadow", "-isystem", sysconfig.get_path("include"))
    run("gcc", *FLAGS, *checks, "-shared", "-o", tmp_path / "log.so", *SOURCES.glob("*.c"))
    assert (tmp_path / "log.so").exists()


def test_every_launch_is_run_timed_and_placed(gpu, slow_launches):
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
    assert len(slow_launches) < 1000 and (on_host(gpu) == stepped(1500)).all()
    cl.enqueue_copy(queue, gpu.host, other)
    assert gpu.host[31:33].tolist() == [stepped(1500), 1]
    assert commands["line"].tolist() == [line + 3, line + 5] * 1500
    assert commands["queue"].tolist() == [0, 1] * 1500
    assert commands["region"].tolist() == np.arange(1500).repeat(2).tolist()
    assert (commands["enqueued_ns"] <= commands["start_ns"]).fillna(False).all()
    assert edges(session.profile) == [(3000, 2998), (3001, 2999)]


def test_offsets_and_sizes_that_change_in_place(gpu, slow_launches):
    size = [1]
    with gp.Session() as session:
        for step in range(ITEMS // 2):
            size[0] = 1 + step % 2
            gpu.step(gpu.queue, size, None, gpu.buffer, ONE, global_offset=(2 * step,))
    assert on_host(gpu).tolist() == [32, 1, 32, 32] * (ITEMS // 4)
    assert session.profile.commands["global_size"].tolist() == [(1,), (2,)] * (ITEMS // 4)


@pytest.mark.parametrize(
    "bad",
    [
        *({"global_offset": offset} for offset in [(0, 0), (-1,), ("x",), 0, ()]),
        {"allow_empty_ndrange": None},
        {"local": ()},
    ],
)
def test_a_bad_repeat_raises_what_pyopencl_raises(gpu, slow_launches, bad):
    def launch_all():
        with pytest.raises(Exception) as raised:
            for given in ({}, {}, {}, dict(bad)):
                gpu.step(gpu.queue, (ITEMS,), given.pop("local", None), gpu.buffer, ONE, **given)
        return raised.type, str(raised.value).partition("Invoked with")[0]

    expected = launch_all()
    with gp.Session() as session:
        assert launch_all() == expected
    assert len(session.profile.commands) == 3 and (on_host(gpu) == stepped(6)).all()


def test_a_wait_finds_its_launch_among_reused_addresses(gpu, slow_launches):
    with gp.Session() as session:
        for step in range(3000):
            event = gpu.launch()
            if step == 1234:
                kept = event
        kept.wait()
        event.wait()
    assert edges(session.profile) == [(3000, 1234), (3001, 2999)]
    assert (type(kept), kept.command_execution_status) == (cl.Event, COMPLETE)


def test_more_launches_than_the_log_holds_while_none_can_start(gpu, slow_launches):
    gate = cl.UserEvent(gpu.context)
    with gp.Session() as session, session._running._pipeline.ring.paused():
        gpu.launch(wait_for=[gate])
        for _ in range(17_000):
            gpu.launch()
        gate.set_status(COMPLETE)
    assert session.profile.commands["duration_ns"].count() == 17_001
    assert (on_host(gpu) == stepped(17_001)).all()


def test_each_thread_is_named(gpu, program, slow_launches):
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


def test_no_reference_is_kept(gpu, slow_launches):
    size = (ITEMS,)

    def counts():
        with gp.Session():
            events = [gpu.step(gpu.queue, size, None, gpu.buffer, ONE) for _ in range(1000)]
            gpu.queue.finish()
        slow_launches.clear()
        gc.collect()
        held = max(event.reference_count for event in events[:-10])
        return held, *map(sys.getrefcount, (gpu.queue, gpu.step, gpu.buffer, size, events[500]))

    plain = gpu.launch()
    gpu.launch().wait()
    gpu.queue.finish()
    first = counts()
    assert counts() == first and first[0] <= plain.reference_count


def test_another_tools_patch_sees_every_launch(gpu, monkeypatch):
    seen, original = [], _cl.enqueue_nd_range_kernel
    monkeypatch.setattr(_cl, "enqueue_nd_range_kernel", lambda *given: seen.append(1) or original(*given))
    with gp.Session() as session:
        for _ in range(100):
            gpu.launch()
    assert len(seen) == len(session.profile.commands) == 100


@pytest.mark.parametrize(
    ("compiler", "words"), [("no-such-cc", "no-such-cc does not run"), ('gcc "', "no command")]
)
def test_without_a_compiler_the_profile_says_so(any_opencl, tmp_path, compiler, words):
    script = """
        import gpuprof_nb as gp, pyopencl as cl
        queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
        with gp.Session() as session:
            cl.enqueue_marker(queue).wait()
        print(len(session.profile.commands), session.profile.stats["opencl_slow_path"])
    """
    printed = python(script, env={**os.environ, "CC": compiler, "XDG_CACHE_HOME": str(tmp_path)})
    assert printed.startswith("1 ") and words in printed and "Install gcc" in printed


def test_launches_between_waits_are_fitted_to_the_clock_together(gpu, slow_launches, monkeypatch):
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

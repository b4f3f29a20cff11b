"""The sampler process, and the host's counters."""

import ctypes
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.protocols import Backend
from gpuprof_nb._sampler import client, process, wire
from gpuprof_nb._sampler.channel import Channel
from gpuprof_nb._sampler.pipe_writer import PipeWriter
from gpuprof_nb._sampler.pollers import Poller
from gpuprof_nb._session import registry
from tests import stand_ins
from tests.helpers import eventually, our_threads, python, values

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def with_source(monkeypatch):
    def session(opener, **options):
        backend = Backend("stand-in", (stand_ins.TICKS,), list, sources=f"tests.stand_ins:{opener}")
        monkeypatch.setitem(registry.BACKENDS, "stand-in", backend)
        return gp.Session(**options)

    # A sampler that was started from another folder can import the stand-ins.
    monkeypatch.chdir("/")
    process.shut_down()
    return session


def await_samples(session, metric, count=1):
    target = len(values(session.profile, metric)) + count
    eventually(lambda: len(values(session.profile, metric)) >= target)


def integral(profile, metric):
    rows = profile.samples.query("metric == @metric")
    return (rows["value"][1:] * np.diff(rows["time_ns"]) / 1e9).sum()


def test_memory_and_page_faults_see_an_allocation():
    with gp.Session() as session:
        await_samples(session, "host.page_faults")
        block = b"x" * 200_000_000
        await_samples(session, "host.page_faults", 2)
    memory = values(session.profile, "host.memory")
    assert memory.iloc[-1] - memory.iloc[0] == pytest.approx(len(block), rel=0.15)
    assert integral(session.profile, "host.page_faults") >= len(block) / 2**21  # pages may be huge


def test_cpu_time_adds_up_children_included_and_counted_once():
    def spent():
        return sum(os.times()[:4])

    burn = "import time\nblock = b'x' * 150_000_000\nwhile time.process_time() < 0.8: pass"
    with gp.Session() as session:
        await_samples(session, "host.cpu")
        before = spent()
        subprocess.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, burn], check=True)
        await_samples(session, "host.cpu", 3)
        expected = spent() - before
    assert integral(session.profile, "host.cpu") / 100 == pytest.approx(expected, abs=0.3)
    memory = values(session.profile, "host.memory")
    assert memory.max() - memory.iloc[-1] > 130e6


def test_sampling_goes_on_while_the_gil_is_held_and_the_pipe_is_full(with_source):
    with with_source("counting", interval="100us") as session:
        began = session.profile.stats["duration_ns"]
        ctypes.PyDLL(None).sleep(1)
        for _ in range(10):  # what piled up came at once, and took new buffers
            await_samples(session, "device.ticks")
    profile = session.profile
    ticks = profile.samples.query("metric == 'device.ticks'")
    assert set(ticks["value"].diff()[1:]) == {1}
    assert ticks["time_ns"].between(began + 0.7e9, began + 0.95e9).any()
    assert set(profile.dropped.values()) == {0}
    assert profile.stats["pool"]["reused"] > 0


def test_nested_sessions_sample_at_their_own_intervals():
    with gp.Session(interval="50ms") as outer, gp.Session(interval="1ms", metrics="host.memory") as inner:
        await_samples(outer, "host.memory", 4)
    assert set(inner.profile.samples["metric"]) == {"host.memory"}
    assert len(values(inner.profile, "host.memory")) > len(values(outer.profile, "host.memory"))
    resolutions = outer.profile.metrics.set_index("metric")["resolution_ns"]
    assert resolutions["host.memory"] == resolutions["host.cpu"] == 50_000_000


@linux_only
def test_one_light_process_stays_warm_and_ignores_interrupts():
    gp.Session().start().stop()
    sampler = psutil.Process(process.warm_process().pid)
    assert os.getpgid(sampler.pid) != os.getpgrp()
    sampler.send_signal(signal.SIGINT)
    with gp.Session() as session:
        await_samples(session, "host.memory")
    assert process.warm_process().pid == sampler.pid
    assert not [m.path for m in sampler.memory_maps() if "numpy" in m.path or "pandas" in m.path]
    eventually(lambda: sampler.num_threads() == 3)  # they read requests, serve them, and write frames


def test_the_sampler_ends_with_its_parent_even_if_a_fork_lives_on(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the working folder shadowed the standard library')")
    script = """
import sys; sys.path.remove("")
import os, gpuprof_nb as gp
from gpuprof_nb._sampler.process import warm_process
sys.path.insert(0, "")
session = gp.Session().start()
print(warm_process().pid, len(session.profile.notes), flush=True)
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
os.kill(os.getpid(), 9)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as parent:
        sampler, notes = map(int, parent.stdout.readline().split())
        assert notes == 0

        def ended():
            try:
                return psutil.Process(sampler).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        eventually(ended)


def test_a_forked_child_can_leave_the_block_and_profile_on_its_own():
    script = """
        import os, time, warnings, gpuprof_nb as gp
        warnings.simplefilter("ignore", DeprecationWarning)
        with gp.Session(backends="host") as session:
            child = os.fork()
            if child:
                os.waitpid(child, 0)
        if not child:
            with gp.Session(backends="host") as session:
                time.sleep(0.05)
        print(session.profile.notes, session.profile.samples.empty, flush=True)
    """
    assert python(script).splitlines() == ["[] False"] * 2


def test_a_killed_sampler_is_a_note_and_a_count_and_the_next_session_recovers():
    with gp.Session(backends="host") as session:
        await_samples(session, "host.memory", 2)
        os.kill(process.warm_process().pid, signal.SIGKILL)
        eventually(lambda: session.profile.notes)
        time.sleep(0.05)
    (note,) = session.profile.notes
    assert "ended unexpectedly (exit code -9)" in note
    assert session.profile.dropped["samples"] > 0
    assert len(values(session.profile, "host.memory")) >= 2
    with session:
        await_samples(session, "host.memory")
    assert session.profile.notes == []


@pytest.mark.parametrize(
    ("opener", "said", "others_go_on"),
    [
        ("raising", "device.ticks stopped early (ZeroDivisionError", True),
        ("rubbish", "device.ticks stopped early (TypeError", True),
        ("unopenable", "could not open its counters: PermissionError: counters are restricted.", True),
        ("crashing", "exit code 7", False),
    ],
)
def test_a_failing_source_is_a_note(with_source, opener, said, others_go_on):
    with with_source(opener) as session:
        eventually(lambda: session.profile.notes)
        if others_go_on:
            await_samples(session, "host.memory", 3)
    assert said in session.profile.notes[0]
    assert set(values(session.profile, "device.ticks")) <= {1, 2}
    assert our_threads() == []


def test_a_hung_source_does_not_hang_the_stop(with_source, monkeypatch):
    with with_source("hanging", backends="host,stand-in") as session:
        await_samples(session, "host.memory", 8)
        sampler = process.warm_process()
        monkeypatch.setattr(client, "SILENCE_TIMEOUT_S", 0.2)
    assert "stopped answering" in session.profile.notes[0]
    assert (sampler.alive, our_threads()) == (False, [])


def test_what_a_source_prints_does_not_reach_the_frames(with_source):
    with with_source("printing") as session:
        await_samples(session, "device.ticks", 6)
    assert values(session.profile, "device.ticks").tolist()[:6] == [1, 2, 3, 4, 5, 6]


def test_a_sampler_that_cannot_start_is_a_note(monkeypatch):
    process.shut_down()
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    profile = gp.Session(backends="host").start().stop()
    assert "could not start" in profile.notes[0]
    assert not profile.metrics["available"].any()


def test_a_full_backlog_drops_samples_and_counts_each_one():
    unblocked = threading.Event()

    class StalledPipe(io.BytesIO):
        def write(self, data):
            unblocked.wait()
            return super().write(data)

    pipe, source = StalledPipe(), stand_ins.Source()
    writer = PipeWriter(pipe, limit_bytes=200)
    writer._has_room = lambda _: False
    poller = Poller(source, channel := Channel(source, {0: 0}, 1, writer), 100_000)
    poller.start()
    eventually(lambda: channel._lost)
    poller.finish()
    poller.join()
    unblocked.set()
    eventually(lambda: writer._backlog_bytes == 0)
    pipe.seek(0)
    counts = {wire.Kind.SAMPLES: 0, wire.Kind.LOST: 0}
    while header := pipe.read(wire.HEADER.size):
        kind, _, _, size = wire.HEADER.unpack(header)
        payload = pipe.read(size)
        counts[kind] += json.loads(payload) if kind == wire.Kind.LOST else size // wire.SAMPLE.size
    assert counts[wire.Kind.LOST] > 0
    assert sum(counts.values()) == source.read()[0] - 1


def test_pages_that_forked_children_share_count_once():
    script = """
import os, sys, time, psutil, gpuprof_nb as gp
block, (reading, writing) = b"x" * 200_000_000, os.pipe()
with gp.Session(metrics="host.memory") as session:
    for size in (0, 0, 0, 100_000_000):
        if not os.fork():
            os.close(writing)
            own = b"y" * size
            os.read(reading, 1)
            os._exit(0)
    while not session.profile.samples["value"].max() > psutil.Process().memory_info().rss + 90e6:
        time.sleep(0.05)
    time.sleep(0.2)
    print(session.profile.samples["value"].max() - psutil.Process().memory_info().rss)
    """
    assert 90e6 < float(python(f"import warnings; warnings.simplefilter('ignore'){script}")) < 250e6

"""Each finding, on a real workload that has the fault and on a mended one."""

import linecache
import time
import uuid

import numpy as np
import pyopencl as cl
import pytest

import gpuprof_nb as gp

pytestmark = pytest.mark.alone

BIG = 48_000_000


@pytest.fixture
def properties():
    return 0


@pytest.fixture
def warm(gpu):
    """A kernel's first launch may compile it."""
    gpu.launch()
    gpu.slow(rounds=1)
    gpu.queue.finish()
    return gpu


def found(kind, workload):
    with gp.Session(backends="opencl") as session:
        workload()
    return session.profile.findings().query("kind == @kind")


def check(kind, faulty, mended):
    (finding,) = found(kind, faulty).itertuples()
    assert linecache.getline(finding.file, finding.line).endswith("# here\n")
    assert found(kind, mended).empty
    return finding.evidence


def big_buffer(gpu):
    host, buffer = np.ones(BIG, np.uint8), cl.Buffer(gpu.context, cl.mem_flags.READ_WRITE, BIG)
    cl.enqueue_copy(gpu.queue, buffer, host)
    return host, buffer


def test_launch_bound(warm):
    def many():
        for _ in range(5000):
            warm.grind(warm.queue, (1,), None, warm.buffer, np.uint32(10))  # here
        warm.queue.finish()

    evidence = check("launch-bound", many, lambda: warm.slow().wait())
    assert "(most often grind)" in evidence


def test_wait_in_a_loop(warm):
    def steps(read_each):
        for _ in range(20):
            warm.slow(rounds=20_000_000)  # longer than a time slice, or it may end before the wait begins
            if read_each:
                cl.enqueue_copy(warm.queue, warm.host, warm.buffer)  # here
            time.sleep(0.015)
        cl.enqueue_copy(warm.queue, warm.host, warm.buffer)

    assert "The host waited" in check("wait in a loop", lambda: steps(True), lambda: steps(False))


def test_compilation(warm):
    source, programs = f"kernel void k{uuid.uuid4().hex}() {{}}", []

    def build_and_run():
        programs.append(cl.Program(warm.context, source).build())  # here
        warm.slow(rounds=1000).wait()

    assert "Building 1 program" in check("compilation", build_and_run, lambda: warm.slow().wait())


def test_idle_device(warm):
    def in_turn():
        warm.slow().wait()
        time.sleep(0.3)  # here
        warm.grind(warm.queue, (1,), None, warm.buffer, np.uint32(1)).wait()

    def side_by_side():
        event = warm.slow(rounds=600_000_000)
        time.sleep(0.3)
        event.wait()

    assert "the host was in time.sleep" in check("idle device", in_turn, side_by_side)


def test_transfer_bound(warm):
    host, buffer = big_buffer(warm)

    def upload_each_step():
        for _ in range(10):
            cl.enqueue_copy(warm.queue, buffer, host)  # here
            warm.slow(rounds=1000)
        warm.queue.finish()

    def upload_once():
        cl.enqueue_copy(warm.queue, buffer, host)
        warm.slow(rounds=300_000_000).wait()

    assert "They moved 480 MB" in check("transfer-bound", upload_each_step, upload_once)


def test_copies_could_overlap(warm):
    (host, buffer), second = big_buffer(warm), cl.CommandQueue(warm.context)

    def chunks(copy_queue):
        for _ in range(12):
            kernel = warm.slow(rounds=6_000_000)
            copy = cl.enqueue_copy(copy_queue, buffer, host, is_blocking=False)  # here
            cl.wait_for_events([kernel, copy])

    evidence = check("copies could overlap", lambda: chunks(warm.queue), lambda: chunks(second))
    assert "took turns 11 times" in evidence


def test_growing_memory(warm):
    def steps(keep):
        kept = []
        for _ in range(30):
            scratch = cl.Buffer(warm.context, cl.mem_flags.READ_WRITE, 1_000_000)
            result = cl.Buffer(warm.context, cl.mem_flags.READ_WRITE, 1_000_000)  # here
            cl.enqueue_fill_buffer(warm.queue, scratch, b"x", 0, 1)
            cl.enqueue_fill_buffer(warm.queue, result, b"x", 0, 1).wait()
            kept = [*kept, result] if keep else [result]
            time.sleep(0.01)
        warm.kept = kept

    assert "climbed from" in check("growing memory", lambda: steps(True), lambda: steps(False))

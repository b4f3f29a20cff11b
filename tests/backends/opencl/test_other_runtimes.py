"""What the runtimes of Apple and AMD do, played on what a real CPU runtime logs."""

import time
from fractions import Fraction

import numpy as np
import pyopencl as cl
import pytest

import gpuprof_nb as gp
from gpuprof_nb._capture import clock
from gpuprof_nb._capture.log_decoder import LogDecoder
from gpuprof_nb._capture.native_log import LogKeys
from gpuprof_nb._model.records import SHADOW_GAPS
from tests.backends.opencl.conftest import PROFILING

MACH_TICK = Fraction(125, 3)


def run(gpu, queue):
    with gp.Session(metrics="none") as session:
        events = []
        for _ in range(8):
            events.append(gpu.step(queue, (1,), None, gpu.buffer, np.uint32(1)))
            queue.finish()
            time.sleep(0.03)
            session.profile  # noqa: B018 (a batch for each)
    return session.profile, events


@pytest.fixture
def in_ticks(monkeypatch):
    add = LogDecoder._add_timings

    def add_ticks(self, rows, now_ns):
        rows[4:] = np.where(
            rows[4:] > 0,
            np.maximum(rows[4:], 0) // 125 * 3 + np.maximum(rows[4:], 0) % 125 * 3 // 125,
            rows[4:],
        )
        add(self, rows, now_ns)

    monkeypatch.setattr(LogDecoder, "_add_timings", add_ticks)


@pytest.mark.parametrize("properties", [0])
def test_stamps_in_mach_ticks_become_nanoseconds(gpu, in_ticks, monkeypatch):
    monkeypatch.setattr(clock, "mach_tick_ns", lambda: MACH_TICK)
    profile, events = run(gpu, cl.CommandQueue(gpu.context, properties=PROFILING))
    durations = [event.profile.end - event.profile.start for event in events]
    assert profile.commands["duration_ns"].tolist() == pytest.approx(durations, abs=100)
    assert not any("keep pace" in note for note in profile.notes)


@pytest.mark.parametrize("properties", [0])
def test_a_clock_of_an_unknown_rate_is_noted_with_its_real_uncertainty(gpu, in_ticks):
    profile, _ = run(gpu, cl.CommandQueue(gpu.context, properties=PROFILING))
    assert any("does not keep pace" in note for note in profile.notes)
    assert max(profile.stats["clock_uncertainty_ns"].values()) > 10**7


@pytest.mark.parametrize(("properties", "is_cpu"), [(0, False), (0, True), (PROFILING, False)])
def test_the_gaps_that_a_second_queue_may_cause_on_a_gpu_are_told(gpu, monkeypatch, is_cpu):
    device = LogKeys.device
    monkeypatch.setattr(LogKeys, "device", lambda *given: device(*given)._replace(is_cpu=is_cpu))
    profile, _ = run(gpu, gpu.queue)
    is_told = not is_cpu and not gpu.queue.properties & PROFILING
    assert (SHADOW_GAPS in profile.notes) == is_told
    assert (SHADOW_GAPS in " ".join(profile.findings()["evidence"])) == is_told
    assert (SHADOW_GAPS in str(profile.what_if("step_on", 0.5)["caveat"].item())) == is_told

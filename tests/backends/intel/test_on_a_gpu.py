"""`pytest -m gpu`: the Intel back end on real hardware."""

import time

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.intel.inventory import machine
from gpuprof_nb._backends.intel.metrics import UNIT_STATES
from tests.backends.intel.scripts import has_loaded, opencl_kernels, sampled, series
from tests.backends.nvidia.test_check import check, starting

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    """The first device that has counters of its own."""
    found = gp.devices().query("backend == 'intel'")
    if not found["available"].any():
        pytest.skip(found["reason"].iloc[0])
    usable = set(found.query("available")["device"])
    return next(one for one in machine().gpus if one.label in usable and not one.parts)


def recorded(gpu, metrics, seconds):
    with gp.Session(metrics=metrics, backends=gpu.label) as session:
        time.sleep(seconds)
    assert (session.profile.notes, session.profile.dropped["samples"]) == ([], 0)
    return session.profile


def test_check_passes():
    status, lines = check("--backends", "intel")
    assert status == 0, "\n".join(lines)
    assert [line for line in starting(lines, "pass") if "in time with the work" in line], "\n".join(lines)


def test_the_default_group_streams_evenly_with_nothing_lost(gpu):
    profile = recorded(gpu, "hardware", 3)
    assert any(set(states) <= set(sampled(profile)[gpu.label]) for states in UNIT_STATES)
    period_ns = profile.metrics["resolution_ns"].max()
    times, windows = series(profile, "GpuTime")
    assert 40_000 <= period_ns <= 200_000
    assert (np.median(np.diff(times)), np.median(windows)) == pytest.approx((period_ns, period_ns), rel=0.02)
    assert times[-1] - times[0] >= 2.99e9


@pytest.mark.timeout(400)
def test_times_hold_across_a_wrap(gpu):
    """The shortest wrap is under two minutes, and the longest of 32 bits under four."""
    times, windows = series(recorded(gpu, "GpuTime", 240), "GpuTime")
    assert times[-1] - times[0] == pytest.approx(windows[1:].sum(), rel=1e-3)
    assert times[-1] >= 240e9 - 1e6


def test_a_kernel_is_less_idle_than_the_time_around_it(gpu):
    from gpuprof_nb._backends.opencl.devices import all_devices, label, uuid_of

    same = [label(device) for device in all_devices() if uuid_of(device) in gpu.uuids]
    assert same, "no OpenCL device has this GPU's UUID; is intel-opencl-icd installed?"
    [grind] = opencl_kernels(same[0], "grind")
    with gp.Session(metrics="*idle", backends=["opencl", gpu.label]) as session:
        for _ in range(5):
            time.sleep(0.1)
            grind(1_000_000)
    [row] = session.profile.by_kernel("*idle").itertuples()
    assert row.share > 0.9
    assert row.mean < np.median(series(session.profile, row.metric)[1])


def test_telemetry_is_plausible_and_level_zero_stays_out_of_this_process(gpu):
    was_loaded, profile = has_loaded("libze_loader"), recorded(gpu, "default", 1.2)
    limits = {"power": (0, 1000), "clock": (0, 4e9), "temperature": (5, 115), "memory": (1, 2**38)}
    values = {name: series(profile, f"device.{name}")[1] for name in limits}
    assert len(values["clock"]), profile.metrics["reason"].tolist()
    assert [
        name for name, (low, high) in limits.items() if ((values[name] < low) | (values[name] > high)).any()
    ] == []
    assert has_loaded("libze_loader") == was_loaded

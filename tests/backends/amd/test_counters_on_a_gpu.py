"""`pytest -m gpu`: AMD's telemetry and hardware counters on real hardware."""

import time
from contextlib import closing

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.amd.topology import visible_cards
from gpuprof_nb._backends.amd.workload import Hip, checked

pytestmark = pytest.mark.gpu

REST_S, WORK_S = 0.5, 2.0


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not visible_cards():
        pytest.skip("needs an AMD GPU")


@pytest.fixture
def gpu():
    pytest.importorskip("hip")
    with closing(Hip()) as gpu:
        gpu.churn(0)
        checked(gpu.hip.hipDeviceSynchronize())
        yield gpu


def repeated(gpu, metrics, work):
    """A profile of `work` between two rests, and how often it ran."""
    count = 0
    with gp.Session(backends="amd", metrics=metrics) as session:
        time.sleep(REST_S)
        until = time.monotonic() + WORK_S
        while time.monotonic() < until:
            work()
            checked(gpu.hip.hipDeviceSynchronize())
            count += 1
        time.sleep(REST_S)
    return session.profile, count


def series(profile, metric):
    card = profile.commands["device"].iloc[0].partition(".")[0]
    rows = profile.samples[(profile.samples["metric"] == metric) & (profile.samples["device"] == card)]
    assert len(rows), (profile.metrics.query("metric == @metric")["reason"].tolist(), profile.notes)
    return rows


def total(profile, metric):
    rows = series(profile, metric)
    return rows["value"].to_numpy()[1:] @ np.diff(rows["time_ns"]) / 1e9


def test_readings_are_in_their_units(gpu):
    profile, _ = repeated(gpu, "default", lambda: gpu.churn(2_000_000))
    assert series(profile, "device.utilization")["value"].max() > 80
    assert 2e8 < series(profile, "device.clock")["value"].max() < 4e9
    assert 10 < series(profile, "device.temperature")["value"].max() < 120
    power = profile.samples[profile.samples["metric"].isin(["device.power", "device.power_with_cpu"])]
    assert 1 < power["value"].max() < 2000


def test_the_waves_of_this_process_are_counted_in_the_other(gpu):
    profile, launches = repeated(gpu, "occupancy", lambda: gpu.churn(20_000))
    # 64 threads are one wave or two, by the chip.
    assert 0.9 * launches <= total(profile, "SQ_WAVES") <= 2.2 * launches
    assert 20 < series(profile, "GPU_UTIL")["value"].max() <= 101


def test_the_bytes_of_a_copy_are_counted_as_fetched(gpu):
    hip, size = gpu.hip, 2**28
    source, target = (checked(hip.hipMalloc(size)) for _ in range(2))
    try:
        profile, copies = repeated(
            gpu, "FETCH_SIZE", lambda: checked(hip.hipMemcpyDtoD(target, source, size))
        )
    finally:
        hip.hipFree(source)
        hip.hipFree(target)
    assert total(profile, "FETCH_SIZE") == pytest.approx(copies * size, rel=0.2)

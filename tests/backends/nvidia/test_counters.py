"""Telemetry and hardware counters, over stand-ins whose readings show a wrong device or unit."""

import numpy as np
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.nvidia import libraries
from gpuprof_nb._backends.nvidia.metrics import HARDWARE
from tests.helpers import values
from tests.importers.written_traces import cells

MS = 1_000_000
SM_CYCLES, _, TENSOR, *_ = HARDWARE_NAMES = [metric.name for metric in HARDWARE]


def watching(*awaited, metrics="device", count=2, interval="10ms"):
    return f"""
        with gp.Session(metrics={metrics!r}, interval={interval!r}) as session:
            settle_in(session, *{awaited!r}, count={count})
        """


def readings(profile, device):
    samples = profile.samples.query("device == @device")
    return {name: own.iloc[-1] for name, own in samples.groupby("metric", observed=True)["value"]}


def reasons(profile):
    return dict(cells(profile.metrics.query("not available"), "metric", "reason"))


def test_each_reading_has_its_unit_and_is_polled_no_faster_than_it_changes(profiled):
    ran = profiled(
        watching("device.temperature", "device.sm_active", "device.utilization"), reasons=0x4 | 0x8 | 0x40
    )
    profile = ran.profile
    assert values(profile, "device.energy")[:3].tolist() == [0, 2, 4]
    assert readings(profile, "nvidia:0") | {"device.energy": None} == {
        "device.utilization": 50,
        "device.memory": 0x10,
        "device.power": 300.5,
        "device.energy": None,
        "device.temperature": 60,
        "device.clock": 1.98e9,
        "device.throttle_power": 100,
        "device.throttle_heat": 100,
        "device.throttle_other": 0,
        "device.sm_active": 2,
        "device.sm_occupancy": 3,
        "device.tensor_active": 5,
        "device.dram_active": 10,
        "device.pcie_out": 20 * 2**20,
        "device.pcie_in": 21 * 2**20,
    }
    resolutions = dict(cells(profile.metrics.query("available"), "metric", "resolution_ns"))
    assert (resolutions["device.utilization"], resolutions["device.power"]) == (200 * MS, 100 * MS)
    for name, resolution_ns in resolutions.items():
        assert len(values(profile, name)) <= 2 + profile.stats["duration_ns"] / resolution_ns


def test_an_older_board_falls_back_or_says_why_not(profiled):
    script = watching("device.power", count=1)
    profile = profiled(
        script, old=1, nvmlDeviceGetTotalEnergyConsumption=3, nvmlDeviceGetTemperature=4
    ).profile
    found, missing = readings(profile, "nvidia:0"), reasons(profile)
    assert (found["device.power"], found["device.pcie_in"], found["device.pcie_out"]) == (250, 3000, 4000)
    assert profile.metrics.set_index("metric")["resolution_ns"]["device.power"] == 1000 * MS
    assert "from Hopper on" in missing["device.sm_active"]
    assert missing["device.energy"] == "NVML does not have it for this device."
    assert "Insufficient Permissions" in missing["device.temperature"]


def test_a_gpm_metric_that_the_device_lacks_says_so(profiled):
    profile = profiled(watching("device.sm_active"), gpm_lacks=5).profile
    assert "device.tensor_active" not in readings(profile, "nvidia:0")
    assert reasons(profile)["device.tensor_active"] == "The device gave no value."


@pytest.mark.parametrize(
    ("visible", "set_up", "labels"),
    [
        (None, "", ["nvidia:0", "nvidia:1", "nvidia:2"]),
        ("0", "", ["nvidia:2"]),  # CUDA's order is not NVML's
        ("2,1", "", ["nvidia:0", "nvidia:1"]),
        ("0", "Cuda(); os.environ['CUDA_VISIBLE_DEVICES'] = '1'", ["nvidia:2"]),  # too late to count
    ],
)
def test_only_the_gpus_that_cuda_shows_are_sampled(profiled, visible, set_up, labels):
    script = f"""
        {set_up}
        print(*gp.devices().query("backend == 'nvidia' and available")["device"])
        {watching("device.temperature", count=len(labels))}"""
    ran = profiled(script, env={} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}, boards=3)
    heat = ran.profile.samples.query("metric == 'device.temperature'")
    assert set(cells(heat, "device", "value")) == {(label, 60 + int(label[-1])) for label in labels}
    assert ran.printed.split() == labels


def test_a_mig_instance_has_its_own_memory_and_its_boards_power(profiled):
    script = f"""
        cuda = Cuda()
        {watching("device.sm_active", metrics="all")}    cuda.spin(1000)"""
    ran = profiled(script, env={"CUDA_VISIBLE_DEVICES": "0"}, boards=2, mig=2)
    found = readings(ran.profile, "nvidia:1.2")
    assert (found["device.memory"], found["device.power"], found["device.sm_active"]) == (0x23, 301.5, 2)
    assert ran.profile.commands["device"].tolist() == ["nvidia:1.2"]
    assert "MIG instance" in reasons(ran.profile)["device.utilization"]
    assert "MIG instance" in reasons(ran.profile)[SM_CYCLES]


def test_a_device_lost_in_mid_run_keeps_what_was_read(profiled):
    ran = profiled(watching("device.clock", count=4), nvmlDeviceGetMemoryInfo_v2="15@4")
    assert len(values(ran.profile, "device.memory")) == 2
    assert ran.noted("GPU is lost")
    assert ran.profile.dropped["samples"] > 0


@pytest.mark.parametrize(
    ("env", "settings", "said"),
    [({}, {"nvmlInitWithFlags": 9}, "Driver Not Loaded"), ({"CUDA_VISIBLE_DEVICES": ""}, {}, "sees no GPU")],
)
def test_with_no_usable_gpu_the_host_is_still_sampled(profiled, env, settings, said):
    ran = profiled(watching("host.memory", metrics="default"), env=env, **settings)
    assert ran.noted(said)


def test_throttling_is_a_finding_at_the_line_that_ran_then(profiled):
    script = """
        cuda = Cuda()
        with gp.Session():
            cuda.spin(1500 * MS)
        """
    ran = profiled(script, reasons="32@5", megahertz="990@5")
    [(line, evidence)] = cells(ran.profile.findings().query("kind == 'throttling'"), "line", "evidence")
    assert line == ran.line("cuda.spin")
    assert "slowed by heat" in evidence
    assert "averaged 990 MHz, against a peak of 1.98 GHz" in evidence
    assert "throttling" not in profiled(script).profile.findings()["kind"].tolist()


def test_growing_memory_is_a_finding_only_on_the_device_that_the_cell_used(profiled):
    script = """
        cuda = Cuda()
        with gp.Session():
            for _ in range(100):
                cuda.make("cuMemAlloc_v2", c_size_t(10**6))  # which every stand-in board shows
                cuda.spin(15 * MS), cuda.call("cuCtxSynchronize")
        """
    [evidence] = profiled(script, boards=2).profile.findings().query("kind == 'growing memory'")["evidence"]
    assert "on nvidia:1" in evidence


@pytest.mark.parametrize(("interval", "period_ns"), [("10ms", MS), ("50us", 100_000)])
def test_hardware_counters_are_opt_in_and_come_cell_after_cell(profiled, interval, period_ns):
    script = f"""
        print(gp.Session().start().stop().metrics["metric"].str.contains("__").sum())
        {watching(SM_CYCLES, metrics="hardware")}
        {watching(SM_CYCLES, metrics="default,hardware", count=500, interval=interval)}"""
    ran = profiled(script)
    profile = ran.profile
    times = profile.samples.query("metric == @TENSOR")["time_ns"]
    assert ran.printed == "0"
    assert np.median(np.diff(times)) == period_ns
    assert ran.noted("clocks")
    assert 0 < times.min() < times.max() <= profile.stats["duration_ns"]
    assert set(values(profile, TENSOR)) == {2}
    assert list(profile.timeseries("hardware").columns) == HARDWARE_NAMES
    assert profile.dropped["samples"] == 0


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"cuptiPmSamplingGetCounterAvailability": 35}, "NVreg_RestrictProfilingToAdminUsers=0"),
        ({"cuptiPmSamplingSetConfig": 26}, "dcgmi profile --pause"),
        ({"cuptiPmSamplingEnable": 27}, "does not support it"),
        ({"chip": 1}, "GA100 chip cannot sample by time"),
        ({"version": 24}, "CUDA 12.8 or later"),
        ({"cuptiPmSamplingDecodeData": 999}, "stopped early"),
        ({"skew": 3600}, "not on CUPTI's clock"),
    ],
)
def test_refused_hardware_counters_are_a_note_and_the_rest_goes_on(profiled, settings, said):
    script = watching("device.clock", metrics="default,hardware", count=3)
    ran = profiled(f"cuda = Cuda()\nif True:{script * 2}    cuda.spin(1000)", **settings)
    assert ran.noted(said)
    assert (len(ran.profile.commands), set(HARDWARE_NAMES) <= reasons(ran.profile).keys()) == (1, True)


def test_counters_that_a_chip_lacks_or_has_no_room_for_are_left_out(profiled):
    missing = reasons(profiled(watching(SM_CYCLES, metrics="hardware"), no_tensor=1, room=5).profile)
    assert list(missing) == [TENSOR, HARDWARE_NAMES[-1]]
    assert ("cannot sample" in missing[TENSOR], "one pass" in missing[HARDWARE_NAMES[-1]]) == (True, True)


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        ({"overflow": 100}, 101),
        ({"overflow": 100, "overflow_fails": 1}, 101),
        ({"junk": 1}, 0),
        ({"junk": 50, "stale": 100}, 4),
    ],
)
def test_samples_that_overflow_or_have_wild_stamps_are_counted_and_the_stream_goes_on(
    profiled, settings, lost
):
    ran = profiled(watching(SM_CYCLES, metrics=SM_CYCLES, count=500), **settings)
    assert (ran.profile.dropped["samples"], ran.noted("overflowed")) == (lost, lost > 0)


def test_a_slow_reading_of_the_clock_is_no_overflow(profiled):
    ran = profiled(watching(SM_CYCLES, metrics=SM_CYCLES, count=500), slow_clock="2000@10")
    assert (ran.profile.dropped["samples"], ran.noted("overflowed")) == (0, False)


def test_an_inner_profile_leaves_the_hardware_counters_to_the_outer(profiled):
    ran = profiled(f"""
        with gp.Session(metrics="hardware") as outer:
            print(*gp.Session(metrics="hardware").start().stop().notes)
            settle_in(outer, {SM_CYCLES!r})
        """)
    assert "another running profile has them" in ran.printed


def test_without_a_driver_nvidia_is_left_out_unless_asked_for(monkeypatch):
    monkeypatch.setattr(libraries, "_has_nvml", lambda: False)
    monkeypatch.setattr(libraries, "loaded", lambda _: None)
    assert "device.power" not in gp.Session(metrics="all").start().stop().metrics["metric"].tolist()
    assert "no NVIDIA driver" in reasons(gp.Session(metrics="hardware").start().stop())[SM_CYCLES]
    assert "no NVIDIA driver" in gp.Session(backends="nvidia").start().stop().notes[0]


def test_comparisons_and_benchmarks_say_when_counters_may_have_locked_the_clocks(profiled):
    ran = profiled("""
        from tests.helpers import eventually
        cuda = Cuda()
        def timed():
            return "lock the GPU's clocks" in repr(gp.benchmark(lambda: cuda.spin(1000), budget="50ms"))
        with gp.Session() as plain:
            said = [timed()]
        with gp.Session(metrics="hardware") as counted:
            eventually(lambda: counted.profile.notes)
            said.append(timed())
        for before, after in (plain, counted), (counted, counted):
            text = " ".join(repr(gp.compare(before.profile, after.profile)).split())
            said.append("run from after sampled NVIDIA's" in text)
        print(said)
        """)
    assert ran.printed == "[False, True, True, False]"

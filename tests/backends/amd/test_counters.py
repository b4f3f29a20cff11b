"""Hardware counters, over a stand-in for rocprofiler-sdk that only the worker process loads."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.amd import cards, sources
from gpuprof_nb._backends.amd.counting import hardware, libraries, locking
from gpuprof_nb._backends.amd.counting.formulas import Formula, UnknownFormulaError
from gpuprof_nb._backends.amd.counting.sdk import Counter
from gpuprof_nb._backends.protocols import Wanted
from tests.backends.amd.sysfs import put, write_cards, write_topology
from tests.faults.leftovers import samplers_of
from tests.helpers import eventually, values

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"
)

FIRST, SECOND = "0000:03:00.0", "0000:c1:00.0"
ABORT, HANG, CONTEXT_ERROR, PERMISSION_DENIED = -1, -2, 9, 40
# From the stand-in's steps, for 40 instances and 10 compute units.
RATIOS = {"GPU_UTIL": 50, "OccupancyPercent": 25, "VALUBusy": 30, "MemUnitBusy": 60}
PER_SAMPLE = {"SQ_WAVES": 50, "SQ_INSTS_VALU": 280, "FETCH_SIZE": 122_880, "WRITE_SIZE": 40_960}


@pytest.fixture(scope="module")
def rocm_of(tmp_path_factory):
    @cache
    def build(release, *defines):
        folder = tmp_path_factory.mktemp("rocm") / "lib"
        folder.mkdir()
        library = folder / f"librocprofiler-sdk.so.{release // 100}"
        source = Path(__file__).with_name("stand_ins") / "rocprofiler.c"
        flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-DRELEASE={release}"]
        subprocess.run(["cc", *flags, *defines, "-o", library, source], check=True)
        (folder / "libhsa-runtime64.so.1").symlink_to(library)
        return str(folder.parent)

    return build


class Machine:
    def __init__(self, root):
        self.root = root
        self.set()

    def set(self, **settings):
        """See stand_ins/rocprofiler.c."""
        put(self.root / "settings", "".join(f";{name}={value}" for name, value in settings.items()))

    def events(self, name):
        log = self.root / "settings.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [int(line.split()[1]) for line in lines if line.split()[0] == name]

    def has_workers(self):
        def runs(pid):
            try:
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        return any(map(runs, self.events("process")))


@pytest.fixture
def machine(tmp_path, monkeypatch, rocm_of):
    """Two cards, of which ROCm lists the first."""
    monkeypatch.setattr(cards, "SYSFS", write_cards(tmp_path, FIRST, SECOND))
    write_topology(tmp_path, FIRST)
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ROCM_PATH", rocm_of(100))
    monkeypatch.setenv("ROCP_STAND_IN", str(tmp_path / "settings"))
    machine = Machine(tmp_path)
    yield machine
    eventually(lambda: not machine.has_workers())


def counting(metrics):
    return gp.Session(backends="amd", metrics=metrics)


def await_more(session, metric, count=5):
    enough = len(values(session.profile, metric)) + count
    eventually(lambda: len(values(session.profile, metric)) >= enough)


def profiled(metrics, awaited="GPU_UTIL", count=5):
    with counting(metrics) as session:
        await_more(session, awaited, count)
    return session.profile


def per_sample(profile, metric, device="amd:0"):
    """What the stand-in counts at each read. An interval holds several if a slow read was repeated."""
    rows = profile.samples.query("metric == @metric and device == @device")
    rises = rows["value"].to_numpy()[1:] * np.diff(rows["time_ns"]) / 1e9
    return np.gcd.reduce(np.rint(1000 * rises).astype(int)) / 1000


def reason(profile, metric, device="amd:0"):
    return profile.metrics.set_index(["device", "metric"])["reason"][device, metric]


def noted(profile, *words):
    return any(all(word in note for word in words) for note in profile.notes)


def test_a_0_5_that_samples_with_five_arguments_is_given_five(machine, monkeypatch, rocm_of):
    monkeypatch.setenv("ROCM_PATH", rocm_of(5, "-DFIVE_ARGUMENTS"))
    assert set(values(profiled("hardware"), "GPU_UTIL").round(9)) == {RATIOS["GPU_UTIL"]}


@pytest.mark.parametrize("release", [4, 5, 6, 100])
def test_every_release_gives_each_counter_reduced_in_its_own_way(machine, monkeypatch, rocm_of, release):
    monkeypatch.setenv("ROCM_PATH", rocm_of(release))
    began_ns = time.perf_counter_ns()
    profile = profiled("hardware")
    for metric, expected in RATIOS.items():
        if metric == "VALUBusy" and release < 6:
            assert "wrong on some chips" in reason(profile, metric)
        else:
            assert set(values(profile, metric).round(9)) == {expected}, metric
    for metric, expected in PER_SAMPLE.items():
        assert per_sample(profile, metric) == expected, metric
    assert "does not have it for gfx90a" in reason(profile, "SQ_INSTS_SALU")
    assert "name it without them" in reason(profile, "L2CacheHit")
    assert noted(profile, "Left out on amd:0: L2CacheHit.")
    assert profile.samples["time_ns"].between(0, time.perf_counter_ns() - began_ns).all()
    assert (machine.events("locked"), machine.events("stopped")) == ([0], [0])


@pytest.mark.parametrize(
    ("name", "counters"),
    [
        ("occupancy", {"GPU_UTIL", "OccupancyPercent", "SQ_WAVES"}),
        ("compute", {"VALUBusy", "SQ_INSTS_VALU"}),
        ("memory", {"FETCH_SIZE", "WRITE_SIZE", "MemUnitBusy", "device.memory", "device.memory_gtt"}),
        ("l2cachehit", {"L2CacheHit"}),
    ],
)
def test_a_set_counts_only_its_own(machine, name, counters):
    profile = profiled(name, awaited=min(counters))
    assert set(profile.samples["metric"]) - {"device.memory_busy"} == counters


def test_the_default_loads_no_sdk(machine):
    profiled("default", awaited="device.memory")
    assert machine.events("process") == []


def test_a_ratio_is_of_its_interval_and_zeros_count_once_the_counter_has_moved(machine):
    machine.set(load=0)
    with counting("occupancy") as session:
        await_more(session, "GPU_UTIL")
        assert values(session.profile, "OccupancyPercent").empty
        for load in (1, 3, 0):
            machine.set(load=load)
            await_more(session, "GPU_UTIL", 1)
            eventually(lambda n=load: values(session.profile, "OccupancyPercent").tolist()[-1:] == [25 * n])
    profile = session.profile
    occupancy = values(profile, "OccupancyPercent")
    assert occupancy[occupancy.diff() != 0].tolist() == [0, 25, 75, 0]
    assert len(occupancy) == len(values(profile, "GPU_UTIL"))
    assert profile.samples.query("metric == 'OccupancyPercent'")["time_ns"].is_monotonic_increasing
    assert not noted(profile, "zero")


@pytest.mark.parametrize(
    ("chip", "level", "cure"),
    [
        (110000, "auto", "echo profile_standard | sudo tee"),
        (110000, "profile_standard", "can lock a card"),
        (90402, "auto", "can lock a card"),
    ],
)
def test_a_counter_that_stays_at_zero_is_flagged_with_the_cure(machine, chip, level, cure):
    put(machine.root / "bus/pci/drivers/amdgpu" / FIRST / "power_dpm_force_performance_level", level)
    machine.set(load=0, chip=chip)
    profile = profiled("GPU_UTIL,FETCH_SIZE,L2CacheHit")
    assert set(profile.samples["metric"]) == {"GPU_UTIL"}
    assert "stayed at zero" in reason(profile, "FETCH_SIZE")
    assert "stood still" in reason(profile, "L2CacheHit")
    assert noted(profile, "FETCH_SIZE of amd:0 stayed at zero", cure)


def test_a_chip_that_counts_nothing_at_all_is_flagged(machine):
    machine.set(dead=1, chip=120001)
    with counting("GPU_UTIL,device.memory") as session:
        await_more(session, "device.memory", 1)
        enough = len(machine.events("sampled")) + 10
        eventually(lambda: len(machine.events("sampled")) > enough)
    profile = session.profile
    assert values(profile, "GPU_UTIL").empty
    assert noted(profile, "No hardware counter of amd:0", "profile_standard")


def test_totals_that_are_reset_leave_gaps_and_no_wrong_value(machine):
    machine.set(resets=4)
    profile = profiled("occupancy", count=10)
    assert set(values(profile, "OccupancyPercent")) == {25}
    assert values(profile, "SQ_WAVES").min() > 0


def test_32_bit_counters_are_restarted_before_they_stick(machine):
    machine.set(chip=110000, load=1_000_000)  # so that they would stick after eight samples
    profile = profiled("occupancy", count=30)
    assert values(profile, "OccupancyPercent").tolist() == [25_000_000] * len(values(profile, "GPU_UTIL"))
    assert noted(profile, "may be wrong", "profile_standard")


def test_a_counter_that_stuck_within_the_interval_has_no_value(machine):
    machine.set(chip=110000, load=6_000_000)
    profile = profiled("occupancy", "SQ_WAVES")
    assert "overflowed" in reason(profile, "OccupancyPercent")


@pytest.mark.parametrize(
    "expression",
    ["reduce(accumulate(A, HIGH_RES),sum)", "reduce(A,sum,[X])", "B/2", "A +", "ITSELF", "A**2", "7"],
)
def test_a_formula_that_is_not_understood_is_refused(expression):
    with pytest.raises(UnknownFormulaError):
        Formula("ITSELF", {"ITSELF": Counter(0, "", expression), "A": Counter(1, "SQ", "")}, {})


def test_each_card_has_its_own_counters_and_partitions_add_up(machine):
    write_topology(machine.root, SECOND, "0000:c1:00.1", FIRST)
    profile = profiled("occupancy", count=10)
    assert per_sample(profile, "SQ_WAVES", "amd:0") == 3 * 50
    assert per_sample(profile, "SQ_WAVES", "amd:1") == (1 + 2) * 50
    assert set(values(profile, "OccupancyPercent")) == {25}
    assert set(profile.metrics["resolution_ns"]) == {15 * 10**6}


def test_a_hidden_card_is_not_locked(machine, monkeypatch):
    write_topology(machine.root, FIRST, SECOND)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert set(profiled("GPU_UTIL").samples["device"]) == {"amd:1"}
    assert machine.events("locked") == [1]


def test_one_cards_faults_leave_the_others_counting(machine):
    write_topology(machine.root, FIRST, SECOND)
    machine.set(unknown_gpu=0)
    profile = profiled("GPU_UTIL")
    assert "a newer ROCm may" in reason(profile, "GPU_UTIL")
    assert set(profile.samples["device"]) == {"amd:1"}

    machine.set()
    with counting("GPU_UTIL") as session:
        machine.set(sample=CONTEXT_ERROR, only_gpu=0)
        eventually(lambda: noted(session.profile, "stopped early", "CONTEXT_ERROR"))
        await_more(session, "GPU_UTIL")
    assert session.profile.samples.sort_values("time_ns")["device"].iloc[-1] == "amd:1"


def test_each_profile_configures_the_sdk_anew_and_frees_the_card(machine, monkeypatch):
    monkeypatch.setenv("ROCP_TOOL_LIBRARIES", "another tool")
    for metric in ("FETCH_SIZE", "L2CacheHit"):
        assert set(profiled(metric, awaited=metric).samples["metric"]) == {metric}
        eventually(lambda: not machine.has_workers())
    assert len(set(machine.events("process"))) == 2
    assert "librocprofiler-sdk" not in Path("/proc/self/maps").read_text()


def test_a_nested_profile_shares_what_the_outer_one_counts(machine):
    with counting("occupancy") as outer:
        inner = profiled("OccupancyPercent,FETCH_SIZE", awaited="OccupancyPercent")
        await_more(outer, "GPU_UTIL")
    assert set(inner.samples["value"]) == {25}
    assert "already running" in reason(inner, "FETCH_SIZE")
    assert inner.samples["time_ns"].min() > 0
    assert len(machine.events("process")) == 1


def test_a_missing_lock_is_noted_with_the_cure(machine):
    machine.set(unlocked=1)
    assert noted(profiled("GPU_UTIL"), "did not grant", locking.cure())


@pytest.mark.parametrize(
    ("held", "said"), [(0, "CAP_PERFMON"), (1 << 38, "Another profiler"), (1 << 21, "Another profiler")]
)
def test_permission_is_blamed_only_where_it_is_missing(tmp_path, monkeypatch, held, said):
    monkeypatch.setattr(locking, "STATUS", tmp_path / "status")
    locking.STATUS.write_text(f"CapPrm:\t{2**41 - 1:016x}\nCapEff:\t{held:016x}\n")
    assert said in locking.cure()


def test_a_split_card_whose_second_partition_is_not_locked_gets_no_total(machine):
    write_topology(machine.root, SECOND, "0000:c1:00.1", FIRST)
    machine.set(unlocked=0b010)
    profile = profiled("GPU_UTIL")
    assert set(profile.samples["device"]) == {"amd:0"}
    assert noted(profile, "2 partitions of amd:1", "only number 0") and not noted(profile, "did not grant")


def test_a_newer_sdk_is_tried(machine):
    machine.set(major=2)
    assert len(values(profiled("GPU_UTIL"), "GPU_UTIL")) >= 5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"configure": PERMISSION_DENIED}, "CAP_PERFMON"),
        ({"start": PERMISSION_DENIED}, "CAP_PERFMON"),
        ({"start": 77}, "start_context gave status 77"),
        ({"hsa_init": 0x1008}, "`render` group"),
        ({"start": ABORT}, "Aborted: F0101 Could not set agent to be profiled"),
    ],
)
def test_a_failed_start_is_explained_and_telemetry_goes_on(machine, settings, words):
    machine.set(**settings)
    profile = profiled("occupancy,device.memory", awaited="device.memory")
    assert words in reason(profile, "SQ_WAVES")
    assert noted(profile, words)


@pytest.mark.parametrize(
    ("content", "words"), [(None, "was not found"), ("no library", "could not be loaded")]
)
def test_a_missing_or_broken_sdk_is_explained(machine, monkeypatch, content, words):
    path = machine.root / "librocprofiler-sdk.so.1"
    if content:
        path.write_text(content)
    monkeypatch.setattr(libraries, "candidates", lambda: [str(path) if content else "libno-such-sdk.so.1"])
    assert words in reason(profiled("GPU_UTIL,device.memory", awaited="device.memory"), "GPU_UTIL")


def test_the_sdk_of_a_wheel_is_found(tmp_path, monkeypatch):
    put(path := tmp_path / "_rocm_sdk_core/lib/librocprofiler-sdk.so.1", "")
    monkeypatch.syspath_prepend(tmp_path)
    assert str(path) in libraries.candidates()


@pytest.mark.parametrize(("how", "words"), [(ABORT, "Aborted"), (HANG, "stopped answering")])
def test_a_crash_or_a_hang_costs_only_the_counters_of_that_profile(machine, how, words):
    with counting("GPU_UTIL,device.memory") as session:
        await_more(session, "GPU_UTIL")
        machine.set(sample=how)
        eventually(lambda: noted(session.profile, "GPU_UTIL stopped early", words))
        await_more(session, "device.memory")
    assert set(values(session.profile, "GPU_UTIL")) == {50}
    machine.set()
    assert not noted(profiled("GPU_UTIL"), "stopped")


def test_a_hang_just_before_the_end_is_noted(machine):
    with counting("GPU_UTIL") as session:
        await_more(session, "GPU_UTIL")
        machine.set(sample=HANG)
        eventually(lambda: machine.events("sample"))
        time.sleep(1.2)
    assert noted(session.profile, "no counters in the last") or noted(session.profile, "stopped answering")


def test_a_start_that_hangs_is_given_up(machine, monkeypatch):
    machine.set(hsa_init=HANG)
    monkeypatch.setattr(hardware, "START_TIMEOUT_S", 1)
    found = sources.open_sources(Wanted(0, ["GPU_UTIL"], sources.sampler_settings(["GPU_UTIL"])))
    assert "did not start in 1 s" in list(found)[-1].reason


def test_a_hung_worker_ends_when_the_sampler_is_killed(machine):
    with counting("GPU_UTIL") as session:
        machine.set(sample=HANG)
        eventually(lambda: machine.events("sample"))
        (sampler,) = samplers_of(os.getpid())
        sampler.send_signal(signal.SIGKILL)
        eventually(lambda: not machine.has_workers())
    assert noted(session.profile, "The sampler process ended")

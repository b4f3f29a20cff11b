"""Cards and their readings, from made-up sysfs trees."""

import errno
import math
import os
import shutil
from pathlib import Path

import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends.amd import cards, sources, telemetry
from gpuprof_nb._backends.amd.metrics import HARDWARE, TELEMETRY
from gpuprof_nb._backends.amd.topology import visible_cards
from gpuprof_nb._backends.protocols import Absent, Wanted
from tests.backends.amd.sysfs import put, write_card, write_cards, write_topology
from tests.helpers import eventually, python, values

FIRST, SECOND, THIRD = "0000:03:00.0", "0000:c1:00.0", "0001:02:00.0"
NAMES = [metric.name for metric in TELEMETRY]
CHOICES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "SYSFS", tmp_path)
    monkeypatch.setattr(cards, "NAME_TABLES", ())
    for name in CHOICES:
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def failing(monkeypatch):
    """By file name, the error that the driver answers with. `failing.read` lists the files that were read."""

    class Errors(dict):
        read: list[str]

    errors, read_bytes = Errors(), Path.read_bytes
    errors.read = []

    def read(path):
        errors.read.append(path.name)
        if path.name in errors:
            raise OSError(errors[path.name], os.strerror(errors[path.name]))
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", read)
    return errors


def opened(*names):
    """By metric, its source or its absence."""
    wanted = Wanted(os.getpid(), list(names or NAMES), sources.sampler_settings([]))
    return {metric.name: one for one in sources.open_sources(wanted) for metric in one.metrics}


def readings():
    """Each source's second value."""
    sources = {name: one for name, one in opened().items() if not isinstance(one, Absent)}
    return {name: [*one.read(), *one.read()][1] for name, one in sources.items()}


def await_samples(session, metric, count=1):
    eventually(lambda: len(values(session.profile, metric)) >= count)


def test_cards_are_numbered_in_pci_order_and_found_by_address(root):
    write_cards(root, "10000:01:00.0", THIRD, SECOND, "ffff:01:00.0", FIRST)
    assert [(card.label, card.pci) for card in cards.all_cards()] == [
        (f"amd:{number}", pci)
        for number, pci in enumerate([FIRST, SECOND, THIRD, "ffff:01:00.0", "10000:01:00.0"])
    ]
    assert cards.card_at("0000:C1:00.0").label == "amd:1"
    assert cards.card_at("0000:c1:00.5").label == "amd:1"  # a compute partition
    assert cards.card_at("0000:c2:00.0") is None
    assert cards.card_at("") is None


def test_a_machine_without_the_driver_has_no_cards_and_says_so(root):
    assert cards.all_cards() == []
    assert "amdgpu driver" in opened()["device.power"].reason


def test_a_name_comes_from_libdrm_then_from_the_card_then_from_its_id(root, monkeypatch):
    put(
        root / "ids", "# a comment\n\n1.0.0\n744C,\tCC,\tAnother revision\n744C,\tC8,\tAMD Radeon RX 7900 XTX"
    )
    monkeypatch.setattr(cards, "NAME_TABLES", (root / "missing", root / "ids"))
    for address, generation in ((FIRST, "navi31"), (SECOND, "mi210"), (THIRD, "polaris")):
        write_card(root, address, generation)
    names = [card.name for card in cards.all_cards()]
    assert names == ["AMD Radeon RX 7900 XTX", "AMD Instinct MI210", "AMD GPU 67df"]


COMMON = {
    "device.utilization": 42,
    "device.memory": 5 * 2**30,
    "device.memory_gtt": 3 * 2**20,
    "device.memory_busy": 17,
    "device.power": 120.5,
    "device.temperature": 51.5,
    "device.clock": 1.7e9,
    "device.clock_memory": 9e8,
}
APU = {"device.power": None, "device.power_with_cpu": 131.25}


@pytest.mark.parametrize(
    ("generation", "differences"),
    [
        ("polaris", {"device.power": 131.25}),
        ("navi31", {}),
        ("mi210", {}),
        ("mi300x", {"device.power": 131.25, "device.temperature": 63}),
        ("mi300a", APU | {"device.temperature": 63, "device.memory": None}),
        ("phoenix", APU | {"device.memory_busy": None, "device.clock_memory": None}),
        ("virtual", dict.fromkeys(COMMON.keys() - {"device.memory", "device.memory_gtt"})),
    ],
)
def test_each_generation_gives_what_it_has_in_the_right_unit(root, generation, differences):
    write_card(root, FIRST, generation)
    assert readings() == {name: value for name, value in (COMMON | differences).items() if value is not None}
    assert list(opened()) == NAMES


def test_what_a_card_lacks_has_a_reason(root):
    write_card(root, FIRST, "phoenix")
    found = opened()
    assert "includes its CPU; see device.power_with_cpu" in found["device.power"].reason
    assert found["device.memory_busy"].reason == "The driver has no mem_busy_percent for this card."


def test_a_file_that_never_works_gives_way_to_the_next_or_to_a_reason(root, failing):
    write_card(root, FIRST, "phoenix")
    failing.update(power1_input=errno.EOPNOTSUPP, gpu_busy_percent=errno.EINVAL, freq1_input=errno.EACCES)
    found = opened()
    assert found["device.power_with_cpu"].read() == [120.5]
    assert "gpu_busy_percent could not be read (Invalid argument)" in found["device.utilization"].reason
    assert "Permission denied" in found["device.clock"].reason


@pytest.mark.parametrize("error", [errno.EPERM, errno.EBUSY])
def test_a_reset_leaves_a_gap_even_at_the_start(root, failing, error):
    write_card(root, FIRST)
    failing["power1_average"] = error
    power = opened()["device.power"]
    assert math.isnan(power.read()[0])
    [absent] = power.afterword()
    assert absent.metrics == power.metrics and os.strerror(error) in absent.reason
    failing.clear()
    assert power.read() == [120.5]
    [gap] = power.afterword()
    assert gap.metrics == () and "device.power of amd:0 lacks 1 sample" in gap.note


def test_a_share_of_the_time_before_the_profile_is_no_sample(root):
    write_card(root, FIRST)
    busy = opened()["device.utilization"]
    assert math.isnan(busy.read()[0]) and busy.read() == [42]


@pytest.mark.parametrize("content", ["", "N/A", 65535, -1])
def test_what_is_no_percentage_is_no_sample(root, content):
    write_card(root, FIRST, gpu_busy_percent=content)
    assert math.isnan(readings()["device.utilization"])


def test_a_sleeping_card_is_not_woken(root, failing):
    folder = write_card(root, FIRST, "navi31", **{"power/runtime_status": "suspended"})
    assert {name for name, value in readings().items() if not math.isnan(value)} == {
        "device.memory",
        "device.memory_gtt",
    }
    assert set(failing.read) == {"mem_info_vram_used", "mem_info_gtt_used"}
    clock = opened()["device.clock"]
    put(folder / "power/runtime_status", "active")
    assert clock.read() == [1.7e9]


def test_an_unused_card_is_read_for_a_while_and_then_left_to_fall_asleep(root, failing, monkeypatch):
    folder = write_card(root, FIRST, "navi31", **{"power/runtime_usage": 0})
    monkeypatch.setattr(telemetry, "_LET_SLEEP_AFTER_S", 3600)
    clock = opened("device.clock")["device.clock"]
    assert clock.read() == [1.7e9]
    monkeypatch.setattr(telemetry, "_LET_SLEEP_AFTER_S", 0)
    failing.read.clear()
    assert math.isnan(clock.read()[0]) and not failing.read
    put(folder / "power/runtime_usage", 1)
    assert clock.read() == [1.7e9]


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({}, {"amd:2": [128], "amd:0": [129], "amd:1": [130, 131]}),
        ({"HIP_VISIBLE_DEVICES": "0"}, {"amd:2": [128]}),  # ROCm's order is not the bus's
        ({"CUDA_VISIBLE_DEVICES": "3"}, {"amd:1": [131]}),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, {"amd:0": [129]}),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, {"amd:0": [129]}),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000ABC1"}, {"amd:0": [129]}),
        ({"HIP_VISIBLE_DEVICES": "0,9,1"}, {"amd:2": [128]}),
        ({"HIP_VISIBLE_DEVICES": "-1"}, {}),
        ({"ROCR_VISIBLE_DEVICES": ""}, {}),
        ({"ROCR_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": ""}, {"amd:2": [128]}),
    ],
)
def test_only_the_cards_that_rocm_shows_are_sampled(root, monkeypatch, choices, expected):
    write_cards(root, FIRST, SECOND, THIRD)
    write_topology(root, THIRD, FIRST, SECOND, "0000:c1:00.1")
    for name, value in choices.items():
        monkeypatch.setenv(name, value)
    assert {card.label: nodes for card, nodes in visible_cards().items()} == expected
    found = list(sources.open_sources(Wanted(0, ["device.clock"], sources.sampler_settings([]))))
    assert {one.device for one in found if not isinstance(one, Absent)} == set(expected)
    assert sum(isinstance(one, Absent) and "VISIBLE" in one.reason for one in found) == 3 - len(expected)


def test_a_card_that_another_process_polls_is_not_opened(root):
    write_cards(root, FIRST, SECOND)
    wanted = Wanted(0, ["device.clock"], sources.sampler_settings([]), left_out=["amd:0"])
    assert {one.device for one in sources.open_sources(wanted)} == {"amd:1"}


def test_a_card_that_the_container_was_not_given_is_left_out(root):
    write_cards(root, FIRST, SECOND)
    write_topology(root, FIRST, SECOND)
    (root / "class/kfd/kfd/topology/nodes/1/properties").unlink()
    assert [card.label for card in visible_cards()] == ["amd:1"]


def test_a_profile_has_each_cards_readings_and_says_which_card_slept(root):
    write_card(root, FIRST, "phoenix")
    write_card(root, SECOND, "navi31", **{"power/runtime_status": "suspended"})
    write_card(root, THIRD, "mi300x", gpu_busy_percent=99)
    with gp.Session(backends="amd") as session:
        await_samples(session, "device.temperature", 2)
        await_samples(session, "device.utilization", 6)
    profile = session.profile
    busy = profile.samples.query("metric == 'device.utilization'")
    assert set(zip(busy["device"], busy["value"], strict=True)) == {("amd:0", 42), ("amd:2", 99)}
    rows = profile.metrics.set_index(["device", "metric"])
    assert "asleep" in rows["reason"]["amd:1", "device.clock"]
    assert rows["available"]["amd:1", "device.memory"]
    assert rows["resolution_ns"]["amd:0", "device.utilization"] == 50 * 10**6
    assert len(busy) <= 2 * (2 + profile.stats["duration_ns"] / (50 * 10**6))
    assert not {metric.name for metric in HARDWARE} & set(profile.metrics["metric"])
    assert not any("amd:" in note for note in profile.notes)


def test_a_card_that_vanishes_and_comes_back_is_sampled_again_with_a_note(root):
    folder = write_card(root, FIRST)
    with gp.Session(backends="amd", metrics="device.memory,device.memory_gtt") as session:
        await_samples(session, "device.memory")
        (folder / "mem_info_vram_used").unlink()
        put(folder / "mem_info_gtt_used", 1)
        eventually(lambda: (values(session.profile, "device.memory_gtt") == 1).sum() >= 20)
        put(folder / "mem_info_vram_used", 7)
        eventually(lambda: 7 in set(values(session.profile, "device.memory")))
        shutil.rmtree(folder)
    assert set(values(session.profile, "device.memory")) == {5 * 2**30, 7}
    assert any("device.memory of amd:0 lacks" in note for note in session.profile.notes)


def test_the_sampler_needs_no_heavy_library_for_these():
    script = """
        import sys, gpuprof_nb._backends.amd.sources
        print(sorted({"numpy", "pandas", "bokeh"} & set(sys.modules)))
        """
    assert python(script) == "[]"

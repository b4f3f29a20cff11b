"""The roofline: exact answers on made-up profiles, then real devices."""

import html
import json
import math
import pickle
import re
import shutil
import subprocess
from base64 import b64decode
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyopencl as cl
import pytest

import gpuprof_nb as gp
from gpuprof_nb._backends import device_keys
from gpuprof_nb._backends.amd import cards
from gpuprof_nb._backends.nvidia import identity as nvidia_identity
from gpuprof_nb._backends.nvidia.inventory import Gpu
from gpuprof_nb._backends.opencl import host_memory
from gpuprof_nb._backends.opencl import identity as opencl_identity
from gpuprof_nb._backends.opencl.devices import full_name
from gpuprof_nb._model.ceilings import Ceilings, read_ceilings
from gpuprof_nb._model.tables import table_of_rows
from gpuprof_nb._session.ceilings import measuring
from tests.backends.amd.sysfs import write_cards
from tests.importers.written_traces import cells
from tests.made_up import MS, MadeUp

PEAKS = {"peak_flops": 1e12, "peak_bandwidth": 1e11}  # which meet at 10 flops a byte
SVG = "{http://www.w3.org/2000/svg}"


def region(name, flops=None, size=None, parent=None, end=1):
    return parent, name, 1, 0, end, flops, size


def command(region, start_ms, end_ms, **rest):
    return {"region": region, "start": start_ms * MS, "end": None if end_ms is None else end_ms * MS, **rest}


def made_up(regions, commands, **fields):
    made, regions_of = MadeUp(), [one["region"] for one in commands]
    for one in commands:
        made.command("k", **{key: value for key, value in one.items() if key != "region"})
    recording = made.profile(100 * MS)._recording
    return gp.Profile(
        replace(recording, **fields).with_tables(
            regions=table_of_rows("regions", [(i, *one) for i, one in enumerate(regions)]),
            commands=recording.commands.assign(region=pd.array(regions_of, dtype="Int64")),
        )
    )


def one_ms_each(*regions):
    return made_up(regions, [command(i, i, i + 1) for i in range(len(regions))])


def charts(table):
    found = re.findall(r'base64,([^"]*)', table._repr_html_())
    return [ElementTree.fromstring(b64decode(one)) for one in found]


def words(chart):
    return [text.text for text in chart.iter(f"{SVG}text")]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuprof_nb._session.ceilings.cache.user_cache_path", lambda _: tmp_path / "cache")
    return tmp_path / "cache"


def test_each_region_gets_its_rates_its_bound_and_its_share():
    profile = one_ms_each(region("stream", 1e7, 5 * 10**7), region("dense", 8e8, 10**7))
    table = profile.roofline(**PEAKS)
    assert cells(table, "name", "device", "passes", "device_ns", "bound", "note") == [
        ("stream", "a", 1, MS, "memory", None),
        ("dense", "a", 1, MS, "compute", None),
    ]
    figures = table[["intensity", "flops_per_second", "bytes_per_second", *PEAKS, "share"]].to_numpy(float)
    np.testing.assert_allclose(
        figures, [[0.2, 1e10, 5e10, 1e12, 1e11, 0.5], [80, 8e11, 1e10, 1e12, 1e11, 0.8]]
    )


def test_time_is_the_union_of_the_commands_at_any_depth_without_gaps_or_markers():
    regions = [region("outer", 1, 1), region("plain", parent=0), region("inner", 1, 1, parent=1)]
    commands = [
        *(command(0, 0, 2), command(1, 10, 14), command(2, 12, 15, queue=1)),
        *(command(None, 20, 30), command(0, 0, 50, kind="other"), command(0, 60, None, kind="other")),
    ]
    table = made_up(regions, commands).roofline(**PEAKS)
    assert cells(table, "name", "device_ns") == [("outer", 7 * MS), ("inner", 3 * MS)]


def test_passes_add_up_and_a_recursion_counts_once():
    regions = [region("sort", 8, 80), region("sort", 4, 40, parent=0), region("sort", 2, 20)]
    table = made_up(regions, [command(0, 0, 1), command(1, 1, 2), command(2, 5, 6)]).roofline(**PEAKS)
    assert cells(table, "passes", "flops", "bytes", "device_ns") == [(2, 10, 100, 3 * MS)]


def test_a_pass_that_cannot_be_timed_is_left_out_with_its_work():
    regions = [*[region("step", 10, 10)] * 3, region("step", 10, 10, end=None), region("host", 5, 5)]
    commands = [command(0, 0, 1), command(1, 1, 2), command(1, 2, None), command(3, 3, 4)]
    step, host = made_up(regions, commands).roofline(**PEAKS).itertuples()
    assert (step.passes, step.flops, step.device_ns) == (1, 10, MS)
    assert all(fault in step.note for fault in ("still open", "no device command", "had not finished"))
    assert (host.passes, host.note) == (0, "1 pass left out: no device command was enqueued.")
    assert all(map(pd.isna, (host.device_ns, host.flops_per_second, host.bound, host.share)))


def test_one_figure_or_a_zero():
    declared = {
        "flops": (5e8, None),
        "bytes": (None, 10**7),
        "copy": (0, 10**7),
        "pure": (5e8, 0),
        "no": (0, 0),
    }
    table = one_ms_each(*(region(name, *work) for name, work in declared.items())).roofline(**PEAKS)
    assert cells(table.round(6), "intensity", "bound", "share") == [
        *((None, None, 0.5), (None, None, 0.1)),
        *((0, "memory", 0.1), (math.inf, "compute", 0.5), (None, None, 0)),
    ]
    assert "declares no bytes" in table.note[0] and "of the memory ceiling" in table.note[1]
    assert not list(charts(table)[0].iter(f"{SVG}circle"))
    assert "no place on the chart" in table._repr_html_()


def test_a_region_above_a_ceiling_is_explained_and_drawn_there():
    table = one_ms_each(region("cached", 3e8, 3 * 10**8), region("tensor", 5e11, 10**6)).roofline(**PEAKS)
    assert list(table.share) == pytest.approx([3, 500])
    assert "fits in a cache" in table.note[0] and "matrix units" in table.note[1]
    [chart] = charts(table)
    [flat] = [
        path.get("d")
        for path in chart.iter(f"{SVG}path")
        if re.fullmatch(r"M[\d.]+ [\d.]+H\d+", path.get("d"))
    ]
    assert 20 < float(list(chart.iter(f"{SVG}circle"))[1].get("cy")) < float(re.split("[ H]", flat)[1])


def test_a_dot_at_its_ceiling_lies_on_the_roof():
    table = one_ms_each(region("at the ridge", 1e9, 10**8)).roofline(**PEAKS)
    [chart] = charts(table)
    dot = next(chart.iter(f"{SVG}circle"))
    corner = f"{dot.get('cx')} {dot.get('cy')}"
    paths = [path.get("d") for path in chart.iter(f"{SVG}path")]
    assert any(path.endswith(f"L{corner}") for path in paths)
    assert any(path.startswith(f"M{corner}H") for path in paths)
    assert {"memory: 100 GB/s", "compute: 1 TFLOP/s", "1"} <= set(words(chart))


def test_transfers_lost_commands_and_no_time_are_noted():
    commands = [command(0, 0, 3, kind="copy"), command(0, 3, 4), command(1, 5, 5)]
    profile = made_up([region("a", 1, 1), region("b", 1, 1)], commands, dropped={"commands": 2})
    first, second = profile.roofline(**PEAKS).itertuples()
    assert "take 75% of" in first.note and "lost 2 commands" in first.note
    assert "no measurable time" in second.note and pd.isna(second.share)


def test_each_device_has_its_own_ceilings_and_a_split_pass_has_none():
    commands = [
        command(0, 0, 1),
        command(1, 0, 1, device="b"),
        command(2, 2, 3),
        command(2, 2, 4, device="b"),
    ]
    profile = made_up([region("step", 1e8, 10**6)] * 3, commands)
    table = profile.roofline(peak_flops={"a": 1e12, "b": 2e11}, peak_bandwidth={"a": 1e11, "b": 1e11})
    assert cells(table.round(6), "device", "device_ns", "share") == [
        *(("a", MS, 0.1), ("b", MS, 0.5), ("a+b", 2 * MS, None))
    ]
    assert "several devices" in table.note[2]
    assert [words(chart)[0] for chart in charts(table)] == [f"Roofline of {d}" for d in ("a", "b", "a+b")]
    assert profile.roofline(peak_flops={"a": 1e12}).peak_flops.isna().tolist() == [False, True, True]
    with pytest.raises(ValueError, match=r"2 devices, so write peak_flops=\{'a': \.\.\., 'b': \.\.\.\}"):
        profile.roofline(peak_flops=1e12)


@pytest.mark.parametrize(
    ("peak", "error", "message"),
    [
        *((bad, ValueError, "from 1 to 1e30") for bad in (0, -1, math.nan, math.inf, {"a": 0})),
        *((bad, TypeError, "must be a number") for bad in ("1e12", True, [1e12], {"a": None})),
        ({"z": 1e12}, ValueError, "names 'z'; this profile's devices: a"),
    ],
)
def test_a_bad_ceiling_is_refused(peak, error, message):
    with pytest.raises(error, match=f"peak_bandwidth.*{message}"):
        one_ms_each(region("a", 1, 1)).roofline(peak_bandwidth=peak)


def test_with_nothing_declared_it_says_how_to_declare():
    table = one_ms_each(region("plain")).roofline()
    assert table.empty and table.dtypes.equals(one_ms_each(region("a", 1, 1)).roofline().dtypes)
    assert "gp.region(name, flops=" in repr(table) and "gp.region(name, flops=" in table._repr_html_()
    assert (
        gp.load(Path(__file__).parents[1] / "formats/data/version1.gpuprof")
        .roofline()
        .peak_flops.isna()
        .all()
    )


def test_rows_are_numbered_apart_from_their_names_and_each_note_is_said_once():
    table = one_ms_each(region("3x3", 1, None), region("ok", 1e8, 10**8), region("5x5", 2, None)).roofline(
        **PEAKS
    )
    assert re.search(r"^3\. +5x5 ", repr(table), re.MULTILINE)
    assert re.search(r"3\.</td><td[^>]*>5x5</td>", table._repr_html_())
    for shown in (repr(table), table._repr_html_()):
        assert (shown.count("declares no bytes"), shown.count("Rows 1, 3: It declares no bytes")) == (1, 1)


def test_names_stay_text():
    name = "<b>$x$</b>&\x1b"
    table = one_ms_each(region(name, 1, None), region(name + "2", 1e8, 10**8)).roofline(**PEAKS)
    assert "<b>" not in table._repr_html_() and "\x1b" not in table._repr_html_() + repr(table)
    assert "<b>$x$</b>&\\x1b2" in html.unescape(table._repr_html_())
    assert table.name[0] == name


def test_a_changed_or_derived_table_shows_as_a_plain_one_and_a_long_one_is_cut():
    table = one_ms_each(*(region(f"<r{i}>", 1e8, 10**8) for i in range(20))).roofline(**PEAKS)
    assert "and 4 more rows" in repr(table) and len(charts(pickle.loads(pickle.dumps(table)))) == 1
    assert type(table[["name"]]) is type(table.head()) is pd.DataFrame
    table.loc[0, "share"] = 7.5
    assert not charts(table) and "7.5" in table._repr_html_() and "<r0>" not in table._repr_html_()


# Whose ceilings they are. Here the measurement is a stand-in that counts its calls.


def small_profile(device):
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 2**20)
    with gp.Session(backends="opencl") as session, gp.region("fill", flops=0, bytes=2**20):
        cl.enqueue_fill_buffer(queue, buffer, np.uint8(1), 0, 2**20)
    return session.profile


@pytest.fixture
def measured(monkeypatch):
    addresses = []

    def measure(address):
        addresses.append(address)
        return Ceilings(1e12 * len(addresses), 1e11, "a stand-in", "2001-02-03", False, False)

    monkeypatch.setattr(measuring, "measure", measure)
    return addresses


@pytest.fixture
def profile(any_opencl):
    return small_profile(cl.get_platforms()[0].get_devices()[0])


def peak(profile, **options):
    return cells(profile.roofline(**options), "peak_flops")[0][0]


def test_ceilings_are_measured_once_until_asked_again(profile, measured, tmp_path):
    assert peak(profile, peak_flops=5.0, peak_bandwidth=5.0) == 5 and not measured
    assert [peak(profile), peak(profile), peak(profile, remeasure=True), peak(profile)] == [1e12] * 2 + [
        2e12
    ] * 2
    assert cells(profile.roofline(peak_flops=7), *PEAKS) == [(7, 1e11)]
    profile.export(tmp_path / "roofline.csv", table="roofline")
    assert pd.read_csv(tmp_path / "roofline.csv")[["name", "peak_flops"]].values.tolist() == [["fill", 2e12]]


def test_each_runtime_and_driver_has_its_own(profile, measured, monkeypatch):
    devices = opencl_identity.all_devices()
    assert len({peak(small_profile(device)) for device in devices}) == len(devices)
    hardware_of = opencl_identity.hardware_of
    monkeypatch.setattr(opencl_identity, "hardware_of", lambda one: hardware_of(one)._replace(driver="newer"))
    assert peak(profile) == 1e12 * (len(devices) + 1)


@pytest.mark.parametrize(
    "damage", [b"", b"\xff{", b"[]", b"[" * 9000, {"flops": 0.0}, {"bandwidth": math.nan}]
)
def test_a_damaged_cache_is_measured_again_and_mended(profile, measured, cache, damage):
    peak(profile)
    [file] = cache.iterdir()
    sound = json.loads(file.read_text())
    file.write_bytes(damage if isinstance(damage, bytes) else json.dumps(sound | damage).encode())
    assert [peak(profile), peak(profile)] == [2e12, 2e12]


def test_a_cache_that_cannot_be_written_costs_one_measurement_and_is_noted(profile, measured, cache):
    cache.write_text("a file, where the folder should be")
    assert [peak(profile), peak(profile)] == [1e12, 1e12]
    assert f"cannot be kept in {cache}" in profile.roofline().note[0]


def test_a_file_is_measured_for_on_its_own_machine_only(profile, measured, cache, tmp_path, monkeypatch):
    profile.save(tmp_path / "before.gpuprof")
    assert not measured
    assert peak(gp.load(tmp_path / "before.gpuprof")) == 1e12
    profile.save(tmp_path / "after.gpuprof")

    # Another machine with the same device and driver, and ceilings of its own.
    shutil.rmtree(cache)
    monkeypatch.setattr(device_keys.platform, "node", lambda: "another")
    assert peak(profile) == 2e12
    gp.load(tmp_path / "before.gpuprof").save(tmp_path / "again.gpuprof")
    for name in ("before", "again"):
        [row] = gp.load(tmp_path / f"{name}.gpuprof").roofline().itertuples()
        assert all(map(pd.isna, (row.peak_flops, row.peak_bandwidth, row.bound, row.share)))
        assert row.bytes_per_second > 0 and "another machine" in row.note
    carried = gp.load(tmp_path / "after.gpuprof").roofline(remeasure=True)
    assert carried.peak_flops[0] == 1e12 and "not measured again" in carried.note[0]
    assert len(measured) == 2


def test_a_pickle_from_another_process_does_not_mean_this_ones_devices(profile, measured, monkeypatch):
    copy = pickle.loads(pickle.dumps(profile))
    assert peak(copy) == 1e12
    monkeypatch.setattr("gpuprof_nb._session.ceilings.lookup.THIS_PROCESS", "another")
    assert "does not say which physical device" in copy.roofline().note[0]


@pytest.mark.parametrize("saved", [None, 3, {"opencl:0": []}, {"opencl:0": {"key": "../x", "ceilings": {}}}])
def test_a_file_that_does_not_name_its_device_borrows_nothing(profile, measured, saved):
    peak(profile)
    about = profile._recording.about | {"roofline": saved}
    table = gp.Profile(replace(profile._recording, about=about, process=None)).roofline()
    assert pd.isna(table.peak_flops[0]) and "does not say which physical device" in table.note[0]
    assert not charts(table)


def on(label, profile):
    commands = profile.commands
    renamed = commands.assign(device=commands["device"].cat.rename_categories([label]))
    return gp.Profile(profile._recording.with_tables(commands=renamed))


def test_a_cuda_or_hip_gpu_is_matched_by_its_uuid_or_its_bus(profile, measured, monkeypatch, tmp_path):
    uuid = "GPU-0a1b2c3d-0000-1111-2222-333344445555"
    monkeypatch.setattr(nvidia_identity, "all_gpus", lambda: [Gpu("nvidia:1", "A GPU", uuid)])
    buses = ("0000:c3:00.0", "0001:00:00.0", "0002:00:00.0")
    monkeypatch.setattr(cards, "SYSFS", write_cards(tmp_path / "sys", *buses))
    assert [peak(on(label, profile)) for label in ("nvidia:1", "amd:0")] == [1e12, 2e12]

    monkeypatch.setattr(opencl_identity, "uuid_of", lambda _: "0a1b2c3d000011112222333344445555")
    place = SimpleNamespace(bus=0xC3 - 256, device=0, function=0)  # the driver's field is signed
    gpu = SimpleNamespace(extensions="cl_amd_device_attribute_query", topology_amd=place)
    assert measured == opencl_identity._physical_addresses(gpu)

    reasons = {
        "amd:1": "another card",
        "amd:0.1": "part of a card",
        "nvidia:0": "not list",
        "xpu:0": "not known",
    }
    for label, reason in reasons.items():
        [(flops, note)] = cells(on(label, profile).roofline(), "peak_flops", "note")
        assert flops is None and reason in note


def test_a_gpu_that_opencl_does_not_list_has_no_ceilings(profile, monkeypatch, tmp_path):
    monkeypatch.setattr(cards, "SYSFS", write_cards(tmp_path / "sys", "0000:fe:1f.0"))
    table = on("amd:0", profile).roofline()
    assert pd.isna(table.share[0]) and "no OpenCL device here is this one" in table.note[0]


@pytest.mark.parametrize(
    ("program", "seconds", "reason"),
    [
        ("sys.exit('driver fault')", 60, "exit code 1: driver fault"),
        ("import time; time.sleep(60)", 0.2, "not end"),
    ],
)
def test_a_measurement_that_fails_gives_a_reason_and_is_not_kept(
    profile, cache, monkeypatch, program, seconds, reason
):
    monkeypatch.setattr(measuring, "_PROGRAM", program)
    monkeypatch.setattr(measuring, "_TIMEOUT_S", seconds)
    table = profile.roofline()
    assert pd.isna(table.peak_flops[0]) and reason in table.note[0] and not cache.exists()


def test_doubts_about_a_measurement_are_said_once_for_the_device(profile, monkeypatch):
    monkeypatch.setattr(measuring, "measure", lambda _: Ceilings(1e12, 1e12, "x", "2001-02-03", True, True))
    table = profile.roofline()
    assert "may be too low" in table.note[0] and "may be too high" in table.note[0]
    assert table._repr_html_().count("may be too low") == 1


def test_a_container_limits_the_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "_CGROUP", tmp_path)
    files = {"max": "2000", "current": "1900", "stat": "anon 1200\nactive_file 300\ninactive_file 400\n"}
    for name, text in files.items():
        (tmp_path / f"memory.{name}").write_text(text)
    assert host_memory.spare_bytes() == 800
    (tmp_path / "memory.max").write_text("max\n")
    assert host_memory.spare_bytes() > 10**6


# Real measurements.

SOURCE = """
kernel void stream(global float4 *x) { x[get_global_id(0)] += 1.0f; }
kernel void dense(global float4 *x) {
    float4 value = x[get_global_id(0)];
    for (int i = 0; i < 4096; i++) value = value * 0.5f + 1.0f;
    x[get_global_id(0)] = value;
}"""


def test_real_kernels_under_real_ceilings_that_a_running_session_does_not_see(device, cache, monkeypatch):
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    program, many, few = cl.Program(context, SOURCE).build(), 2**26, 2**14
    stream, dense = program.stream, program.dense
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * many)
    cl.enqueue_fill_buffer(queue, buffer, np.float32(1), 0, 4 * many)
    with gp.Session(backends="opencl") as session:
        with gp.region("stream", flops=many, bytes=8 * many):
            first = stream(queue, (many // 4,), None, buffer)
        with gp.region("dense", flops=2 * 4096 * few, bytes=8 * few):
            second = dense(queue, (few // 4,), None, buffer)
        queue.finish()
        table = session.profile.roofline()
    assert list(session.profile.commands["name"]) == ["stream", "dense"]
    own_ns = [event.profile.end - event.profile.start for event in (first, second)]
    assert list(table.device_ns) == pytest.approx(own_ns, rel=0.01)
    assert list(table.bound) == ["memory", "compute"]
    # Wide enough for a loaded machine. It catches a wrong unit, or work that the compiler removed.
    assert 0.02 < table.share[0] < 8 and 0.001 < table.share[1] < 2
    [file] = cache.iterdir()
    assert json.loads(file.read_text())["measured_on"] == full_name(device)
    monkeypatch.delattr(subprocess, "run")
    assert session.profile.roofline().equals(table)


def test_work_that_the_timed_commands_may_not_have_done_is_left_out_or_noted():
    regions = [region("on the host", 1e9, 8), region("threaded", 10, 10, end=5 * MS)]
    commands = [command(0, 8, 9, kind="copy"), command(1, 0, 1), command(None, 2, 3), command(None, 6, 7)]
    host, threaded = made_up(regions, commands).roofline(**PEAKS).itertuples()
    assert host.passes == 0 and "launched no kernel" in host.note
    assert "other threads launched 1 kernel in no region" in threaded.note


@pytest.mark.parametrize("decorating", [False, True])
def test_a_pass_that_an_exception_ended_is_noted(decorating):
    def fail():
        raise KeyboardInterrupt

    with gp.Session(metrics="none") as session:
        for one in (gp.region("declared", flops=10), gp.region("plain")):
            with pytest.raises(KeyboardInterrupt), nullcontext() if decorating else one:
                (one(fail) if decorating else fail)()
    [note] = [note for note in session.profile.notes if "exception" in note]
    profile = made_up([region("declared", 10, 10)], [command(0, 0, 1)], notes=[note])
    assert profile.roofline(**PEAKS)["note"].tolist() == [note]


def test_absurd_numbers_are_refused_by_name():
    with pytest.raises(ValueError, match="bytes must be from 0"):
        gp.region("r", bytes=10**400)
    with pytest.raises(ValueError, match="peak_flops"):
        one_ms_each(region("r", 1, 1)).roofline(peak_flops=10**400, peak_bandwidth=1e9)
    sound = Ceilings(1e9, 1e9, "device", "2026-01-01", False, False)._asdict()
    assert read_ceilings(sound)
    assert not any(read_ceilings(sound | {"flops": flops}) for flops in (1e-320, 1e308))

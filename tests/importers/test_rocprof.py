import csv
import gzip
import io
import re

import pytest

from gpuprof_nb._api.readers import read_trace
from tests.importers import written_traces as written
from tests.importers.written_traces import (
    COUNTERS,
    KERNELS,
    T0,
    assert_same,
    cells,
    csv_run,
    json_run,
    load,
    noted,
    refusal,
    rocprof_json,
)


def saved(folder, text, name="any name"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def resaved(text, cell=str, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([cell(c) for c in row] for row in csv.reader(text.splitlines()))
    return out.getvalue()


def numbers(form, least=0):
    return lambda cell: form(int(cell)) if cell.isdigit() and int(cell) >= least else cell


@pytest.mark.parametrize("form", ["csv", "json", "sorted json"])
def test_a_whole_run(tmp_path, form):
    path = (
        csv_run(tmp_path) if form == "csv" else rocprof_json(tmp_path, json_run(), sort_keys="sorted" in form)
    )
    recording = read_trace(path)
    commands = recording.commands
    assert cells(commands, "id", "name", "kind", "enqueued_ns", "start_ns", "end_ns", "region") == [
        (0, "MEMORY_COPY_HOST_TO_DEVICE", "copy", 0, 200, 900, None),
        (2, "scale<float, 4>", "kernel", 2000, 3000, 4001, None),
        (3, "blur(float*, int)", "kernel", 2500, 5000, 9002, 0),
    ]
    assert cells(commands, "bytes", "global_size", "local_size") == [
        (None if form == "csv" else 7000, None, None),
        (None, (1024, 8, 1), (32, 2, 1)),
        (None, (4096, 2, 1), (64, 1, 1)),
    ]
    assert set(cells(commands, "backend", "device", "queue", "thread")) == {("amd", "hip:1", 3, 41)}
    assert cells(recording.waits, "id", "start_ns", "end_ns") == [(1, 0, 1000), (4, 2700, 9500)]
    assert cells(recording.dependencies, "id", "after") == [(1, 0), (4, 3)]
    assert cells(recording.regions, "name", "start_ns", "end_ns") == [("step", 2400, 9600)]
    assert sorted(cells(recording.command_counters, "id", "metric", "value")) == [
        (3, "L2CacheHit", 0.25),
        (3, "SQ_WAVES", 128),
    ]
    assert recording.device_names == {"hip:1": "Second GPU"}
    assert recording.about == {"recorder": "rocprofv3", "origin_ns": T0, "versions": {}}
    metrics = recording.metrics.set_index("metric")
    assert metrics["available"]["device.copy_bandwidth"] == (form != "csv")
    assert (metrics["description"]["SQ_WAVES"] == "Waves sent") == (form != "csv")


def test_json_names_the_stream_that_a_wait_is_for(tmp_path):
    run = json_run()
    run["buffer_records"]["kernel_dispatch"][1]["stream_id"] = {"handle": 8}
    run["buffer_records"]["hip_api"][3] |= {"operation": 3, "stream_id": {"handle": 8}}
    assert cells(read_trace(rocprof_json(tmp_path, run)).dependencies, "id", "after") == [(1, 0), (4, 2)]


def test_a_bad_json_record_is_named(tmp_path):
    run = json_run()
    del run["buffer_records"]["kernel_dispatch"][1]["end_timestamp"]
    message = refusal(rocprof_json(tmp_path, run))
    assert "record 2 of buffer_records.kernel_dispatch has no 'end_timestamp'" in message


def test_one_file_alone_does_not_guess_the_gpu_s_number(tmp_path):
    profile = load(saved(tmp_path, KERNELS))
    assert cells(profile.commands, "device", "start_ns", "enqueued_ns") == [
        ("agent:2", 0, None),
        ("agent:2", 2000, None),
    ]
    assert noted(profile, "--hip-runtime-trace")
    assert set(load(saved(tmp_path, KERNELS.replace("Agent 2", "GPU 1"))).commands["device"]) == {"hip:1"}


def test_columns_of_the_first_releases(tmp_path):
    kernels = (
        '"Agent_Id","Queue_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp"\n'
        '1,140000000000001,"k",1,700,950\n'
    )
    counters = (
        '"Correlation_Id","Dispatch_Id","Agent_Id","Grid_Size","Kernel_Name","Workgroup_Size",'
        '"Counter_Name","Counter_Value"\n1,1,1,64,"k",16,"C",1.5e+06\n1,1,1,64,"k",16,"C",2\n'
    )
    alone = load(saved(tmp_path, counters, "counters"))
    assert cells(alone.commands, "name", "duration_ns", "global_size") == [("k", None, (64,))]
    saved(tmp_path, kernels, "kernels")
    saved(tmp_path, written.AGENTS, "agents")
    both = load(tmp_path)
    assert cells(both.commands, "device", "queue", "duration_ns") == [("hip:0", 140000000000001, 250)]
    assert cells(both.command_counters, "id", "value") == [(0, 1_500_002)]
    assert noted(both, "hardware queue")


def test_a_range_of_the_whole_process_holds_any_thread_s_launches(tmp_path):
    saved(
        csv_run(tmp_path), written.MARKERS.replace('"step",41,41', '"step",41,0'), "41_marker_api_trace.csv"
    )
    profile = load(tmp_path)
    assert cells(profile.regions, "thread") == [(None,)]
    assert cells(profile.commands, "region") == [(None,), (None,), (0,)]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_processes_share_a_timeline_but_not_calls_or_streams(tmp_path, form):
    path = (
        csv_run(csv_run(tmp_path), "42") if form == "csv" else rocprof_json(tmp_path, json_run(), json_run())
    )
    profile = load(path)
    assert dict(profile.commands["queue"].value_counts()) == {3: 3, 1_000_003: 3}
    assert profile.commands["enqueued_ns"].notna().all()
    assert len(profile.dependencies) == profile.dependencies["after"].nunique() == 4
    assert noted(profile, "2 processes")


def test_a_folder_is_searched_downwards_and_json_is_preferred(tmp_path):
    folder = csv_run(tmp_path / "pmc_1" / "node")
    saved(folder, '{"loss": 1}', "results.json")
    saved(folder, b"\x7fELF\x00\xff", "program")
    assert len(load(tmp_path).commands) == 3
    assert_same(read_trace(rocprof_json(folder, json_run())), read_trace(tmp_path))
    csv_run(tmp_path / "pmc_2" / "node")
    assert "several runs, in pmc_1/node, pmc_2/node" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("41_kernel_trace (1).csv", KERNELS, "the same kind of records"),
        ("41_kernel_trace.csv", "", "empty"),
        ("41_kernel_trace.csv", KERNELS.split("\n", 1)[1], "not a known kind"),
        ("42_results.json", "", "empty"),
    ],
)
def test_a_folder_never_loads_in_part_or_twice(tmp_path, name, text, cause):
    saved(csv_run(tmp_path), text, name)
    message = refusal(tmp_path)
    assert name in message
    assert cause in message


SAME = {
    "byte order mark": lambda text: "\ufeff" + text,
    "gzip": lambda text: gzip.compress(text.encode()),
    "unquoted with CRLF": resaved,
    "CR": lambda text: text.replace("\n", "\r"),
    "all quoted": lambda text: resaved(text, quoting=csv.QUOTE_ALL),
    "tabs": lambda text: resaved(text, delimiter="\t"),
    "Unicode Text": lambda text: resaved(text, delimiter="\t").encode("utf-16"),
    "semicolons": lambda text: "sep=;\n" + resaved(text, lambda cell: cell.replace(".", ","), delimiter=";"),
    "title and empty rows": lambda text: "Monday's run,,\n\n" + text.replace("\n", "\n,,,\n"),
    "extra columns": lambda text: "".join(f"{line},,\n" for line in text.splitlines()),
    "thousands": lambda text: resaved(text, numbers("{:,}".format)),
    "thousands by points": lambda text: resaved(
        text,
        lambda cell: numbers(lambda n: f"{n:,}".replace(",", "."))(cell.replace(".", ",")),
        delimiter=";",
    ),
    "decimals": lambda text: resaved(text, numbers("{}.00".format)),
    "scientific, every digit": lambda text: resaved(text, numbers("{:.15E}".format, 10**15)),
}


@pytest.mark.parametrize("text", [KERNELS, COUNTERS], ids=["kernels", "counters"])
@pytest.mark.parametrize("change", SAME)
def test_a_csv_saved_again_gives_the_same_result(tmp_path, text, change):
    assert_same(read_trace(saved(tmp_path, SAME[change](text))), read_trace(saved(tmp_path, text)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            resaved(KERNELS, numbers("{:.2E}".format, 10**15)),
            "line 2 has '2.35E.15' as Start_Timestamp.*rounded",
        ),
        (resaved(KERNELS, numbers(lambda n: n // 10 * 10, 10**15)), "after the 15th digit.*spreadsheet"),
        (COUNTERS.replace("128.000000", "1.23457E+11"), "Counter_Value.*rounded"),
        (resaved(COUNTERS.replace("128.000000", "1.234"), delimiter=";"), "thousands or a fraction"),
        (KERNELS[:-30], "line 3 has 10 fields for 16 columns"),
        (KERNELS[: KERNELS.index("int)")], "line 2 is not valid CSV"),
        (written.COPIES[:-5], "line 2 .*before the start"),
        (KERNELS.replace('"blur(float*, int)"', "blur(float*, int)"), "line 2 has 17 fields"),
        (KERNELS.replace("4096", "#VALUE!"), "'#VALUE!' as Grid_Size_X"),
        (KERNELS.replace("4096", "9" * 30), "whole number"),
        (KERNELS.replace("Agent 2", "nobody"), "no agent"),
        (KERNELS.replace("End_Timestamp", "Stop"), "has no End_Timestamp"),
        (KERNELS.replace("Queue_Id", "Stream_Id"), "Stream_Id twice"),
        (KERNELS.replace("Kernel_Name", "Title"), "has no Kernel_Name"),
        (KERNELS + KERNELS, "line 4"),
        (written.STATS, "only totals"),
        (written.AGENTS, "only lists devices"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_damaged_csv_is_refused_with_its_cause(tmp_path, text, cause):
    assert re.search(cause, refusal(saved(tmp_path, text)))


def test_an_original_whose_clock_ticks_in_tens_loads_with_a_note(tmp_path):
    profile = load(saved(tmp_path, re.sub(r"(\d{15})\d", r"\g<1>0", KERNELS)))
    assert list(profile.commands["duration_ns"]) == [1000, 4000]
    assert noted(profile, "15th digit")

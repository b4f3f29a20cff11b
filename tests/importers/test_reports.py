"""The CSV files of Nsight Compute, `nsys stats` and rocprof v1, and the files that cannot be read."""

import re

import pytest

import gpuprof_nb as gp
from gpuprof_nb._api.readers import read_trace
from tests.importers import written_reports as reports
from tests.importers.test_rocprof import SAME, saved
from tests.importers.written_databases import small_export
from tests.importers.written_traces import assert_same, cells, load, noted, refusal


def test_nsight_compute_gives_counters_and_claims_no_idle_time(tmp_path):
    load(saved(tmp_path, reports.DETAILS)).save(tmp_path / "a.gpuprof")
    profile = gp.load(tmp_path / "a.gpuprof")
    assert cells(profile.commands, "start_ns", "duration_ns") == [(None, 1_031_870), (None, 2_500_000)]
    assert cells(profile.commands, "device", "queue", "global_size")[0] == ("cuda:0", 7, (1024, 32, 1))
    assert cells(profile.by_kernel(), "metric", "unit", "mean", "samples") == [
        ("Memory Throughput", "%", 41, 2),
        ("Duration", "ns", 1_765_935, 2),
        ("Memory Workload Analysis: Memory Throughput", "B/s", 196.46e9, 1),
        ("Threads", "thread", 32_768, 1),
    ]
    assert profile.findings().empty
    assert profile.utilization()["idle_ns"].isna().all()
    assert set(profile.breakdown()["kind"]) == {"unknown"}
    assert noted(profile, "up to 74% in blur: It has uncoalesced accesses.")
    assert re.search(r"\nMemory Throughput +41%\n", str(profile))
    assert "196 GB/s" in profile._repr_html_()
    assert "node7" not in str(profile)


def test_without_a_timeline_there_is_no_chrome_trace(tmp_path):
    with pytest.raises(ValueError, match="durations but no timeline"):
        load(saved(tmp_path, reports.DETAILS)).export(tmp_path / "empty.json")
    assert not (tmp_path / "empty.json").exists()


def test_nsight_compute_s_raw_page(tmp_path):
    profile = load(saved(tmp_path, "the program printed this\n" * 100 + reports.RAW))
    readings = cells(profile.command_counters, "metric", "value")
    assert readings == [("dram__bytes.sum", 1500), ("gpu__time_duration.sum", 31872)]
    assert list(profile.commands["duration_ns"]) == [31872]
    assert profile._recording.device_names == {"cuda:0": "Tesla T4"}


def test_the_reports_of_nsys_stats_load_together(tmp_path):
    files = {
        "cuda_gpu_trace": reports.GPU_TRACE,
        "cuda_api_trace": reports.API_TRACE,
        "nvtx_pushpop_trace": reports.RANGES,
        "cuda_kern_exec_trace": reports.LAUNCHES,
        "cuda_gpu_kern_sum": reports.SUMMARY,
    }
    for name, text in files.items():
        saved(tmp_path, text, f"run_{name}.csv")
    profile = load(tmp_path)
    assert cells(profile.commands, "name", "enqueued_ns", "start_ns", "end_ns", "bytes", "region") == [
        ("Memcpy HtoD (Pageable -> Device)", 0, 199, 900, 4_194_000, None),
        ("blur(float *, int)", 1100, 2000, 3002, None, 0),
        ("Memset", 1200, 3099, 3152, None, 0),
    ]
    assert cells(profile.dependencies, "id", "after") == [(1, 0), (4, 3)]
    assert list(profile.regions["name"]) == ["step"]
    assert profile._recording.device_names == {"cuda:1": "Tesla T4"}
    assert noted(profile, "`bytes` is rounded")
    small_export().write(tmp_path / "run.sqlite")
    assert len(load(tmp_path).commands) == 4
    saved(tmp_path, reports.GPU_TRACE, "other_cuda_gpu_trace.csv")
    assert "several traces" in refusal(tmp_path)


def test_a_report_of_launches(tmp_path):
    commands = load(saved(tmp_path, reports.LAUNCHES)).commands
    columns = ("device", "enqueued_ns", "start_ns", "end_ns", "global_size")
    assert cells(commands, *columns) == [("cuda:1", 0, 900, 1902, (8192, 2, 1))]


def test_a_report_s_header_gives_the_unit(tmp_path):
    text = reports.RANGES.replace("(ns)", "(μs)").replace("2451", "2.451")
    assert list(load(saved(tmp_path, text)).regions["end_ns"]) == [2451]
    assert "'years' where a unit such as ns belongs" in refusal(saved(tmp_path, text.replace("μs", "years")))


def test_rocprof_v1(tmp_path):
    saved(tmp_path, reports.RESULTS, "results.csv")
    saved(tmp_path, '{"traceEvents": []}', "results.json")
    profile = load(tmp_path)
    assert cells(profile.commands, "name", "device", "enqueued_ns", "start_ns", "end_ns", "global_size") == [
        ("fill", "agent:2", 0, 101, 302, (1024,)),
        ("blur(float*, int)", "agent:2", 50, 403, 904, (512,)),
    ]
    assert cells(profile.command_counters, "metric", "value") == [("SQ_WAVES", 16), ("SQ_WAVES", 8)]


def test_without_waits_no_kernel_is_said_not_to_matter(tmp_path):
    rows = (f"{at},50,{at + 100},800,9,9,0,cuLaunchKernel,1 1 1,1 1 1,k\n" for at in range(0, 10**6, 1000))
    profile = load(saved(tmp_path, reports.LAUNCHES.splitlines(keepends=True)[0] + "".join(rows)))
    assert "Best target: unknown" in str(profile)
    assert profile.what_if("k")["gain_high"].max() > 0.7


def test_rocprof_v1_without_timestamps(tmp_path):
    text = "\n".join(line.rsplit(",", 5)[0] for line in reports.RESULTS.splitlines())
    profile = load(saved(tmp_path, text))
    assert cells(profile.commands, "name", "start_ns") == [("fill", None), ("blur(float*, int)", None)]
    assert noted(profile, "--timestamp on")


@pytest.mark.parametrize("name", ["DETAILS", "RAW", "GPU_TRACE", "RESULTS"])
@pytest.mark.parametrize(
    "change", ["unquoted with CRLF", "Unicode Text", "title and empty rows", "extra columns", "thousands"]
)
def test_a_csv_saved_again_gives_the_same_result(tmp_path, name, change):
    text = getattr(reports, name)
    assert_same(read_trace(saved(tmp_path, SAME[change](text))), read_trace(saved(tmp_path, text)))


def test_other_numbers_tell_a_decimal_comma_from_one_for_thousands(tmp_path):
    swapped = re.sub(r'"\d[\d.,]*"', lambda n: n[0].translate(str.maketrans(".,", ",.")), reports.DETAILS)
    assert_same(read_trace(saved(tmp_path, swapped)), read_trace(saved(tmp_path, reports.DETAILS)))
    mixed = reports.DETAILS.replace("32,768", "1.032.768")
    assert "'.' marks a fraction in other numbers" in refusal(saved(tmp_path, mixed))


@pytest.mark.parametrize(
    "text",
    [
        reports.DETAILS.replace("32,768", "3.28E+04"),
        reports.GPU_TRACE.replace("3001", "3.00E+03"),
        re.sub(r"(\d{15})\d", r"\g<1>0", reports.RESULTS.replace('"Index"', "Index")),
    ],
    ids=["ncu", "nsys", "rocprof"],
)
def test_lost_digits_are_refused(tmp_path, text):
    assert "spreadsheet has rounded" in refusal(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "content", "named", "cure"),
    [
        ("a", b"NVR\0\2\0", "Nsight Compute report", "ncu --import"),
        ("a.ncu-rep", b"?", "Nsight Compute report", "ncu --import"),
        ("a.qdrep", b"NVIDIA Tegra Profiler Report", "older Nsight Systems", "nsys export"),
        ("a.qdstrm", b"\1", "raw stream", "QdstrmImporter"),
        ("a.nvvp", b"\1", "Visual Profiler", "nsys profile"),
        ("a.pftrace", b"\n\5hello", "Perfetto", "--output-format rocpd"),
        ("a.csv", reports.SUMMARY, "summary from `nsys stats`", "--report cuda_gpu_trace"),
        (
            "a.csv",
            "Kernel Name,Invocations,Metric Name,Average\n",
            "summary from Nsight Compute",
            "ncu --import",
        ),
        ("a.csv", '"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"\n', "nvprof", "nsys profile"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_its_cure(tmp_path, name, content, named, cure):
    message = refusal(saved(tmp_path, content, name))
    assert named in message
    assert cure in message
    assert cure in refusal(tmp_path)

"""Real traces, against figures that were counted from the raw files or published with them."""

import re

import pandas as pd
import pytest

from tests.importers.written_traces import cells, load, noted, refusal

pytestmark = pytest.mark.traces


@pytest.mark.parametrize(
    ("file", "kernels", "names", "kernel_ns", "busy_ns", "span_ns"),
    [
        ("tracelens/h100.json.gz", 60, 11, 307_197, 309_440, 3_907_820),
        ("tracelens/rocprofv3_908_results.json.gz", 43_915, None, 4_441_741_378, None, None),
        ("hta/alexnet.json.gz", 79, 16, 10_692_000, 66_141_000, 12_920_244_000),
        ("hta/mi250.json.gz", 14, 12, 110_881, 149_040, 8_911_890),
        ("hta/multi_stream.json.gz", 3, 1, 369_000, 372_000, 19_506_000),
        ("hta/sampled_rank-0.json.gz", 1154, 194, 606_519_000, 547_656_000, 1_222_847_000),
        ("hta/triton.json.gz", 1, 1, 1760, 1760, 1760),
        ("rocprofv3/kernel_trace.csv", 9, None, 96_160, None, None),
    ],
)
def test_totals(traces, file, kernels, names, kernel_ns, busy_ns, span_ns):
    profile = load(traces / file)
    summary, (device,) = profile.summary().query("kind == 'kernel'"), profile.utilization().itertuples()
    assert (summary["calls"].sum(), summary["total_ns"].sum()) == (kernels, kernel_ns)
    if names is not None:
        assert len(summary) == names
        assert (device.busy_ns, device.span_ns) == pytest.approx((busy_ns, span_ns), abs=5)  # given to 10 ns
    ids = sorted([*profile.commands["id"], *profile.waits["id"]])
    assert ids == list(range(len(ids)))
    assert (profile.dependencies["after"] < profile.dependencies["id"]).all()


def test_h100_matches_its_published_results(traces):
    profile = load(traces / "tracelens/h100.json.gz")
    rows = pd.read_csv(traces / "tracelens/h100.expected_kernel_summary.csv")
    rows.columns = [column.removeprefix("Kernel duration (µs)_") for column in rows.columns]
    expected = rows.groupby("Kernel name").agg({"count": "sum", "sum": "sum", "min": "min", "max": "max"})
    ours = profile.summary().query("kind == 'kernel'").set_index("name").sort_index()
    assert list(ours.index) == list(expected.index)
    assert list(ours["calls"]) == list(expected["count"])
    for own, theirs in (("total_ns", "sum"), ("min_ns", "min"), ("max_ns", "max")):
        assert list(ours[own]) == list((expected[theirs] * 1000).round())
    assert set(profile.commands["queue"]) == set(rows["Kernel stream"])

    timeline = pd.read_csv(traces / "tracelens/h100.expected_gpu_timeline.csv", index_col="type")["time ms"]
    published = timeline[["total_time", "busy_time", "idle_time", "computation_time", "total_memcpy_time"]]
    # Those were summed as floats, so they are off by up to a nanosecond.
    assert list(profile.utilization().iloc[0, 1:]) == pytest.approx(list(published * 1e6), abs=1)


def test_h100_has_lines_regions_waits_and_memory(traces):
    profile = load(traces / "tracelens/h100.json.gz")
    assert set(cells(profile.commands, "line", "region")) == {(28, 0)}
    assert profile.commands["file"].str.endswith("text_base_model.py").all()
    assert (len(profile.waits), len(profile.dependencies)) == (3, 2)
    assert profile.metrics["available"].all()


def test_counter_ranges(traces):
    profile = load(traces / "hta/cupti_counters.json.gz")
    assert len(profile.commands) == 77
    assert profile.commands["duration_ns"].isna().all()
    sixth = profile.commands.iloc[5]
    values = profile.command_counters.set_index(["id", "metric"])["value"]
    assert "fft2d_r2c_32x32" in sixth["name"]
    assert values[sixth["id"], "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum"] == 86_114_304


def test_a_stream_waits_for_another(traces):
    profile = load(traces / "hta/multi_stream.json.gz")
    streams = dict(cells(profile.commands, "id", "queue"))
    pairs = [
        (streams.get(later), streams[after]) for later, after in cells(profile.dependencies, "id", "after")
    ]
    assert pairs == [(24, 20), (None, 20), (None, 28), (None, 24)]


def test_cpu_only(traces):
    profile = load(traces / "hta/cpu_only.json.gz")
    assert (len(profile.commands), len(profile.regions)) == (0, 1)
    assert profile.what_if("communication", 1)["gain"].round(2).tolist() == [0.83]
    assert noted(profile, "no device commands")


def test_rocprofv3_samples_from_unrelated_runs_load_only_apart(traces):
    folder = traces / "rocprofv3"
    assert "several runs" in refusal(folder)
    copies = load(folder / "memory_copy_trace.csv")
    assert list(copies.commands["kind"]) == ["copy"] * 4
    assert copies.stats["partial"] == ["no kernels are listed"] and copies.findings().empty
    assert list(load(folder / "counter_collection.csv").command_counters["value"]) == [16384] * 4
    assert len(load(folder / "marker_api_trace.csv").regions) == 5


@pytest.mark.parametrize(
    ("file", "kind", "at_stake_ms", "words"),
    [
        ("kineto/resnet50_num_workers_0.json.gz", "waiting for the DataLoader", 356, "num_workers"),
        ("tracelens/h100.json.gz", "launch-bound steps", 3.57, "CUDA graphs"),
        ("tracelens/normalization_layer_test.json.gz", "slow launch", 1090, "HIP_ENABLE_DEFERRED_LOADING"),
        ("tracelens/rocprofv3_908_results.json.gz", "idle device", 10_568, "nothing to run"),
        ("hta/alexnet.json.gz", "idle device", 40_299, "in aten::conv2d, mostly in the first call"),
        ("hta/cpu_only.json.gz", "exposed communication", 1061, "gloo:all_reduce"),
        ("hta/mi250.json.gz", "slow launch", 6.54, "hipLaunchKernel"),
        ("hta/multi_stream.json.gz", "idle device", 18.8, "in no operator"),
        ("hta/nccl_data.json.gz", "launch-bound steps", 188, "CUDA graphs"),
        ("hta/sampled_rank-0.json.gz", "exposed communication", 336.983, "NCCL"),
        ("hta/triton.json.gz", "idle device", 13_336, "after the last command"),
    ],
)
def test_the_first_finding_is_the_largest_loss_in_its_vendor_s_words(traces, file, kind, at_stake_ms, words):
    profile = load(traces / file)
    findings = profile.findings()
    first = findings.iloc[0]
    assert (first["kind"], first["at_stake_ns"] / 1e6) == (kind, pytest.approx(at_stake_ms, rel=0.01))
    assert words in f"{first['evidence']} {first['advice']}"
    is_amd = profile.commands["device"].astype(str).str.startswith("hip").any()
    said = " ".join([*findings["advice"], *profile.notes])
    assert not re.search("OpenCL|CUDA|NVLink|cuDNN" if is_amd else "OpenCL|HIP|RCCL", said)


def test_mtia_is_busy_and_gets_no_advice_for_another_device(traces):
    profile = load(traces / "hta/mtia_inference.json.gz")
    totals = profile.commands.groupby(profile.commands["name"].str.split().str[0])["duration_ns"]
    assert (totals.size()["pe_exe"], totals.sum()["pe_exe"]) == (24, 107_685_728)
    assert (totals.size()["dma_request"], totals.sum()["dma_request"]) == (877, 45_371_190)
    assert profile.findings().empty
    assert "CUDA" not in " ".join([*profile.notes, *profile.metrics["reason"].dropna()])


def test_a_trace_of_2021_has_steps_lines_and_blocking_copies(traces):
    profile = load(traces / "kineto/resnet50_num_workers_0.json.gz")
    steps = profile.steps()
    assert (len(steps), (steps["end_ns"] - steps["start_ns"]).sum()) == (6, 1_048_976_000)
    assert steps["data_ns"].sum() == 415_791_000
    assert list(profile.commands["line"][:3]) == [44, 44, 46]  # the two copies, and the model
    images = profile.commands.query("bytes > 10**7")["id"]
    assert len(images) == 6
    assert profile.waits["id"].isin(images + 1).sum() == 6

import gzip
import os
import sys

import pytest

from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._importers import database, progress
from tests.importers.test_import_faults import Terminal
from tests.importers.written_databases import KERNELS, STARTED_NS, Export, global_id, small_export
from tests.importers.written_traces import assert_same, cells, load, noted, refusal


@pytest.fixture
def loaded(tmp_path):
    return lambda run: load(run.write(tmp_path / "report.sqlite"))


def followed(profile):
    """What each wait and command had to follow, by name."""
    names = dict(cells(profile.commands, "id", "name"))
    return [
        (names.get(one, "wait"), names[after]) for one, after in cells(profile.dependencies, "id", "after")
    ]


def test_a_whole_run(loaded):
    profile = loaded(small_export())
    upload = "Memcpy HtoD (Pageable -> Device)"
    assert cells(profile.commands, "name", "kind", "enqueued_ns", "start_ns", "end_ns", "bytes") == [
        (upload, "copy", 90, 200, 900, 7000),
        ("void blur<float>(float *)", "kernel", 2000, 3000, 4000, None),
        ("Memset", "fill", 2100, 4000, 4100, 64),
        ("graph 5", "kernel", 2200, 4100, 8000, None),
    ]
    assert set(cells(profile.commands, "device", "queue", "thread", "region")) == {("cuda:0", 7, 51, 0)}
    assert cells(profile.commands, "global_size", "local_size")[1] == ((2**26, 12, 2), (32, 4, 1))
    assert cells(profile.waits, "start_ns", "end_ns") == [(90, 1010), (2300, 8100)]
    assert followed(profile) == [("wait", upload), ("wait", "graph 5")]
    assert noted(profile, "--cuda-graph-trace=node")
    assert profile._recording.device_names == {"cuda:0": "Tesla T4"}
    about = profile._recording.about
    assert (about["origin_ns"], about["versions"]) == (STARTED_NS, {"nsys": "2025.3.1"})


def test_a_gzipped_export_and_one_read_in_parts_are_the_same(tmp_path, monkeypatch):
    run = Export()
    for number in range(1, 8):
        run.launch(f"k{number % 3}", number, 1000 * number, 1000 * number + 10)
    path = run.write(tmp_path / "a", f"DELETE FROM {KERNELS} WHERE correlationId = 3")
    (tmp_path / "b").write_bytes(gzip.compress(path.read_bytes()))
    whole = read_trace(path)
    assert len(whole.commands) == 6
    assert_same(read_trace(tmp_path / "b"), whole)
    monkeypatch.setattr(database, "_ROWS_AT_ONCE", 2)
    assert_same(read_trace(path), whole)


def test_correlation_ids_hold_only_within_a_process(loaded):
    run = Export()
    run.launch("first", 1, 1000, 2000)
    run.kernel("unlaunched", 1, 1500, 2500, process=60, device=1)
    run.launch("second", 2, 3000, 4000, process=60, device=1)
    assert set(cells(loaded(run).commands, "name", "device", "queue", "thread")) == {
        ("first", "cuda:0", 7, 51),
        ("unlaunched", "cuda:1", 1_000_007, None),
        ("second", "cuda:1", 1_000_007, 61),
    }


def test_a_gpu_is_named_by_its_cuda_number_and_not_by_its_row(loaded):
    run = Export()
    run.add("TARGET_INFO_GPU", id=0, cuDevice=1, name="Slow")
    run.add("TARGET_INFO_GPU", id=1, cuDevice=0, name="Fast")
    run.launch("k", 1, 1000, 2000)
    assert loaded(run)._recording.device_names == {"cuda:0": "Fast"}


def test_processes_that_each_see_one_gpu_get_two_devices(loaded):
    run = Export()
    for gpu, process in enumerate((50, 60)):
        run.add("TARGET_INFO_GPU", id=gpu, cuDevice=0, name=f"GPU {gpu}")
        run.add("TARGET_INFO_CUDA_DEVICE", gpuId=gpu, cudaId=0, pid=process)
        run.launch(f"k{gpu}", 1, 1000, 2000, process=process)
    profile = loaded(run)
    assert cells(profile.commands, "name", "device") == [("k0", "cuda:0"), ("k1", "cuda:1")]
    assert profile._recording.device_names == {"cuda:0": "GPU 0", "cuda:1": "GPU 1"}


def with_events():
    run = Export()
    run.launch("early", 1, 1000, 2000)
    run.record(9, 2, stream=7)
    run.launch("awaited", 3, 2000, 3000)
    run.record(9, 4, stream=7)
    run.launch("late", 5, 3000, 9000)
    run.sync("cudaStreamWaitEvent_v3020", 2, 6, 600, 650, stream=8, event=9)
    run.launch("held", 7, 3100, 3200, stream=8)
    run.sync("cudaEventSynchronize_v3020", 1, 8, 800, 3300, event=9)
    return run


def test_a_wait_is_for_the_latest_record_of_its_event(loaded):
    assert followed(loaded(with_events())) == [("held", "awaited"), ("wait", "awaited")]


def test_without_events_the_option_that_records_them_is_named(loaded):
    run = with_events()
    del run.tables["CUPTI_ACTIVITY_KIND_CUDA_EVENT"]
    profile = loaded(run)
    assert followed(profile) == [("wait", "held")]
    assert noted(profile, "2 synchronising calls")
    assert noted(profile, "--cuda-event-trace=true")


def test_a_wait_for_a_device_is_placed_by_its_context(loaded):
    run = Export()
    run.launch("other", 1, 1000, 2000)
    run.launch("awaited", 2, 1000, 2000, device=1, context=2, stream=15)
    run.sync("cudaDeviceSynchronize_v3020", 4, 3, 300, 2100, context=2)
    assert followed(loaded(run)) == [("wait", "awaited")]


def test_a_wait_keeps_its_command_where_the_device_s_clock_is_ahead(loaded):
    run = Export()
    run.launch("awaited", 1, 94_000, 95_000)
    run.sync("cudaStreamSynchronize_v3020", 2, 2, 200, 90_000, stream=7)
    assert followed(loaded(run)) == [("wait", "awaited")]


def test_idle_time_is_put_down_to_the_innermost_range(loaded):
    run, ms = Export(), 10**6
    run.range("loop", 0, 30 * ms)
    for number in range(3):
        now = 10 * ms * number
        run.range(f"I/O {number}", now, now + 9 * ms)
        run.range("parse", now, now + ms)
        run.kernel("k", number + 1, now + 9 * ms, now + 10 * ms)
    (evidence,) = loaded(run).findings()["evidence"]
    assert evidence.endswith('For 24 ms of that, the host was in the region "I/O N".')


@pytest.mark.parametrize(("second", "stakes"), [(60, [30 * 10**6]), (50, [])])
def test_a_gpu_with_a_process_of_its_own_can_be_idle_while_another_works(loaded, second, stakes):
    run, ms = Export(), 10**6
    run.launch("long", 1, 1000, 50 * ms)
    for tie, now in ((2, 0), (3, 40 * ms)):
        run.call("cudaLaunchKernel", tie, now, now + 1, process=second)
        run.kernel("short", tie, now + 2, now + 10 * ms, process=second, device=1)
    found = loaded(run).findings()
    assert list(found["at_stake_ns"]) == stakes
    assert found["evidence"].str.startswith("On cuda:1: ").all()


def test_a_long_load_shows_its_progress(loaded, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "BAR_AFTER_S", 0)
    monkeypatch.setattr(database, "_ROWS_AT_ONCE", 2)
    loaded(small_export())
    assert " rows/s" in sys.stderr.getvalue()


def test_nvtx_ranges(loaded):
    run = Export()
    run.range("a domain", -500, None, kind=75)
    run.range("over before the capture", -900, -800)
    run.range("outer", -700, 1000)
    run.range("inner", 100, 200, is_registered=True)
    run.range("mark", 300, None, kind=34)
    run.range("handed over", 400, 1200, kind=60, endGlobalTid=global_id(50, 52))
    run.range("open", 1100, None)
    run.range("never closed", 12_154_251_728_134, 12_154_251_728_134)
    run.add("MPI_P2P_EVENTS", start=500, end=600, globalTid=global_id(50, 51), textId=run.string("MPI_Send"))
    assert cells(loaded(run).regions, "name", "parent", "thread", "start_ns", "end_ns") == [
        ("outer", None, 51, 0, 1000),
        ("inner", 0, 51, 100, 200),
        ("mark", 0, 51, 300, 300),
        ("handed over", None, None, 400, 1200),
        ("MPI_Send", 0, 51, 500, 600),
        ("open", None, 51, 1100, None),
    ]


def test_pytorch_s_ranges_give_operators_and_steps(loaded):
    run = Export()
    for process in (50, 60):
        main, engine = ({"globalTid": global_id(process, process + thread)} for thread in (1, 2))
        run.range("mine, op_id = 1", 0, 900, **main)
        run.range(
            "aten::mm, seq = 0, op_id = 2, sizes = [[2, 3], [3, 4]], input_op_ids = []", 90, 200, **main
        )
        run.launch("gemm", 1, 300, 400, process=process)
        run.range("MmBackward0, seq = 0, op_id = 3", 300, 600, **engine)
        run.range("Optimizer.step#SGD.step, op_id = 4", 700, 800, **main)
    profile = loaded(run)
    assert set(profile.regions["name"]) == {"mine", "aten::mm", "MmBackward0", "Optimizer.step#SGD.step"}
    spans = profile.spans.set_index("id")
    products, backward = (spans[spans["name"] == name] for name in ("aten::mm", "MmBackward0"))
    assert cells(products, "shapes", "flops") == [("[[2, 3], [3, 4]]", 48)] * 2
    assert list(spans["thread"][backward["forward"]]) == [51, 61]
    assert cells(profile.steps(), "kind", "forward_ns", "backward_ns", "optimizer_ns") == [
        ("train", 110, 300, 100)
    ]
    assert dict(cells(profile.by_operator(), "operator", "device_ns"))["aten::mm"] == 200


def test_gpu_metrics_are_samples(loaded):
    run = Export()
    run.add("TARGET_INFO_GPU", id=3, cuDevice=0, name="Used")
    run.launch("k", 1, 1000, 4000)
    series = {"SMs Active [Throughput %]": [0, 80, 90], "GPC Clock Frequency [MHz]": [-(2**31)] * 3}
    for gpu in (3, 4):
        for number, (name, values) in enumerate(series.items()):
            ids = {"typeId": (1 << 48) + gpu, "metricId": number}
            run.add("TARGET_INFO_GPU_METRICS", **ids, metricName=name)
            for step, value in enumerate(values):
                run.add("GPU_METRICS", **ids, timestamp=1000 + 1000 * step, value=value)
    profile = loaded(run)
    active = profile.samples.query("metric == 'SMs Active' and device == 'cuda:0'")
    assert cells(active, "time_ns", "value") == [(900, 0), (1900, 80), (2900, 90)]
    assert set(profile.samples["device"]) == {"cuda:0", "gpu:4"}
    means = profile.by_kernel(["SMs Active", "GPC Clock Frequency"])
    assert cells(means, "unit", "mean") == [("%", 85), ("Hz", 2**31)]


def test_memory_counts_what_was_allocated_on_the_device_while_recording(loaded):
    run = Export()
    run.launch("k", 1, 200, 9000)
    for start, address, size, kind, is_freed in (
        (1000, 1, 900, 2, 1),
        (2000, 2, 100, 2, 0),
        (3000, 3, 5000, 1, 0),
        (4000, 4, 30, 2, 0),
        (5000, 2, 100, 2, 1),
    ):
        event = {"address": address, "bytes": size, "memKind": kind, "memoryOperationType": is_freed}
        run.add("CUDA_GPU_MEMORY_USAGE_EVENTS", start=start, globalPid=global_id(50), deviceId=0, **event)
    profile = loaded(run)
    assert list(profile.samples.query("metric == 'device.memory'")["value"].unique()) == [100, 130, 30]
    assert not profile.metrics["description"].str.contains("torch").any()


def test_a_folder_of_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for rank in (0, 1):
        run = small_export()
        run.add("MPI_RANKS", globalTid=global_id(50, 51), rank=rank)
        run.write(tmp_path / f"host{9 - rank}.sqlite")
    (tmp_path / "host9.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 37166530.\n")
    profile = load(tmp_path)
    assert (list(profile.by_worker()["worker"]), len(profile.commands)) == (["rank 0", "rank 1"], 8)
    os.utime(tmp_path / "host9.sqlite", (0, 0))  # now it is the export of an earlier run
    assert "host9.nsys-rep: this is an Nsight Systems report" in (message := refusal(tmp_path))
    assert "or host9.sqlite if that is of this run" in message


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nsys is a shell script")
def test_a_report_is_exported_where_nsys_is_installed(tmp_path, monkeypatch):
    export, report = small_export().write(tmp_path / "export"), tmp_path / "runs" / "-my run.nsys-rep"
    report.parent.mkdir()
    report.write_bytes(b"NVIDIA Tegra Profiler Report 37166530.\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"`nsys export --type sqlite '{report}'`" in refusal(report)
    nsys = tmp_path / "nsys"
    nsys.write_text(
        f'#!/bin/sh\n[ "$1 $3 $4" = "export sqlite --output" -a -f "$6" ] && /bin/cp {export} "$5"'
    )
    nsys.chmod(0o755)
    assert_same(read_trace(report), read_trace(export))
    assert list(report.parent.iterdir()) == [report]
    nsys.write_text("#!/bin/sh\necho 'Report is\nnewer' >&2; exit 1")
    assert "could not export this Nsight Systems report (Report is newer)" in refusal(report)

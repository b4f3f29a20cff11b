import decimal
import json
import random

import pytest

from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._importers.frames import read_frame
from gpuprof_nb._model.records import Source
from gpuprof_nb._model.schema import RECORDED
from gpuprof_nb._model.tables import table_of_rows
from tests.importers.written_traces import (
    HOST,
    assert_same,
    call,
    cells,
    kernel,
    launch,
    load,
    noted,
    span,
    torch_text,
    torch_trace,
)


def memory(ts, total, device_type=1):
    args = {"Total Allocated": total, "Device Id": 0, "Device Type": device_type}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "ts": ts, "args": args}


STEP = [
    span("user_annotation", "step", 1000, 100),
    span("user_annotation", "forward", 1005, 10),
    span("python_function", "train.py(3): main", 990, 200),
    span("python_function", "models/net.py(12): forward", 1006, 8),
    span("python_function", "torch/nn/functional.py(70): relu", 1007, 6),
    span("python_function", "<built-in method relu of type object at 0x1>", 1008, 4),
    *launch("relu", 1, 1010, 1020, 30, grid=[4.0, 2, 1], block=[128, 1, 1]),
    call("cudaMemcpyAsync", 2, 1016),
    kernel("Memcpy DtoD", 2, 1050, 10, category="gpu_memcpy", bytes=4000),
    call("cudaMemsetAsync", 3, 1018, tid=200),
    kernel("Memset", 3, 1030, 5, stream=9, category="gpu_memset", bytes=16),
    call("cudaDeviceSynchronize", 4, 1022, 40),
    span("gpu_user_annotation", "step", 1020, 40, tid=7),
    memory(1040, 500),
    memory(1070, 200),
    memory(1080, 9999, device_type=0),
]


def test_commands_and_waits_have_the_whole_stack(tmp_path):
    recording = read_trace(torch_trace(tmp_path, STEP))
    assert cells(recording.stacks, "parent", "function", "file", "line", "is_users") == [
        (None, "main", "train.py", 3, True),
        (0, "forward", "models/net.py", 12, True),
        (1, "relu", "torch/nn/functional.py", 70, False),
    ]
    assert cells(recording.commands, "stack") + cells(recording.waits, "stack") == [(2,), (0,), (None,), (0,)]


def test_commands_carry_what_the_host_knew(tmp_path):
    header = {
        "deviceProperties": [{"id": 0, "name": "NVIDIA X"}, {"id": 1, "name": "Unused"}],
        "cupti_version": 22,
    }
    recording = read_trace(torch_trace(tmp_path, STEP, **header))
    commands = recording.commands
    assert cells(
        commands, "id", "name", "kind", "queue", "thread", "enqueued_ns", "start_ns", "duration_ns"
    ) == [
        (0, "relu", "kernel", 7, HOST, 10_000, 20_000, 30_000),
        (1, "Memcpy DtoD", "copy", 7, HOST, 16_000, 50_000, 10_000),
        (2, "Memset", "fill", 9, 200, 18_000, 30_000, 5_000),
    ]
    assert cells(commands, "region", "file", "line", "bytes", "global_size", "local_size") == [
        (1, "models/net.py", 12, None, (512, 2, 1), (128, 1, 1)),
        (0, "train.py", 3, 4000, None, None),
        (None, None, None, 16, None, None),
    ]
    assert set(cells(commands, "backend", "device")) == {("torch", "cuda:0")}
    assert cells(recording.regions, "id", "parent", "name", "start_ns", "end_ns") == [
        (0, None, "step", 0, 100_000),
        (1, 0, "forward", 5000, 15_000),
    ]
    assert cells(recording.waits, *recording.waits) == [(3, HOST, 22_000, 62_000, "train.py", 3, 0)]
    assert cells(recording.dependencies, "id", "after") == [(3, 1), (3, 2)]
    assert recording.sources == {
        "models/net.py": Source("net.py", None),
        "train.py": Source("train.py", None),
    }
    assert recording.device_names == {"cuda:0": "NVIDIA X"}
    assert recording.about == {"recorder": "torch.profiler", "origin_ns": 10**6, "versions": {"cupti": "22"}}
    assert recording.dropped == {"samples": 0, "commands": 0, "waits": 0}
    assert noted(recording, "not the line that launches")


def test_counters_follow_from_commands_and_memory_events(tmp_path):
    profile = load(torch_trace(tmp_path, STEP))
    assert profile.stats == {"duration_ns": 100_000, "interval_ns": 1000}
    series = profile.timeseries(interval="100us").iloc[0]
    assert series["device.busy"] == pytest.approx(40)
    assert series["device.launches"] == pytest.approx(1 / 100e-6)
    assert series["device.copy_bandwidth"] == pytest.approx(4000 / 100e-6)
    assert series["device.queue_depth"] == pytest.approx((40 + 44 + 17) / 100)
    held = profile.samples.query("metric == 'device.memory'").set_index("time_ns")["value"]
    assert (held.index[0], held[60_000], held[100_000]) == (40_000, 500, 200)


@pytest.mark.parametrize("events", [STEP, [], STEP[:1]])
def test_tables_have_the_schemas_dtypes(tmp_path, events):
    recording = read_trace(torch_trace(tmp_path, events))
    for name in RECORDED:
        assert getattr(recording, name).dtypes.astype(str).equals(table_of_rows(name, []).dtypes.astype(str))
    json.dumps([recording.about, recording.stats, recording.dropped, recording.duration_ns])


def test_the_order_of_events_and_keys_does_not_matter(tmp_path):
    clean = read_trace(torch_trace(tmp_path, STEP))
    shuffled = random.Random(0).sample(STEP, len(STEP))
    for document in ({"traceEvents": shuffled}, shuffled):
        (tmp_path / "other").write_text(json.dumps(document, sort_keys=True))
        assert_same(read_trace(tmp_path / "other"), clean)


@pytest.mark.parametrize("base", [0, 1_700_000_000 * 10**9])
def test_epoch_times_keep_their_nanoseconds(tmp_path, base):
    events = [kernel("a", 1, "=1712867402348700.001", "=0.003"), kernel("b", 2, "=1712867402348700.006", 1)]
    with decimal.localcontext(prec=3):
        recording = read_trace(torch_trace(tmp_path, events, baseTimeNanoseconds=base))
    assert cells(recording.commands, "start_ns", "end_ns") == [(0, 3), (5, 1005)]
    assert recording.about["origin_ns"] == 1712867402348700001


def test_relative_times_count_from_the_base(tmp_path):
    about = read_trace(
        torch_trace(tmp_path, [kernel("a", 1, "=5.001", 1)], baseTimeNanoseconds=17 * 10**17)
    ).about
    assert (about["origin_ns"], about["started"]) == (17 * 10**17 + 5001, "2023-11-14T22:13:20+00:00")


def test_on_rocm_sizes_come_from_the_calls(tmp_path):
    sizes = {"grid": [512, 1, 1], "block": [256, 1, 1]}
    events = [
        call("hipLaunchKernel", 1, 10, **sizes),
        kernel("in blocks", 1, 20, 1),
        call("hipExtModuleLaunchKernel", 2, 11, **sizes),
        kernel("in items", 2, 21, 1, **sizes),
        call("hipMemcpyAsync", 3, 12, size="2560"),
        kernel("Memcpy", 3, 22, 1, category="gpu_memcpy"),
    ]
    assert cells(load(torch_trace(tmp_path, events)).commands, "device", "global_size", "bytes") == [
        ("hip:0", (131072, 1, 1), None),
        ("hip:0", (512, 1, 1), None),
        ("hip:0", None, 2560),
    ]


def test_categories_of_old_releases(tmp_path):
    events = [
        span("Runtime", "cudaLaunchKernel", 1, 1, "55", correlation=1),
        kernel("k", 1, 3, 2, category="Kernel"),
    ]
    assert cells(load(torch_trace(tmp_path, events)).commands, "kind", "thread") == [("kernel", 55)]


def test_a_graph_launch_gives_all_its_kernels_a_host_time(tmp_path):
    events = [call("cudaGraphLaunch", 1, 10), kernel("second", 1, 30, 5), kernel("first", 1, 20, 5)]
    assert cells(load(torch_trace(tmp_path, events)).commands, "name", "enqueued_ns") == [
        ("first", 0),
        ("second", 0),
    ]


def test_a_cpu_only_trace_loads_with_a_note(tmp_path):
    profile = load(torch_trace(tmp_path, [span("cpu_op", "aten::mm", 10, 5)]))
    assert profile.summary().empty
    assert profile.stats["duration_ns"] == 5000
    assert not profile.metrics["available"].any()
    assert noted(profile, "ProfilerActivity.CUDA")
    assert "ProfilerActivity.CUDA" in repr(profile)


def test_without_host_calls_nothing_is_said_of_launches(tmp_path):
    profile = load(torch_trace(tmp_path, [kernel("k", 1, 10, 5)]))
    assert cells(profile.commands, "enqueued_ns", "thread") == [(None, None)]
    assert list(profile.metrics.query("available")["metric"]) == ["device.busy"]
    assert set(profile.samples["metric"]) == {"device.busy"}


def test_a_command_from_before_the_trace_is_queued_only_while_it_runs(tmp_path):
    profile = load(torch_trace(tmp_path, [*launch("b", 2, 100, 190, 10), kernel("a", 1, 150, 40)]))
    assert profile.timeseries(interval="100us")["device.queue_depth"].iloc[0] == pytest.approx(1.4)
    assert noted(profile, "no host call for 1 of 2 commands")


@pytest.mark.parametrize(("ts", "dur"), [(0, 0), (10**15, -5), (0, 10**15)])
def test_a_kernel_that_was_not_timed_has_no_times(tmp_path, ts, dur):
    profile = load(torch_trace(tmp_path, launch("k", 1, 10**15, ts, dur)))
    assert cells(profile.commands, "enqueued_ns", "start_ns", "duration_ns") == [(0, None, None)]
    assert profile.stats["duration_ns"] == 1000
    assert noted(profile, "no device times for 1 of 1")


@pytest.mark.parametrize(("log", "dropped"), [("Exceeded max GPU buffer count (33 > 32)", 1), ("fine", 0)])
def test_launches_without_kernels_count_as_lost_if_buffers_filled(tmp_path, log, dropped):
    events = [*launch("k", 1, 10, 20, 5), call("cudaLaunchKernel", 2, 12)]
    profile = load(torch_trace(tmp_path, events, WARNING=[log]))
    assert profile.dropped["commands"] == dropped
    assert noted(profile, "No kernel was recorded for 1 launch call")


def test_merged_traces_do_not_get_each_others_calls(tmp_path):
    profile = load(
        torch_trace(tmp_path, launch("a", 1, 10, 20, 5) + launch("b", 1, 11, 21, 5, tid=2, device=1))
    )
    assert profile.commands["enqueued_ns"].isna().all()
    assert noted(profile, "merged traces")


def counter_range(name, ts, **args):
    return span("cuda_profiler_range", name, ts, 500, 0, **args)


def test_counter_ranges_have_values_but_no_times(tmp_path):
    ranges = [counter_range("b", 500, flops=7, hits=0.5), counter_range("a", 0, flops=3, hits=0)]
    profile = load(
        torch_trace(tmp_path, [*ranges, call("cudaLaunchKernel", 1, 10), call("cuLaunchKernel", 2, 12)])
    )
    assert cells(profile.commands, "name", "enqueued_ns", "start_ns", "duration_ns") == [
        ("a", 0, None, None),
        ("b", 2000, None, None),
    ]
    assert cells(profile.command_counters, "id", "metric", "value") == [
        (0, "flops", 3),
        (0, "hits", 0),
        (1, "flops", 7),
        (1, "hits", 0.5),
    ]
    described = cells(profile.metrics, "device", "metric", "resolution_ns", "available")
    assert {("cuda:0", "flops", None, True), ("cuda:0", "device.busy", None, False)} <= set(described)
    assert noted(profile, "does not time counter ranges")


def test_ranges_are_not_paired_with_another_number_of_launches(tmp_path):
    events = [
        counter_range("b", 500, flops=0),
        counter_range("a", 0, flops=0),
        call("cudaLaunchKernel", 1, 10),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert cells(profile.commands, "name", "enqueued_ns") == [("a", None), ("b", None)]
    assert noted(profile, "Every counter reads 0")


def test_a_correlated_range_joins_its_kernel(tmp_path):
    events = [
        *launch("a", 1, 10, 20, 5),
        *launch("b", 2, 12, 25, 6),
        counter_range("_Z1b", 0, correlation=2, flops=9),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert cells(profile.commands, "name", "duration_ns") == [("a", 5000), ("b", 6000)]
    assert cells(profile.command_counters, "id", "metric", "value") == [(1, "flops", 9)]


@pytest.mark.parametrize(
    ("frame", "place"),
    [
        ("/tmp/ipykernel_7/123.py(4): <module>", ("/tmp/ipykernel_7/123.py", 4)),
        ("<ipython-input-3-ab>(2): f", ("<ipython-input-3-ab>", 2)),
        ("my (2)/torch_model.py(9): f", ("my (2)/torch_model.py", 9)),
        ("threading.py(1032): _bootstrap", None),
        ("multiprocessing/spawn.py(122): spawn_main", None),
        ("transformers/activations.py(77): forward", None),
        ("/opt/env/lib/python3.12/site-packages/rare/x.py(1): f", None),
        ("C:\\env\\Lib\\site-packages\\rare\\x.py(1): f", None),
        ("/usr/lib/python3.9/runpy.py(87): _run_code", None),
        ("/tmp/torchinductor_me/ab/cab.py(60): call", None),
        ("<frozen os>(808): getenv", None),
        ("nn.Module: Linear_0", None),
    ],
)
def test_whose_frame(frame, place):
    found = read_frame(frame)
    assert ((found.file, found.line) if found and found.is_users else None) == place


@pytest.mark.parametrize("cycles", [1, 2])
def test_the_peak_of_memory_has_the_lines_that_made_what_was_alive(tmp_path, cycles):
    def change(ts, address, size, total):
        args = {"Addr": 2**63 + address, "Bytes": size, "Total Reserved": 4000}
        return (event := memory(ts, total)) | {"tid": HOST, "args": event["args"] | args}

    for at in range(0, 1000 * cycles, 1000):
        events = [
            call("cudaMalloc", 1, at + 1, 99),
            span("python_function", "net.py(5): first", at + 10, 10),
            span("python_function", "net.py(9): second", at + 30, 30),
            *(change(at + 11, 1, 100, 1100), change(at + 12, 2, 200, 1300)),
            *(change(at + 31, 1, -100, 1200), change(at + 32, 7, -50, 1150), change(at + 33, 1, 400, 1550)),
            change(at + 70, 1, -400, 1150),
        ]
        (tmp_path / f"{at}.json").write_text(torch_text(events))
    assert set(cells(load(tmp_path).peak_memory(), "device", "kind", "line", "bytes")) == {
        ("cuda:0", "earlier", None, 950),
        ("cuda:0", "tensor", 9, 400),
        ("cuda:0", "tensor", 5, 200),
        ("cuda:0", "cached", None, 2450),
    }

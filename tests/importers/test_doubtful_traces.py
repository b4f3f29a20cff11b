"""Traces that are wrong, incomplete or unusual in ways that real recorders are known for."""

import json

import pytest

from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._importers import jsonstream
from tests.importers.test_torch import STEP
from tests.importers.test_torch_spans import iteration
from tests.importers.written_traces import (
    assert_same,
    call,
    cells,
    kernel,
    launch,
    load,
    noted,
    refusal,
    span,
    torch_text,
    torch_trace,
)


def launches(count, at=1000):
    return [one for n in range(count) for one in launch("k", n + 1, at + 1000 * n, at + 1000 * n + 10, 800)]


def test_a_kernel_before_a_blocking_copy_holds_the_host_up(tmp_path):
    events = []
    for n in range(6):
        at = 1000 + 10_000 * n
        events += [
            *launch("solve", 2 * n + 1, at, at + 10, 9000),
            call("cudaMemcpyAsync", 2 * n + 2, at + 20, 9450),
        ]
        events.append(
            kernel("Memcpy HtoD (Pageable -> Device)", 2 * n + 2, at + 9010, 500, category="gpu_memcpy")
        )
    profile = load(torch_trace(tmp_path, events))
    assert len(profile.waits) == 6
    gains = profile.what_if().query("target == 'solve' and speedup == 0.5")["gain"]
    assert list(gains) == pytest.approx([6 * 4500 / 59_510], abs=0.01)


@pytest.mark.parametrize(
    ("name", "lasts", "waits"), [("cudaFree", 900, 1), ("hipMemcpy", 900, 1), ("cudaFree", 200, 0)]
)
def test_other_calls_are_waits_if_the_device_finished_in_them(tmp_path, name, lasts, waits):
    profile = load(torch_trace(tmp_path, [*launches(1), call(name, 2, 1020, lasts)]))
    assert cells(profile.dependencies, "id", "after") == [(1, 0)] * waits
    assert len(profile.waits) == waits


@pytest.mark.parametrize("name", ["cudaGraphLaunch", "hipGraphLaunch", "cudaLaunchKernel"])
@pytest.mark.parametrize("is_last", [False, True])
def test_no_idle_time_is_claimed_where_a_launch_s_work_is_unseen(tmp_path, name, is_last):
    events = [*launch("a", 1, 10, 20, 5), *launch("b", 2, 900, 910, 5), call(name, 3, 950 if is_last else 30)]
    profile = load(torch_trace(tmp_path, events))
    assert noted(profile, "No kernel was recorded for 1 ")
    assert cells(profile.utilization(), "idle_ns") == [(885_000 if is_last else None,)]
    assert (profile.samples.query("metric == 'device.busy'")["value"] == 0).any() == is_last


@pytest.mark.parametrize(
    ("row", "times", "more"),
    [
        (9, {"dur": 9 * 10**9}, []),
        (9, {"dur": 50_000}, []),
        (19, {"dur": 9 * 10**9}, [call("cudaDeviceSynchronize", 99, 10**7 + 9020, 800)]),
        (9, {"ts": 5}, []),
    ],
    ids=["past the next", "past the trace", "past a wait", "before its launch"],
)
def test_impossible_times_are_left_out(tmp_path, row, times, more):
    events = launches(10, at=10**7)
    events[row] |= times
    profile = load(torch_trace(tmp_path, events + more))
    idle_ns = 1_600_000 if row == 19 else None  # the last one fills no gap
    assert cells(profile.utilization(), "kernel_ns", "idle_ns") == [(7_200_000, idle_ns)]
    assert profile.stats["duration_ns"] < 10**7
    assert noted(profile, "times of 1 command are impossible")


def test_a_long_kernel_may_overlap_those_of_its_graph_and_of_other_streams(tmp_path):
    events = [call("cudaGraphLaunch", 1, 10), kernel("long", 1, 20, 10**7), kernel("short", 1, 30, 5)]
    profile = load(torch_trace(tmp_path, [*events, *launch("other", 2, 15, 40, 5, stream=9)]))
    assert profile.commands["duration_ns"].notna().all()


@pytest.mark.parametrize("name", ['read "train" split', '"', 'x", "y', "C:\\dir\\", "a\tb", 'é "}, {"'])
def test_names_that_torch_did_not_escape(tmp_path, name):
    events = [
        span("user_annotation", "NAME", 1, 5),
        span("user_annotation", 'well "done"', 9, 1),
        *launches(3),
    ]
    text = torch_text(events, traceName="PATH").replace("NAME", name).replace("PATH", "C:\\Users\\x")
    (tmp_path / "trace").write_text(text, "utf-8")
    profile = load(tmp_path / "trace")
    assert (list(profile.regions["name"]), len(profile.commands)) == ([name, 'well "done"'], 3)


@pytest.mark.parametrize("value", ["inf", "-nan", ""])
def test_an_argument_that_is_no_number_does_not_spoil_the_trace(tmp_path, value):
    (tmp_path / "trace").write_text(torch_text(launch("k", 1, 1, 2, 0, rate="RATE")).replace('"RATE"', value))
    assert len(load(tmp_path / "trace").commands) == 1


@pytest.mark.parametrize(("chunk", "indent"), [(1, None), (7, 1), (251, None), (700, 1), (2500, None)])
def test_the_size_of_the_pieces_does_not_matter(tmp_path, monkeypatch, chunk, indent):
    odd = span("cpu_op", '}, {"é', 1001, 1, nested=[{"a": 1}, {"b": [{}, {}]}])
    events = [*STEP, odd, *iteration(1, 2000), odd]
    path = tmp_path / "trace"
    path.write_text(json.dumps({"skipped": events, "traceEvents": events, "after": events}, indent=indent))
    whole = read_trace(path)
    monkeypatch.setattr(jsonstream, "CHUNK", chunk)
    assert_same(read_trace(path), whole)


@pytest.mark.parametrize("header", [{}, {"distributedInfo": {"rank": 0, "world_size": 1}}])
def test_the_cycles_of_one_process_are_one_profile(tmp_path, header):
    for name, at in (("trace_9.json", 1000), ("trace_10.json", 51_000)):
        (tmp_path / name).write_text(torch_text([*launches(3, at), *iteration(1, at)], **header))
    profile = load(tmp_path)
    assert list(profile.commands["enqueued_ns"] // 10**6) == [0, 1, 2, 50, 51, 52]
    assert cells(profile.utilization(), "busy_ns", "idle_ns") == [(4_800_000, 810_000)]
    assert profile.samples.query("4e6 < time_ns < 50e6").empty
    spans = profile.spans
    assert list(spans.query("name == 'SumBackward0'")["forward"]) == list(
        spans.query("name == 'aten::sum'")["id"]
    )
    assert noted(profile, "2 cycles")


def test_the_files_of_two_processes_are_no_cycles(tmp_path):
    for pid, at in ((1, 1000), (2, 51_000)):
        (tmp_path / f"run{pid}.json").write_text(torch_text([one | {"pid": pid} for one in launches(1, at)]))
    assert "several traces" in refusal(tmp_path)


def test_mtia_s_work_becomes_commands_and_its_waits_do_not(tmp_path):
    def activity(name, correlation, ts, **args):
        return span("mtia_ccp_events", name, ts, 5, 3774, stream=104, correlation=correlation, **args)

    events = [
        span("mtia_runtime", "runFunction - job_prep", 1, 1, correlation=1),
        span("mtia_runtime", "synchronizeStream", 3, 40, correlation=9, stream_id=104),
        span("mtia_runtime", "synchronize", 3, 40, 3568, correlation=9, stream_id=104),
        activity("event_wait", 7, 5),
        activity("dma_request", 8, 10, direction="HOST_TO_DEVICE", size=64),
        activity("merge", 1, 20),
    ]
    profile = load(torch_trace(tmp_path, events))
    assert cells(profile.commands, "name", "kind", "device", "queue", "enqueued_ns", "bytes") == [
        ("merge", "kernel", "mtia:0", 104, 0, None),
        ("dma_request HtoD", "copy", "mtia:0", 104, None, 64),
    ]
    assert cells(profile.dependencies, "id", "after") == [(1, 0)]
    assert "CUDA" not in " ".join([*profile.notes, *profile.metrics["reason"].dropna()])


def test_ascend_s_tasks_are_tied_to_their_operators_by_flows(tmp_path):
    flow = {"cat": "async_npu", "name": "torch_to_npu", "id": 1699529623106750123, "pid": 1}
    events = [
        span("cpu_op", "aten::mm", "1699529623106700.5", 20),
        span(None, "MatMul", "1699529623106750.123", 30.5, 3, **{"Task Type": "AI_CORE"}),
        span(None, "EVENT_WAIT", "1699529623106800", 9, 3, **{"Task Type": "EVENT_WAIT"}),
        flow | {"ph": "s", "tid": 100, "ts": "1699529623106700.5"},
        flow | {"ph": "f", "tid": 3, "ts": "1699529623106750.123"},
    ]
    (tmp_path / "trace_view.json").write_text(json.dumps(events))
    commands = load(tmp_path / "trace_view.json").commands
    assert cells(commands, "name", "device", "thread", "enqueued_ns", "start_ns", "duration_ns") == [
        ("MatMul", "npu:0", 100, 0, 49_623, 30_500)
    ]


def test_another_accelerator_s_activity_is_a_command_or_a_note(tmp_path):
    untimed = {"ph": "X", "cat": "acme_task", "name": "b", "args": {"stream": 1}}
    profile = load(torch_trace(tmp_path, [kernel("a", 1, 5, 5, category="acme_task"), untimed]))
    assert cells(profile.commands, "name", "device") == [("a", "acme:0")]
    assert noted(profile, "Left out: 1 event of 'acme_task'")

"""Small torch.profiler and rocprofv3 files, written by the tests."""

import json
import re

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._api.readers import read_trace
from gpuprof_nb._model.schema import RECORDED

HOST = 100


def load(path):
    return gp.Profile(read_trace(path))


def refusal(path):
    with pytest.raises(ValueError, match="cannot load") as caught:
        read_trace(path)
    message = str(caught.value)
    assert str(path) in message
    assert "\n" not in message
    return message


def cells(frame, *columns):
    """Rows as tuples, with None for NA."""
    chosen = frame[list(columns)].astype(object)
    return list(chosen.where(chosen.notna(), None).itertuples(index=False, name=None))


def noted(profile, words):
    return any(words in note for note in profile.notes)


def assert_same(first, second):
    for name in RECORDED:
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), obj=name)
    assert first.about == second.about
    assert first.device_names == second.device_names


def span(category, name, ts, dur, tid=HOST, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 0,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def call(name, correlation, ts, dur=1, **more):
    return span("cuda_runtime", name, ts, dur, correlation=correlation, **more)


def kernel(name, correlation, ts, dur, stream=7, device=0, category="kernel", **args):
    return span(
        category, name, ts, dur, stream, correlation=correlation, stream=stream, device=device, **args
    )


def launch(name, correlation, at, ts, dur, tid=HOST, **args):
    return [call("cudaLaunchKernel", correlation, at, tid=tid), kernel(name, correlation, ts, dur, **args)]


def torch_text(events, **header):
    """A value such as "=1.5" is written as a bare number, digit for digit."""
    text = json.dumps({"schemaVersion": 1, "traceEvents": events, **header}, indent=1)
    return re.sub(r'"=([-\d.e]+)"', r"\1", text)


def torch_trace(folder, events, **header):
    path = folder / "trace.json"
    path.write_text(torch_text(events, **header))
    return path


T0 = 2_345_678_901_234_561
KERNELS = f"""\
"Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Name","Correlation_Id",\
"Start_Timestamp","End_Timestamp","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z",\
"Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 2",1,3,41,2,"blur(float*, int)",3,{T0 + 5000},{T0 + 9002},64,1,1,4096,2,1
"KERNEL_DISPATCH","Agent 2",1,3,41,1,"scale<float, 4>",2,{T0 + 3000},{T0 + 4001},32,2,1,1024,8,1
"""
COPIES = f"""\
"Kind","Direction","Stream_Id","Source_Agent_Id","Destination_Agent_Id","Correlation_Id",\
"Start_Timestamp","End_Timestamp"
"MEMORY_COPY","MEMORY_COPY_HOST_TO_DEVICE",3,"Agent 0","Agent 2",1,{T0 + 200},{T0 + 900}
"""
_API = '"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"\n'
CALLS = f"""{_API}\
"HIP_RUNTIME_API","hipMemcpy",41,41,1,{T0},{T0 + 1000}
"HIP_RUNTIME_API","hipLaunchKernel",41,41,2,{T0 + 2000},{T0 + 2100}
"HIP_RUNTIME_API","hipLaunchKernel",41,41,3,{T0 + 2500},{T0 + 2600}
"HIP_RUNTIME_API","hipDeviceSynchronize",41,41,4,{T0 + 2700},{T0 + 9500}
"""
MARKERS = f"""{_API}\
"MARKER_CORE_RANGE_API","step",41,41,5,{T0 + 2400},{T0 + 9600}
"MARKER_NAME_API","roctxNameOsThread",41,41,6,{T0 + 10},{T0 + 20}
"""
COUNTERS = f"""\
"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Name",\
"Workgroup_Size","Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"
3,2,"Agent 2",1,41,41,8192,"blur(float*, int)",64,"SQ_WAVES",128.000000,{T0 + 5000},{T0 + 9002}
3,2,"Agent 2",1,41,41,8192,"blur(float*, int)",64,"L2CacheHit",2.50000000e-01,{T0 + 5000},{T0 + 9002}
"""
AGENTS = """\
"Node_Id","Logical_Node_Id","Agent_Type","Name","Product_Name"
0,0,"CPU","cpu","Some CPU"
1,1,"GPU","gfx90a","First GPU"
2,2,"GPU","gfx942","Second GPU"
"""
STATS = '"Name","Calls","TotalDurationNs","AverageNs"\n"blur",1,4002,4002.0\n'


def csv_run(folder, prefix="41"):
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "kernel_trace": KERNELS,
        "memory_copy_trace": COPIES,
        "hip_api_trace": CALLS,
        "marker_api_trace": MARKERS,
        "counter_collection": COUNTERS,
        "agent_info": AGENTS,
        "kernel_stats": STATS,
    }
    for name, text in files.items():
        (folder / f"{prefix}_{name}.csv").write_text(text)
    return folder


def _record(kind, operation, correlation, start, end, **more):
    times = {"start_timestamp": T0 + start, "end_timestamp": T0 + end}
    tie = {"internal": correlation, "external": 0}
    return {"kind": kind, "operation": operation, "thread_id": 41, "correlation_id": tie, **times, **more}


def _dispatch(number, start, end, group, grid):
    info = {
        "agent_id": {"handle": 902},
        "queue_id": {"handle": 1},
        "kernel_id": number,
        "dispatch_id": number,
        "workgroup_size": dict(zip("xyz", group, strict=True)),
        "grid_size": dict(zip("xyz", grid, strict=True)),
    }
    return _record(4, 0, number + 1, start, end, dispatch_info=info, stream_id={"handle": 3})


def json_run():
    """The run of `csv_run`, as one process of the JSON output."""
    blur = _dispatch(2, 5000, 9002, (64, 1, 1), (4096, 2, 1))
    ends = {"src_agent_id": {"handle": 900}, "dst_agent_id": {"handle": 902}, "stream_id": {"handle": 3}}
    readings = [{"counter_id": {"handle": h}, "value": v} for h, v in ((7, 100), (7, 28), (8, 0.25))]
    domains = (
        ["hipMemcpy", "hipLaunchKernel", "hipDeviceSynchronize", "hipStreamSynchronize"],
        ["MEMORY_COPY_NONE", "MEMORY_COPY_HOST_TO_DEVICE"],
        ["roctxThreadRangeA"],
        ["roctxNameOsThread"],
    )
    calls = ((0, 1, 0, 1000), (1, 2, 2000, 2100), (1, 3, 2500, 2600), (2, 4, 2700, 9500))
    return {
        "metadata": {"pid": 41},
        "agents": [
            {"id": {"handle": 900 + node}, "node_id": node, "type": 2 if node else 1, "product_name": name}
            for node, name in enumerate(("Some CPU", "First GPU", "Second GPU"))
        ],
        "counters": [
            {"id": {"handle": 7}, "name": "SQ_WAVES", "description": "Waves sent"},
            {"id": {"handle": 8}, "name": "L2CacheHit", "description": ""},
        ],
        "strings": {
            "buffer_records": [{"operations": operations} for operations in domains],
            "marker_api": [{"key": 5, "value": "step"}],
        },
        "kernel_symbols": [
            {"kernel_id": 1, "kernel_name": "_Z5scale.kd", "formatted_kernel_name": "scale<float, 4>"},
            {"kernel_id": 2, "kernel_name": "blur(float*, int).kd", "formatted_kernel_name": ""},
        ],
        "callback_records": {"counter_collection": [{"dispatch_data": blur, "records": readings}]},
        "buffer_records": {
            "kernel_dispatch": [blur, _dispatch(1, 3000, 4001, (32, 2, 1), (1024, 8, 1))],
            "hip_api": [_record(0, *fields) for fields in calls],
            "marker_api": [_record(2, 0, 5, 2400, 9600), _record(3, 0, 6, 10, 20)],
            "memory_copy": [_record(1, 1, 1, 200, 900, bytes=7000, **ends)],
        },
    }


def rocprof_json(folder, *processes, **options):
    path = folder / "41_results.json"
    path.write_text(json.dumps({"rocprofiler-sdk-tool": list(processes)}, **options))
    return path

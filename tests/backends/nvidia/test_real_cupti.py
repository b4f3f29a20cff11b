"""Our layouts against NVIDIA's headers, and our calls against its libcupti, which needs no GPU for these.

GPUPROF_CUPTI may name more folders with `include` and `lib`, separated as in PATH.
"""

import os
import re
from pathlib import Path

import pytest

from gpuprof_nb._backends.nvidia import (
    call_kinds,
    cupti,
    overheads,
    pm_calls,
    rows,
    sites,
    stalls,
    subscription,
    unified,
)
from gpuprof_nb._backends.nvidia.call_kinds import Role
from gpuprof_nb._backends.nvidia.metrics import HARDWARE
from gpuprof_nb._native.sources import FOLDER
from tests.backends.nvidia.building import CUDA_13, CUPTI_12, CXX, STAND_INS, require_tools, run
from tests.helpers import python

RELEASES = [
    CUDA_13,
    CUPTI_12,
    *map(Path, filter(None, os.environ.get("GPUPROF_CUPTI", "").split(os.pathsep))),
]
TRANSFER = {"bytes": "bytes", "start": "start", "end": "end", "device": "deviceId", "stream": "streamId"}
DIRECTED = {"direction": "copyKind", "source": "srcKind", "destination": "dstKind", **TRANSFER}
CORRELATED = {"correlation": "correlationId"}
KERNEL = {
    "start": "start",
    "end": "end",
    "device": "deviceId",
    "stream": "streamId",
    "name": "name",
    "registers": "registersPerThread",
    "static_shared": "staticSharedMemory",
    "dynamic_shared": "dynamicSharedMemory",
    "node": "graphNodeId",
    "graph": "graphId",
    **CORRELATED,
}
KERNEL |= {f"{size}[{at}]": size + axis for size in ("grid", "block") for at, axis in enumerate("XYZ")}
NODE = {"of.node": "graphNodeId", "of.graph": "graphId"}
OVERHEAD = {
    "overhead": "overheadKind",
    "object": "objectKind",
    "thread": "objectId.pt.threadId",
    "start": "start",
    "end": "end",
    **CORRELATED,
}
MOVED = "CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER"
MIGRATION = {"counter": "counterKind", "bytes": "value", "start": "start", "end": "end"}
MIGRATION |= {"source": "srcId", "destination": "dstId"}
CALL = {"site": "callbackSite", "arguments": "functionParams", "result": "functionReturnValue"}
CALL |= {"context": "context", "kept": "correlationData", **CORRELATED}


@pytest.fixture(params=RELEASES, ids=lambda folder: "/".join(folder.parts[-3:]))
def release(request):
    require_tools()
    return request.param


def library_of(release):
    if version_of(release) >= 130200:
        pytest.skip("from CUDA 13.2 on, libcupti answers only where there is a driver")
    return str(next((release / "lib").glob("libcupti.so.1?")))


def version_of(release):
    return int(
        re.search(r"define CUPTI_API_VERSION (\d+)", (release / "include/cupti_version.h").read_text())[1]
    )


def newest(release, record):
    numbers = re.findall(
        rf"}} CUpti_Activity{record}(\d*);", (release / "include/cupti_activity.h").read_text()
    )
    return f"CUpti_Activity{record}{max(numbers, key=lambda number: int(number or 0))}"


def compile_for(release, source, *options):
    own = ["-I", FOLDER / "cuda", "-isystem", release / "include", "-x", "c++", "-"]
    run(*CXX[:-2], *own, *CXX[-2:], *options, input=source)


def holds(release, headers, claims):
    includes = [f"#include <{name}.h>" for name in ("stddef", *headers, "cupti_abi")]
    compile_for(
        release, "\n".join([*includes, *(f"static_assert({claim});" for claim in claims)]), "-fsyntax-only"
    )


def same_fields(ours, theirs, fields):
    for own, other in fields.items():
        yield f"offsetof({ours}, {own}) == offsetof({theirs}, {other})"
        yield f"sizeof((({ours} *)0)->{own}) == sizeof((({theirs} *)0)->{other})"


def test_records_and_constants_match_the_headers(release):
    constants = {
        "CUPTI_ACTIVITY_KIND_MEMCPY": ("ABI_COPY", subscription.COPY),
        "CUPTI_ACTIVITY_KIND_MEMSET": ("ABI_FILL", subscription.FILL),
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL": ("ABI_KERNEL", subscription.KERNEL),
        "CUPTI_ACTIVITY_KIND_MEMCPY2": ("ABI_PEER_COPY", subscription.PEER_COPY),
        "CUPTI_ACTIVITY_KIND_OVERHEAD": ("ABI_OVERHEAD", subscription.OVERHEAD),
        "CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER": ("ABI_MIGRATION", unified.MIGRATION),
        f"{MOVED}_KIND_BYTES_TRANSFER_HTOD": ("ABI_TO_DEVICE", unified.TO_DEVICE),
        f"{MOVED}_KIND_BYTES_TRANSFER_DTOH": ("ABI_TO_HOST", unified.TO_HOST),
        f"{MOVED}_KIND_BYTES_TRANSFER_DTOD": ("ABI_MIGRATED_BETWEEN", unified.BETWEEN_DEVICES),
        f"{MOVED}_SCOPE_PROCESS_ALL_DEVICES": (unified.ALL_DEVICES,),
        "CUPTI_ACTIVITY_MEMCPY_KIND_PTOP": ("ABI_COPIED_BETWEEN",),
        "CUPTI_ACTIVITY_MEMORY_KIND_MANAGED": (sites.MANAGED,),
        "CUPTI_ACTIVITY_OBJECT_THREAD": ("ABI_THREAD",),
        "CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH": overheads.OF_CUPTI[:1],
        "CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION": overheads.OF_CUPTI[1:2],
        "CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE": overheads.OF_CUPTI[2:3],
        "CUPTI_CB_DOMAIN_DRIVER_API": ("ABI_DRIVER_DOMAIN", cupti.DRIVER_DOMAIN),
        "CUPTI_API_ENTER": ("ABI_ENTER",),
        "CUPTI_ERROR_MAX_LIMIT_REACHED": ("ABI_NO_MORE_RECORDS",),
        "CUPTI_ACTIVITY_FLAG_FLUSH_FORCED": (subscription.FORCED,),
        "CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent": (subscription.GET_CURRENT_CONTEXT,),
        "CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE": (sites.PAGEABLE,),
        "CUPTI_ACTIVITY_MEMCPY_KIND_HTOD": sites.TO_DEVICE[:1],
        "CUPTI_ACTIVITY_MEMCPY_KIND_DTOH": sites.TO_HOST[:1],
    }
    claims = [
        *(f"int({name}) == int({ours})" for name, all_ours in constants.items() for ours in all_ours),
        *same_fields("abi_kernel", newest(release, "Kernel"), KERNEL),
        *same_fields("abi_transfer", newest(release, "Memcpy"), DIRECTED | CORRELATED),
        *same_fields("abi_transfer", newest(release, "Memset"), TRANSFER | CORRELATED),
        *same_fields("abi_transfer", newest(release, "MemcpyPtoP"), DIRECTED),
        *same_fields("abi_peer_copy", newest(release, "MemcpyPtoP"), CORRELATED | NODE),
        *same_fields("abi_local_transfer", newest(release, "Memcpy"), NODE),
        *same_fields("abi_local_transfer", newest(release, "Memset"), NODE),
        *same_fields("abi_migration", newest(release, "UnifiedMemoryCounter"), MIGRATION),
        *same_fields("abi_call", "CUpti_CallbackData", CALL),
        "CUPTI_DRIVER_TRACE_CBID_SIZE <= 2048",
    ]
    if version_of(release) >= cupti.CUDA_12_4:
        kinds = {
            "RUNTIME_TRIGGERED_MODULE_LOADING": ("ABI_FIRST_CORRELATED_OVERHEAD", rows.LOADING[0]),
            "LAZY_FUNCTION_LOADING": rows.LOADING[1:],
            "COMMAND_BUFFER_FULL": (stalls.COMMAND_BUFFER_FULL,),
        }
        claims += [
            f"int(CUPTI_ACTIVITY_OVERHEAD_{name}) == int({ours})" for name in kinds for ours in kinds[name]
        ]
        claims += same_fields("abi_overhead", newest(release, "Overhead"), OVERHEAD)
    if version_of(release) >= 130000:
        for field, _ in subscription.Subscriber._fields_:
            offset = getattr(subscription.Subscriber, field).offset
            claims.append(f"offsetof(CUpti_SubscriberParams, {field}) == {offset}")
    headers = ["cupti_activity", "cupti_callbacks", "cupti_driver_cbid"]
    holds(release, headers, claims)
    with pytest.raises(AssertionError, match="static assertion failed"):
        holds(release, headers, same_fields("abi_transfer", newest(release, "MemcpyPtoP"), CORRELATED))


BLOCKS = {
    call_kinds.FREES: "CUdeviceptr;",
    call_kinds.ALLOCATES: "CUdeviceptr*;size_t;",
    call_kinds.ALLOCATES_PITCHED: "CUdeviceptr*;size_t*;size_t;size_t;",
}


def test_handles_lie_where_the_roles_say(release):
    header = (release / "include/generated_cuda_meta.h").read_text()
    checked = set()
    for function, body in re.findall(r"struct (\w+)_params_st \{(.*?)\}", header, re.S):
        if signature := call_kinds.signature(function):
            types = [field.split()[0] for field in body.split(";")[:-1]]
            for position, kind in zip(
                signature[3:7], ("CUstream", "CUevent", "CUcontext", "CUgraphExec"), strict=True
            ):
                if position:
                    assert types[position - 1] == kind, function
                    assert set(types[:position]) <= {"CUstream", "CUevent", "CUcontext", "CUgraphExec"}
                    checked.add(signature[0])
            if expected := BLOCKS.get(signature[-1]):
                fields = re.sub(r"\w+;", ";", " ".join(body.split()))
                assert re.sub(r"\s", "", fields).startswith(expected), function
                checked.add(signature[0])
    assert checked >= {Role.ALLOCATE, Role.ALLOCATE_MANAGED, Role.FREE, Role.FREE_ASYNC}
    assert checked >= {Role.GRAPH, Role.RECORD, Role.STREAM_WAIT, Role.SYNC_STREAM, Role.SYNC_EVENT}


def test_the_library_is_accepted_and_names_the_calls_to_follow(release):
    script = f"""
        import ctypes; ctypes.CDLL({library_of(release)!r})
        from gpuprof_nb._backends.nvidia.subscription import _cupti
        cupti, signatures = _cupti()
        print(cupti.version, cupti.status_name(39))
        print(*signatures["role"][[307, 442, 652, 514, 278, 279, 216, 17, 527]])
        """
    expected = [*[Role.LAUNCH] * 3, Role.GRAPH, Role.COPY, Role.COPY_ASYNC, Role.FILL, Role.SYNC_DEVICE, 0]
    version, status, *found = python(script).split()
    assert (int(version), status) == (version_of(release), "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED")
    assert list(map(int, found)) == expected


def test_the_library_walks_records_built_from_its_headers(release, tmp_path):
    records = [
        f"-D{name.upper()}={newest(release, name)}" for name in ("Kernel", "Memcpy", "Memset", "MemcpyPtoP")
    ]
    source = (STAND_INS / "records.cpp").read_text()
    compile_for(release, source, *records, "-shared", "-fPIC", "-o", tmp_path / "records.so")
    script = f"""
        import ctypes; ctypes.CDLL({library_of(release)!r})
        from gpuprof_nb._backends.nvidia.collector import native_collector
        from gpuprof_nb._backends.nvidia.subscription import _cupti
        (cupti, signatures), collector = _cupti(), native_collector()
        collector.start(cupti, signatures)
        ours = collector.library
        ctypes.CDLL("{tmp_path}/records.so").fill(ours.collector_on_request, ours.collector_on_complete)
        for row in collector.take_work():
            print(*row.item()[:3], *row.item()[4:7], *collector.shape(int(row["shape"]))[3:])
        print(collector.usage()["unreadable_buffers"])
        """
    assert python(script).splitlines() == [
        f"100 110 1 3 7 {-(2**63)} 0 0 0 40 3072 (4, 5, 6) (32, 2, 1) b'saxpy'",
        "200 210 2 3 7 5000000000 2 3 1 0 0 (0, 0, 0) (0, 0, 0) b''",
        "300 310 3 3 7 64 0 0 0 0 0 (0, 0, 0) (0, 0, 0) b''",
        "400 410 4 3 7 128 10 0 0 0 0 (0, 0, 0) (0, 0, 0) b''",
        "0",
    ]


@pytest.fixture
def with_sampling(release):
    if version_of(release) < 26:
        pytest.skip("PM sampling needs CUDA 12.8")
    return release


def test_sampling_parameters_match_the_headers(with_sampling):
    claims = [
        f"CUPTI_PROFILER_TYPE_PM_SAMPLING == {pm_calls.PM_SAMPLING}",
        f"CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL == {pm_calls.TIME_TRIGGER}",
        f"CUPTI_PM_SAMPLING_HARDWARE_BUFFER_APPEND_MODE_KEEP_LATEST == {pm_calls.KEEP_LATEST}",
        f"CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL == {pm_calls.IMAGE_FULL}",
    ]
    for function in pm_calls.CALLS:
        struct, size = pm_calls.struct_of(function)
        name = struct.__name__
        claims += [f"sizeof({function}(({name} *)0)) == sizeof(int)", f"{name}_STRUCT_SIZE >= {size}"]
        for field, _ in struct._fields_:
            own = getattr(struct, field)
            claims += [
                f"offsetof({name}, {field}) == {own.offset}",
                f"sizeof((({name} *)0)->{field}) == {own.size}",
            ]
    holds(
        with_sampling,
        ["cupti_pmsampling", "cupti_profiler_host", "cupti_profiler_target", "cupti_target"],
        claims,
    )


def test_the_hardware_set_fits_one_pass_and_a_wrong_one_does_not(with_sampling):
    names = [metric.name for metric in HARDWARE]
    wrong = ["sm__bogus.sum", "sm__throughput.avg.pct_of_peak_sustained_elapsed"]
    script = f"""
        from gpuprof_nb._backends.nvidia.cupti import Cupti
        from gpuprof_nb._backends.nvidia.pm_config import refusals
        cupti = Cupti([{library_of(with_sampling)!r}])
        print([refusals(cupti, chip, None, {names}) for chip in (b"GA102", b"AD102", b"GH100")])
        print(*refusals(cupti, b"GH100", None, {[*wrong, names[0]]}).values(), sep="\\n")
        """
    fitting, unknown, too_wide = python(script).splitlines()
    assert fitting == "[{}, {}, {}]"
    assert ("cannot sample" in unknown, "one pass" in too_wide) == (True, True)

"""Reading the arguments of every enqueueing function that the real hip-python has."""

import inspect
from types import SimpleNamespace

import pytest

from gpuprof_nb._backends.amd.hip import runtime
from gpuprof_nb._backends.amd.hip.calls import ENQUEUES, UNTRACEABLE, Blocks, Calls
from gpuprof_nb._backends.amd.hip.observers import Observers
from gpuprof_nb._model.records import MISSING
from tests.backends.amd.building import compile_c
from tests.backends.amd.conftest import has_recent_bindings

hip = pytest.importorskip("hip").hip
FUNCTIONS = {name: value for name, value in vars(hip).items() if inspect.isroutine(value)}
NAMING = SimpleNamespace(kernel_name=lambda handle, is_host_function: "k")


def work(function, **arguments):
    return Calls(hip).work(NAMING, function, arguments)


def example(function, parameter):
    if parameter in ("config", "p", "pCopy"):
        return bytearray(512)
    if parameter in ("gridDim", "blockDim", "numBlocks", "dimBlocks") or (
        parameter == "blockDimX" and "Module" not in function
    ):
        return hip.dim3(2, 2, 2)
    return hip.hipExtent(2, 2, 2) if parameter == "extent" else 8


def test_every_function_that_launches_copies_or_fills_is_traced_or_counted():
    verbs = ("Launch", "Memcpy", "Memset", "Prefetch")
    wanted = {name for name in FUNCTIONS if any(verb in name for verb in verbs) and "Node" not in name}
    left = {name for name in wanted if not (ENQUEUES.fullmatch(name) or UNTRACEABLE.fullmatch(name))}
    assert (len(wanted) > 80, left) == (True, set())


@pytest.mark.parametrize("function", list(filter(ENQUEUES.fullmatch, FUNCTIONS)))
def test_the_stream_and_work_of_each_are_understood(function):
    arguments = {name: example(function, name) for name in inspect.signature(FUNCTIONS[function]).parameters}
    found, stream = work(function, **arguments), Calls(hip).stream(function, arguments)
    has_stream = "Async" in function or "WithStream" in function or found.kind in ("kernel", "other")
    default = runtime.PER_THREAD_STREAM if function.endswith("_spt") else 0
    assert stream == (8 if has_stream and "config" not in arguments else default)
    if "Kernel" in function:
        assert len(found.global_size) == len(found.local_size) == 3
    elif found.kind in ("copy", "fill") and not {"p", "pCopy"} & set(arguments):
        assert found.size in (
            (MISSING,) if "Batch" in function or "Prefetch" in function else (8, 16, 32, 64, 128, 256)
        )


def test_sizes_and_directions():
    extent, kinds, memory = hip.hipExtent(10, 20, 30), hip.hipMemcpyKind, hip.hipMemoryType
    box = hip.hipMemcpy3DParms(kind=kinds.hipMemcpyDeviceToHost)
    box.extent.width, box.extent.height, box.extent.depth = 10, 20, 30
    rows = hip.hip_Memcpy2D(
        srcMemoryType=memory.hipMemoryTypeHost,
        dstMemoryType=memory.hipMemoryTypeDevice,
        WidthInBytes=8,
        Height=3,
    )
    cases = [
        (work("hipMemsetD16Async", count=10), "fill", 20),
        (work("hipMemsetD2D32", width=10, height=3), "fill", 120),
        (work("hipMemset2D", pitch=512, width=10, height=3), "fill", 30),
        (work("hipMemset3D", extent=extent), "fill", 6000),
        (work("hipMemcpyHtoAAsync", ByteCount=7), "copy to device", 7),
        (work("hipMemcpyDtoD", sizeBytes=7), "copy on device", 7),
        (work("hipMemcpyPeer", sizeBytes=7), "copy between devices", 7),
        (work("hipMemcpy", sizeBytes=7, kind=kinds.hipMemcpyDefault), "copy", 7),
        (work("hipMemcpy", sizeBytes=7, kind=kinds.hipMemcpyHostToHost), "copy on host", 7),
        (work("hipMemcpy3D", p=box), "copy to host", 6000 if has_recent_bindings() else MISSING),
        (work("hipMemcpyParam2DAsync", pCopy=rows), "copy to device", 24),
    ]
    assert [(found.name, found.size) for found, *_ in cases] == [case[1:] for case in cases]
    assert [found.blocks for found, *_ in cases[-2:]] == [Blocks.ALWAYS, Blocks.MAYBE]
    assert work("hipMemcpyPeerAsync", sizeBytes=7).blocks is Blocks.NEVER


@pytest.mark.skipif("hipDrvLaunchKernelEx" not in FUNCTIONS, reason="needs hip-python 7")
def test_a_launch_by_configuration_has_its_sizes_and_stream():
    config = hip.HIP_LAUNCH_CONFIG_st(
        gridDimX=3, gridDimY=1, gridDimZ=1, blockDimX=64, blockDimY=1, blockDimZ=1
    )
    assert work("hipDrvLaunchKernelEx", config=config, f=1).global_size == (192, 1, 1)
    raw = bytearray(config.c_sizeof())
    raw[32] = 48
    assert Calls(hip).stream("hipDrvLaunchKernelEx", {"config": raw}) == 48
    assert Calls(hip).stream("hipDrvLaunchKernelEx", {"config": None}) == 0


def test_both_configurations_have_their_stream_where_it_is_read(recent_bindings):
    raw = bytearray(range(128))
    streams = hip.HIP_LAUNCH_CONFIG_st.fromObj(raw).hStream, hip.hipLaunchConfig_st.fromObj(raw).stream
    assert set(map(int, streams)) == {Calls(hip).stream("hipLaunchKernelExC", {"config": raw})}


def test_every_observed_function_exists(recent_bindings):
    known = {*FUNCTIONS, *vars(pytest.importorskip("hip").hiprtc)}
    assert set(Observers(None, None).by_name()) <= known


def test_our_own_calls_and_constants_match_the_headers(tmp_path):
    types = {
        "hipEventRecord": "hipError_t(hipEvent_t, hipStream_t)",
        "hipEventCreateWithFlags": "hipError_t(hipEvent_t *, unsigned)",
        "hipRuntimeGetVersion": "hipError_t(int *)",
        "hipEventDestroy": "hipError_t(hipEvent_t)",
        "hipEventElapsedTime": "hipError_t(float *, hipEvent_t, hipEvent_t)",
        "hipStreamIsCapturing": "hipError_t(hipStream_t, hipStreamCaptureStatus *)",
        "hipStreamGetFlags": "hipError_t(hipStream_t, unsigned *)",
        "hipGetStreamDeviceId": "int(hipStream_t)",
        "hipGetDeviceCount": "hipError_t(int *)",
        "hipGetDevice": "hipError_t(int *)",
        "hipSetDevice": "hipError_t(int)",
        "hipDeviceGetName": "hipError_t(char *, int, int)",
        "hipDeviceGetPCIBusId": "hipError_t(char *, int, int)",
        "hipKernelNameRef": "const char *(hipFunction_t)",
        "hipKernelNameRefByPtr": "const char *(const void *, hipStream_t)",
    }
    claims = [
        *(f"__builtin_types_compatible_p(typeof({name}), {kind})" for name, kind in types.items()),
        f"hipErrorNotReady == {runtime.NOT_READY}",
        f"hipStreamNonBlocking == {runtime._NON_BLOCKING}",
        f"(size_t)hipStreamPerThread == {runtime.PER_THREAD_STREAM}",
        "hipStreamCaptureStatusNone == 0 && sizeof(hipStreamCaptureStatus) == sizeof(int)",
    ]
    source = tmp_path / "claims.c"
    source.write_text(
        "#include <hip/hip_runtime_api.h>\n" + "".join(f'_Static_assert({c}, "");\n' for c in claims)
    )
    compile_c("-fsyntax-only", source)

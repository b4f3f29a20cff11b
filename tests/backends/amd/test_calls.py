"""Every function of the real hip-python that enqueues work, over a runtime in which they all succeed."""

import json
import shutil

import pytest

from gpuprof_nb._backends.amd.hip import hooks
from tests.backends.amd.building import STAND_INS, compile_c
from tests.importers.written_traces import cells

hip = pytest.importorskip("hip").hip
ENQUEUES = [
    name for name in hooks.functions_of(hip) if hooks.ENQUEUES.fullmatch(name) or "AddCallback" in name
]
UNTRACED = {name for name in ENQUEUES if "MultiDevice" in name or name == "hipLaunchByPtr"}
# Each parameter that says how much is moved has a prime of its own.
FACTORS = {"sizeBytes": 3, "ByteCount": 5, "count": 7, "width": 11, "height": 13}
CALL_EACH = """
    import inspect, json
    kernel, stream = function("k"), new_stream()
    def example(name, parameter):
        if parameter in ("stream", "hStream"):
            return stream
        if parameter in ("f", "function_address", "fPtr"):
            return kernel
        if parameter == "config":
            fields = (ctypes.c_uint32 * 16)(2, 3, 4, 5, 6, 7)
            ctypes.c_void_p.from_buffer(fields, 32).value = int(stream)
            return bytearray(fields)
        if parameter in ("gridDim", "numBlocks"):
            return hip.dim3(2, 3, 4)
        if parameter in ("blockDim", "dimBlocks") or (parameter == "blockDimX" and "Module" not in name):
            return hip.dim3(5, 6, 7)
        if parameter[:-1] in ("gridDim", "blockDim"):
            return 2 + 3 * ("block" in parameter) + "XYZ".index(parameter[-1])
        if parameter in ("p", "pCopy"):
            return bytearray(512)
        known = {"extent": hip.hipExtent(2, 3, 5), "kind": TO_HOST}
        known |= {"pitchedDevPtr": hip.hipPitchedPtr(), "location": hip.hipMemLocation(), **FACTORS}
        return known.get(parameter, 0)
    given = {name: list(inspect.signature(getattr(hip, name)).parameters) for name in ENQUEUES}
    with session():
        launch("first, so that the stream is queue 1", 0, stream)
        for name, parameters in given.items():
            with gp.region(name):
                ok(getattr(hip, name)(*(example(name, one) for one in parameters))[:1])
    print(json.dumps(given))
"""


@pytest.fixture(scope="module")
def rocm(tmp_path_factory, rocm):
    """The stand-in, but these functions do nothing."""
    folder = shutil.copytree(rocm, tmp_path_factory.mktemp("lenient") / "rocm")
    (folder / "stubs.c").write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in ENQUEUES))
    sources = folder / "stubs.c", STAND_INS / "hip.c"
    linking = "-Wl,-soname,libamdhip64.so,--allow-multiple-definition"
    compile_c("-shared", "-fPIC", linking, "-o", folder / "lib/libamdhip64.so", *sources)
    return folder


def expected_bytes(name, parameters):
    if "Batch" in name or "Prefetch" in name or "Mem" not in name:
        return None
    size = 30 if "extent" in parameters else 0 if {"p", "pCopy"} & set(parameters) else 1
    for parameter in parameters:
        size *= FACTORS.get(parameter, 1)
    return size * (4 if "D32" in name else 2 if "D16" in name else 1)


def test_each_has_its_stream_size_and_direction_or_is_counted_as_lost(traced):
    script = f"    ENQUEUES, FACTORS = {ENQUEUES}, {FACTORS}{CALL_EACH}"
    ran = traced(script)
    given, commands = json.loads(ran.printed), ran.profile.commands.iloc[1:]
    called = ran.profile.regions.set_index("id").loc[commands["region"], "name"].tolist()
    assert (called, ran.profile.dropped["commands"]) == ([one for one in ENQUEUES if one not in UNTRACED], 4)
    assert len(called) > 70
    rows = cells(commands, "name", "queue", "bytes", "global_size", "local_size")
    for name, (shown, queue, size, *sizes) in zip(called, rows, strict=True):
        parameters = given[name]
        has_stream = {"stream", "hStream", "config"} & set(parameters)
        assert queue == (1 if has_stream else 2 if name.endswith("_spt") else 0), name
        assert size == expected_bytes(name, parameters), name
        if "Kernel" in name:
            assert (shown, *sizes) == ("k", (10, 18, 28), (5, 6, 7)), name
        elif "kind" in parameters or "toH" in name:
            assert shown == "copy to host", name


def test_copies_that_are_described_by_structures(traced, recent_bindings):
    ran = traced("""
        kinds, memory = hip.hipMemcpyKind, hip.hipMemoryType
        host, device = memory.hipMemoryTypeHost, memory.hipMemoryTypeDevice
        box, peers = hip.hipMemcpy3DParms(kind=TO_HOST), hip.hipMemcpy3DPeerParms()
        for extent in (box.extent, peers.extent):
            extent.width, extent.height, extent.depth = 10, 20, 30
        rows = hip.hip_Memcpy2D(srcMemoryType=host, dstMemoryType=device, WidthInBytes=8, Height=3)
        slabs = hip.HIP_MEMCPY3D(srcMemoryType=device, dstMemoryType=host, WidthInBytes=8, Height=3, Depth=2)
        with session():
            hip.hipMemcpy3D(box), hip.hipMemcpy3DPeer(peers)
            hip.hipMemcpyParam2DAsync(rows, None), hip.hipDrvMemcpy3DAsync(slabs, None)
            box.dstArray = peers.dstArray = 8
            slabs.dstMemoryType = memory.hipMemoryTypeUnified
            hip.hipMemcpy3DAsync(box, None), hip.hipMemcpy3DPeerAsync(peers, None), hip.hipDrvMemcpy3D(slabs)
            for kind in ("Default", "HostToHost", "DeviceToDeviceNoCU"):
                hip.hipMemcpy(None, None, 7, kinds[f"hipMemcpy{kind}"])
            hip.hipMemcpyHtoA(None, 0, None, 7), hip.hipMemcpyDtoD(None, None, 7)
        """)
    assert cells(ran.profile.commands, "name", "bytes") == [
        *(
            ("copy to host", 6000),
            ("copy between devices", 6000),
            ("copy to device", 24),
            ("copy to host", 48),
        ),
        *(("copy to host", None), ("copy between devices", None), ("copy", 48)),
        *(
            (name, 7)
            for name in ("copy", "copy on host", "copy on device", "copy to device", "copy on device")
        ),
    ]


def test_a_function_whose_parameters_have_changed_is_left_alone_and_noted(traced):
    ran = traced("""
        from gpuprof_nb._backends.amd.hip import hooks
        real, changed = hooks.c_functions_of, ("hipMemset", "hipMalloc")
        def of_a_later_release(module):
            return {
                name: (signature.replace(")", ", int)") if name in changed else signature, at)
                for name, (signature, at) in real(module).items()
            }
        hooks.c_functions_of = of_a_later_release
        with session():
            hip.hipMemset(ok(hip.hipMalloc(8)), 0, 8), launch("k", 0)
        """)
    assert (ran.profile.commands["name"].tolist(), ran.profile.dropped["commands"]) == (["k"], 1)
    assert (ran.noted("of hipMemset are not traced"), ran.noted("of hipMalloc are not traced")) == (
        True,
        True,
    )

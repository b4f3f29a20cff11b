"""The tracer's C, against HIP's real headers and hip-python's signatures, and under the sanitizers."""

import platform
import re
from pathlib import Path

import pytest

from gpuprof_nb._backends.amd.hip import hooks, log
from gpuprof_nb._native.sources import FLAGS, FOLDER
from tests.backends.amd.building import STAND_INS, compile_c, hip_headers
from tests.backends.nvidia.building import run

LISTED = """
#include "types.h"
#define TYPE(name, type, keep) type
#define OWN(returns, name, ...) @name|returns|__VA_ARGS__
#define HOOK(role, name, ...) @name|int|EACH_PARAMETER(TYPE, __VA_ARGS__)
#include "functions.h"
"""
BY_VALUE = {"dim": "dim3", "extent": "hipExtent", "pitched": "hipPitchedPtr", "location": "hipMemLocation"}
# Ours and HIP's. The packaged headers lack the other structures, or have them as they were before ROCm 6.
FIELDS = {
    ("dim", "dim3"): {"x": "x", "y": "y", "z": "z"},
    ("extent", "hipExtent"): {"width": "width", "height": "height", "depth": "depth"},
    ("pitched", "hipPitchedPtr"): {"memory": "ptr", "pitch": "pitch"},
    ("copy_3d", "hipMemcpy3DParms"): {"to.array": "dstArray", "extent": "extent", "kind": "kind"},
    ("driver_2d", "hip_Memcpy2D"): {
        "from.type": "srcMemoryType",
        "to.type": "dstMemoryType",
        "height": "Height",
    },
}
CONSTANTS = {
    "NOT_READY": "hipErrorNotReady",
    "NON_BLOCKING": "hipStreamNonBlocking",
    "PER_THREAD_STREAM": "(size_t)hipStreamPerThread",
    "ON_HOST": "hipMemcpyHostToHost",
    "TO_DEVICE": "hipMemcpyHostToDevice",
    "TO_HOST": "hipMemcpyDeviceToHost",
    "ON_DEVICE": "hipMemcpyDeviceToDevice",
    "ANY_WAY": "hipMemcpyDefault",
    "0": "hipStreamCaptureStatusNone",
}


@pytest.fixture(scope="module")
def declared():
    """What each function returns, and the types of its parameters, with HIP's names for structures."""
    hip_headers()
    text = run("cc", "-E", "-P", "-I", FOLDER / "hip", "-", input=LISTED)
    text = re.sub(
        r"struct (\w+)(?= *[,@\n])", lambda found: f"struct {BY_VALUE[found[1]]}", text[text.index("@") :]
    )
    rows = ([part.strip() for part in one.split("|")] for one in text.split("@")[1:])
    return [
        (name, returns, [one.strip() for one in taken.split(",") if one]) for name, returns, taken in rows
    ]


def compile_claims(folder, *lines):
    (folder / "claims.c").write_text("\n".join(lines))
    compile_c(
        "-fsyntax-only",
        "-Wcast-function-type",
        "-Wno-deprecated-declarations",
        "-I",
        FOLDER,
        folder / "claims.c",
    )


def holds(claims):
    return [f'_Static_assert({claim}, "");' for claim in claims]


def test_signatures_structures_and_constants_are_those_of_hips_headers(declared, tmp_path):
    headers = "".join(
        (hip_headers() / "hip" / name).read_text() for name in ("hip_runtime_api.h", "hiprtc.h")
    )
    # The compiler warns of a cast between functions that take their arguments differently.
    casts = [
        f"void *as_{at} = ({returns} (*)({', '.join(taken) or 'void'})){name};"
        for at, (name, returns, taken) in enumerate(declared)
        if re.search(rf"^\w[\w *]*\b{name}\(", headers, re.MULTILINE)
    ]
    claims = [f"(long){ours} == (long){theirs}" for ours, theirs in CONSTANTS.items()]
    for (ours, theirs), fields in FIELDS.items():
        claims.append(f"sizeof(struct {ours}) == sizeof({theirs})")
        claims += [
            f"offsetof(struct {ours}, {one}) == offsetof({theirs}, {its})" for one, its in fields.items()
        ]
    includes = [f"#include <{name}>" for name in ("hip/hip_runtime_api.h", "hip/hiprtc.h", "hip/types.h")]
    compile_claims(tmp_path, *includes, *casts, *holds(claims))
    assert len(casts) > 80
    with pytest.raises(AssertionError, match="cast-function-type"):
        compile_claims(tmp_path, *includes, "void *wrong = (int (*)(void **, int))hipMalloc;")


def manner(c_type):
    """How an argument of this type is passed."""
    c_type = re.sub(r"\b(const|unsigned|enum|struct)\b", "", c_type).strip() or "int"
    if c_type in ("size_t", "long", "long long", "PY_LONG_LONG"):
        return "long"
    if c_type in ("int", "uint32_t", "hipMemcpyKind"):
        return "int"
    return "pointer" if c_type.endswith(("*", "_t", "Program", "State")) else c_type


def test_signatures_are_those_of_hip_python_which_has_newer_functions(declared):
    package = pytest.importorskip("hip")
    theirs = hooks.c_functions_of(package.hip) | hooks.c_functions_of(package.hiprtc)
    both = [(name, taken) for name, _, taken in declared if name in theirs]
    for name, taken in both:
        parameters = theirs[name][0].partition("(")[2][:-1].split(", ")
        assert [*map(manner, taken or ["void"])] == [*map(manner, parameters)], name
    assert len(both) == len(declared) if package.hip.__name__.startswith("rocm") else len(both) > 100


def test_python_reads_the_rows_as_the_c_writes_them(tmp_path):
    claims = [
        f"{one.name} == {one.value}"
        for kind in (log.Role, log.Blocks, log.Untimed, log.Table)
        for one in kind
    ]
    layouts = {
        "struct call_row": log.CALL,
        "struct time_row": log.TIME,
        "__typeof__(((struct gpu *)0)->pool)": log.POOL,
    }
    for row, fields in layouts.items():
        claims.append(f"sizeof({row}) == {8 * len(fields.split())}")
        claims += [f"offsetof({row}, {field}) == {8 * at}" for at, field in enumerate(fields.split())]
    compile_claims(
        tmp_path, "#include <hip/tracer.h>", *holds([*claims, f"MOST_DEVICES == {log.MOST_DEVICES}"])
    )
    with pytest.raises(AssertionError, match="static assertion failed"):
        compile_claims(tmp_path, "#include <hip/tracer.h>", *holds(["MEMSET == 0"]))


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_threads_launch_while_profiles_start_and_stop(tmp_path, sanitizers):
    checked = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g", "-O1", "-DMOST_CALLS=4096"]
    core = [
        FOLDER / f"core/{name}.c" for name in ("containers", "frames", "interpreter", "libraries", "platform")
    ]
    sources = [Path(__file__).with_name("stress.c"), *core, *FOLDER.glob("hip/*.c")]
    (tmp_path / "bindings.c").write_text("void *pointers[32];")
    for source in (STAND_INS / "hip.c", tmp_path / "bindings.c"):
        sources.append(tmp_path / f"{source.stem}.so")
        compile_c("-shared", "-fPIC", "-o", sources[-1], source)
    compile_c(*FLAGS, *checked, "-I", FOLDER, "-o", tmp_path / "stress", *sources)
    # The stand-in never frees an event, so that a stale handle is always caught.
    (ignored := tmp_path / "ignored").write_text("leak:hipEventCreateWithFlags\n")
    options = {
        "LSAN_OPTIONS": f"suppressions={ignored}",
        "TSAN_OPTIONS": "halt_on_error=1",
        "HIP_DEVICES": "2",
    }
    # Older sanitizers cannot cope with how widely newer kernels randomise addresses.
    printed = run(
        "setarch", platform.machine(), "-R", tmp_path / "stress", env=options | {"PATH": "/usr/bin:/bin"}
    )
    assert printed.splitlines() == [
        "0 events after the threads",
        "4096 logged, 4096 timed, 904 lost",
        "0 events",
    ]

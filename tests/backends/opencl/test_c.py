"""The tracer's C, against OpenCL's real headers and under the sanitizers."""

import platform

import pytest

from gpuprof_nb._native.sources import FLAGS, FOLDER, c_files
from tests.backends.nvidia.building import run
from tests.backends.opencl.runtimes import HERE, compile_c, only

AGAINST_THE_HEADERS = """
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#define CONSTANT(name, value) _Static_assert(CL_##name == (value), #name);
#include "constants.h"
extern cl_icd_dispatch table;
#define CALL(slot, returns, name, ...) \\
    _Static_assert(offsetof(cl_icd_dispatch, cl##name) == slot * sizeof(void *), #name); \\
    _Static_assert(__builtin_types_compatible_p(returns (*)(__VA_ARGS__), __typeof__(table.cl##name)), #name);
#define HOOK CALL
#include "functions.h"
"""


def test_constants_slots_and_signatures_are_opencls(tmp_path):
    (tmp_path / "check.c").write_text(AGAINST_THE_HEADERS)
    compile_c(
        "-Wno-deprecated-declarations",
        "-I",
        FOLDER / "opencl",
        "-c",
        "-o",
        tmp_path / "o",
        tmp_path / "check.c",
    )
    assert (tmp_path / "o").exists()


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_threads_launch_while_profiles_start_and_stop(tmp_path, sanitizers):
    checked = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g", "-O1"]
    sources = [file for file in c_files() if file.parent.name in ("core", "opencl")]
    compile_c(
        *FLAGS,
        *checked,
        "-rdynamic",
        "-DMOST_LOGGED=131072",
        "-o",
        tmp_path / "stress",
        HERE / "stress.c",
        *sources,
        "-lOpenCL",
    )
    # The runtime is not built with the sanitizers, and its leaks and locks are not ours to judge.
    (ignored := tmp_path / "ignored").write_text(
        "leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libOpenCL\n"
    )
    options = {
        "LSAN_OPTIONS": f"suppressions={ignored}",
        "TSAN_OPTIONS": "ignore_noninstrumented_modules=1 halt_on_error=1",
    }
    # Older sanitizers cannot cope with how widely newer kernels randomise addresses.
    printed = run(
        "setarch", platform.machine(), "-R", tmp_path / "stress", env=only("pocl", tmp_path) | options
    )
    assert printed.split() == ["1", "1", "204", "204", "1", "5002", "1"]

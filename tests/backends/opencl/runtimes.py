"""Running a script in a fresh process that has just one OpenCL runtime."""

import os
import shutil
from pathlib import Path

import pytest

from gpuprof_nb._backends.opencl.runtime import cpu_runtime
from tests.backends.nvidia.building import STRICT, run

HERE = Path(__file__).parent
RUNTIMES = ("pocl", "pocl 7", "intel")


def only(runtime, folder):
    """An environment in which every loader finds that runtime and no other."""
    debians = Path("/etc/OpenCL/vendors/pocl.icd")
    library = {
        "pocl": debians.exists() and debians.read_text().strip(),
        "pocl 7": next(HERE.parents[2].glob("build/pocl7/lib/libpocl.so.2"), None),
        "intel": cpu_runtime(),
    }.get(runtime, runtime)
    if not library:
        pytest.skip(f"needs {runtime}, which .ci/run installs")
    (vendors := folder / "vendors").mkdir(exist_ok=True)
    (vendors / "only.icd").write_text(f"{library}\n")
    environment = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    return environment | {"OCL_ICD_VENDORS": str(vendors), "OPENCV_OPENCL_DEVICE": ":CPU:", "DEV": "CL"}


def compile_c(*arguments):
    if not shutil.which("gcc") or not Path("/usr/include/CL/cl_icd.h").exists():
        pytest.skip("needs gcc, opencl-c-headers and ocl-icd-opencl-dev")
    return run("gcc", *STRICT, "-pthread", *arguments)

"""Compiling the stand-ins against HIP's own headers."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.backends.nvidia.building import STRICT, run

STAND_INS = Path(__file__).with_name("stand_ins")
# Where `.ci/run` unpacks Debian's libamdhip64-dev, where that package installs, and ROCm's own.
_PREFIXES = (Path(__file__).parents[3] / "build/hip/usr", "/usr", os.environ.get("ROCM_PATH", "/opt/rocm"))


def hip_headers():
    folders = (Path(prefix, "include") for prefix in _PREFIXES)
    found = next((folder for folder in folders if (folder / "hip/hip_runtime_api.h").exists()), None)
    if found is None or not shutil.which("cc") or find_spec("hip") is None:
        pytest.skip("needs a C compiler, hip-python and HIP's headers (Debian: libamdhip64-dev)")
    return found


def compile_c(*arguments):
    run("cc", "-std=gnu11", "-O2", *STRICT, "-D__HIP_PLATFORM_AMD__", "-isystem", hip_headers(), *arguments)


def build_rocm(folder):
    """A folder for ROCM_PATH."""
    (folder / "lib").mkdir()
    for library, source in (("libamdhip64.so", "hip.c"), ("libhiprtc.so", "hiprtc.c")):
        compile_c(
            "-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", folder / "lib" / library, STAND_INS / source
        )


def environment(rocm, sysfs, **settings):
    """Of a process on a made-up machine. See stand_ins/hip.c for the settings."""
    site = rocm / "site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(
        "import os, pathlib, gpuprof_nb._backends.amd.cards as cards\n"
        "cards.SYSFS = pathlib.Path(os.environ['STAND_IN_SYSFS'])\n"
    )
    paths = (site, Path(__file__).parents[3], *filter(None, [os.environ.get("PYTHONPATH")]))
    own = {
        "ROCM_PATH": rocm,
        "LD_LIBRARY_PATH": rocm / "lib",
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STAND_IN_SYSFS": sysfs,
        **{f"HIP_{name.upper()}": value for name, value in settings.items()},
    }
    return os.environ | {name: str(value) for name, value in own.items()}

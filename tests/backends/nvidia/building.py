"""Compiling against NVIDIA's own headers, which come from the wheels of the `dev` extra."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

STAND_INS = Path(__file__).with_name("stand_ins")
WHEELS = Path(sysconfig.get_path("purelib"), "nvidia")
CUDA_13, CUPTI_12 = WHEELS / "cu13", WHEELS / "cuda_cupti"
STRICT = ("-Wall", "-Wextra", "-Werror")
CXX = (
    "g++",
    "-std=c++17",
    *STRICT,
    "-Wno-deprecated-declarations",
    "-pthread",
    "-isystem",
    CUDA_13 / "include",
)


def require_tools():
    if not (CUDA_13 / "include/cupti.h").exists() or not shutil.which("g++"):
        pytest.skip("needs Linux, g++ and the `dev` extra")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def build_stand_ins(folder):
    def library(name, *sources, links=()):
        files = [STAND_INS / source for source in sources]
        run(*CXX, "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, *files, *links)

    library("libcuda.so.1", "driver.cpp", "replay.cpp")
    library("clock.so", "clock.cpp")
    library("libnvidia-ml.so.1", "nvml.cpp")
    # Where a wheel would put it.
    library("libcupti.so.13", "activity.cpp", "sampling.cpp", links=[folder / "libcuda.so.1"])
    (folder / "site/nvidia/cu13/lib").mkdir(parents=True)
    (folder / "libcupti.so.13").rename(folder / "site/nvidia/cu13/lib/libcupti.so.13")

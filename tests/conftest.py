import atexit
import fcntl
import os
import platform
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gpuprof_nb._backends.opencl.runtime import _variable, cpu_runtime
from gpuprof_nb._session.joined import JoinedRunning

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# Put the CPU runtime beside the machine's own platforms, so that one run covers both.
if cpu_runtime() is not None and _variable() == "OCL_ICD_FILENAMES":
    os.environ.setdefault("OCL_ICD_FILENAMES", str(cpu_runtime()))
elif cpu_runtime() is not None:
    _vendors = tempfile.TemporaryDirectory()
    atexit.register(_vendors.cleanup)
    for _file in Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"):
        shutil.copy(_file, _vendors.name)
    Path(_vendors.name, "cpu-extra.icd").write_text(f"{cpu_runtime()}\n")
    os.environ["OCL_ICD_VENDORS"] = _vendors.name
os.environ["JUPYTER_PLATFORM_DIRS"] = "1"
# From Python 3.12 a fork beside any thread warns, and scripts that the tests run must print no warning.
os.environ["PYTHONWARNINGS"] = "ignore:This process (pid=:DeprecationWarning"
# Other tests' servers, kernels and clusters are this process's children, and may be busy at any time.
JoinedRunning._watches_earlier_children = False

RUNTIMES = {"pocl": "Portable Computing Language"}
if platform.machine() == "x86_64":
    RUNTIMES["intel"] = "Intel(R) OpenCL"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a skip, unless for a GPU or real traces")


def pytest_runtest_setup(item):
    if item.get_closest_marker("browser"):
        from tests.lab import find_chromium  # a GPU machine has no browser's packages

        if find_chromium() is None:
            pytest.skip("needs Chromium on PATH, or named in CHROMIUM")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """While a test that is marked `alone` runs, the other workers wait."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    with (folder / "turn.lock").open("w") as turn, (folder / "cores.lock").open("w") as cores:
        fcntl.flock(turn, fcntl.LOCK_EX)  # so that one who waits for the cores is not overtaken
        fcntl.flock(cores, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(turn, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(cores, fcntl.LOCK_UN)  # a forked child may still have the file open


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    optional = item.get_closest_marker("gpu") or item.get_closest_marker("traces")
    if report.skipped and item.config.getoption("--no-skips") and not optional:
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report


def _platforms():
    import pyopencl as cl

    try:
        return cl.get_platforms()
    except cl.Error:
        return []


@pytest.fixture(scope="session", params=[*RUNTIMES, pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    import pyopencl as cl

    for found in (device for runtime in _platforms() for device in runtime.get_devices()):
        if found.type & cl.device_type.GPU:
            if request.param == "gpu":
                return found
        elif found.platform.name == RUNTIMES.get(request.param):
            return found
    pytest.skip(f"needs an OpenCL device of this kind: {request.param}")


@pytest.fixture(scope="session")
def traces():
    folder = Path(os.environ.get("GPUPROF_TRACES", Path(__file__).parents[2] / "shared/traces"))
    if not folder.is_dir():
        pytest.skip("needs the real traces, in ../shared/traces or the folder named in GPUPROF_TRACES")
    return folder


@pytest.fixture(scope="session")
def any_opencl():
    if not _platforms():
        pytest.skip("needs an OpenCL runtime")

"""Finding NVIDIA's libraries. None is shipped, and nothing here initialises CUDA."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import UUID

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.occupancy import gpu_of

DRIVER, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
ATTRIBUTES = {"COMPUTE_CAPABILITY_MAJOR": 75, "COMPUTE_CAPABILITY_MINOR": 76, "MULTIPROCESSOR_COUNT": 16}
_MAJORS = range(20, 11, -1)  # also those to come, which are tried
_IN_WHEELS = ("nvidia/cu{}/lib", "nvidia/cuda_cupti/lib", "triton/backends/nvidia/lib/cupti")
_IN_TOOLKITS = ("extras/CUPTI/lib64", "lib64", "lib")


def loaded(name: str) -> ctypes.CDLL | None:
    """The library, if this process has it already."""
    with suppress(OSError):
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    return None


@cache
def _has_nvml() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(NVML))
    return False


def absence() -> str | None:
    if sys.platform != "linux":
        return "NVIDIA GPUs are profiled only on Linux and WSL."
    if _has_nvml() or loaded(DRIVER):
        return None
    return f"This machine has no NVIDIA driver: {NVML} is missing. In Docker, run with `--gpus all`."


def device_uuids(driver: ctypes.CDLL) -> list[str] | None:
    """In the order of CUDA's device numbers; None until this process has initialised CUDA."""
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuDeviceGetCount(ctypes.byref(count)):
        return None
    uuids = []
    for ordinal in range(count.value):
        # The second version gives a MIG instance's own.
        if driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid_v2(uuid, device):
            return None
        uuids.append(str(UUID(bytes=uuid.raw)))
    return uuids


def describe_gpu(ordinal: int) -> tuple[str | None, int | None]:
    """Its architecture and how many multiprocessors it has, in a process that has initialised CUDA."""
    driver, device = ctypes.CDLL(DRIVER), ctypes.c_int()
    values = [ctypes.c_int() for _ in ATTRIBUTES]
    failed = driver.cuDeviceGet(ctypes.byref(device), ordinal) or any(
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
        for value, attribute in zip(values, ATTRIBUTES.values(), strict=True)
    )
    return (None, None) if failed else gpu_of(*(value.value for value in values))


def _cupti_files(major: int) -> Iterator[str]:
    name = f"libcupti.so.{major}"
    # Wheels first: a framework that is imported later will share whichever one is loaded now.
    files = [Path(entry, folder.format(major), name) for entry in sys.path for folder in _IN_WHEELS]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), sys.prefix, "/usr/local/cuda"]
    files += [Path(root, folder, name) for root in toolkits if root for folder in _IN_TOOLKITS]
    yield from (str(file.absolute()) for file in files if os.path.isfile(file))  # noqa: PTH113 (never raises)
    yield name


def cupti_candidates() -> list[str]:
    """Names to give the loader, the best first."""
    for major in _MAJORS:
        if library := loaded(f"libcupti.so.{major}"):
            return [_file_of(library.cuptiGetVersion)]
    return [file for major in _majors() for file in _cupti_files(major)]


def _majors() -> list[int]:
    """Those that the driver can run, with that of a loaded CUDA runtime first."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError as error:
        raise UnavailableError(
            f"the driver's {DRIVER} is missing. In Docker, run with `--gpus all`."
        ) from error
    usable = [major for major in _MAJORS if major <= version.value // 1000]
    if not usable:
        raise UnavailableError("the driver is older than CUDA 12. Update it.")
    return sorted(usable, key=lambda major: not loaded(f"libcudart.so.{major}"))


def _file_of(function: object) -> str:
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the file's name
    ctypes.CDLL("libdl.so.2").dladdr(function, info)
    return os.fsdecode(info[0] or b"")


def load_cupti(candidates: list[str]) -> ctypes.CDLL:
    for name in candidates:
        with suppress(OSError):
            return ctypes.CDLL(name)
    package = "nvidia-cuda-cupti" + "-cu12" * (_majors()[0] == 12)
    raise UnavailableError(f"libcupti was not found. Run `pip install {package}`.")

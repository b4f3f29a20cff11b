"""Asks the driver for its GPUs. It runs as a short-lived process: initialising CUDA in the user's would fix
its CUDA_VISIBLE_DEVICES and break its forks."""

import ctypes
import json
import sys
from collections.abc import Iterator
from contextlib import suppress

import pynvml

from gpuprof_nb._backends.nvidia.libraries import DRIVER, device_uuids

Row = tuple[str, str, str]  # label, name, NVML's UUID


def _describe(label: str, handle: object) -> Row:
    return label, pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)


def _with_instances(index: int) -> Iterator[Row]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    count = 0
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            count = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)
    if not count:
        yield _describe(f"nvidia:{index}", handle)
    for instance in range(count):
        with suppress(pynvml.NVMLError):  # an empty slot
            own = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, instance)
            yield _describe(f"nvidia:{index}.{instance}", own)


def _gpus() -> list[Row]:
    pynvml.nvmlInit()
    rows: list[Row] = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # another container's, or one that has failed
            rows += _with_instances(index)
    return rows


def _visible() -> list[str]:
    driver = ctypes.CDLL(DRIVER)
    driver.cuInit(0)  # which fails where none is visible
    return device_uuids(driver) or []


def main(question: str) -> None:
    try:
        print(json.dumps(_gpus() if question == "gpus" else _visible()))
    except (pynvml.NVMLError, OSError) as error:
        sys.exit(str(error))

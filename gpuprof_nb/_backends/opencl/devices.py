"""Listing and naming OpenCL devices."""

import ctypes
from contextlib import suppress

import pyopencl as cl
from pyopencl import _cl

from gpuprof_nb._backends.opencl.labels import label_of
from gpuprof_nb._backends.opencl.runtime import cure
from gpuprof_nb._backends.protocols import Device

_DEVICE_UUID_KHR, _UUID_BYTES = 0x106A, 16


def all_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    # OpenCL reports "no platform" and "no device" as errors.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return devices


def label(device: cl.Device) -> str:
    return label_of(device.int_ptr)


def full_name(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def uuid_of(device: cl.Device) -> str | None:
    """In hexadecimal. pyopencl has no query for it, so this asks the loader that pyopencl is linked to."""
    if "cl_khr_device_uuid" not in device.extensions.split():
        return None
    uuid = ctypes.create_string_buffer(_UUID_BYTES)
    with suppress(OSError, AttributeError):
        ask = ctypes.CDLL(_cl.__file__).clGetDeviceInfo
        ask(ctypes.c_void_p(device.int_ptr), _DEVICE_UUID_KHR, ctypes.c_size_t(_UUID_BYTES), uuid, None)
    return uuid.raw.hex() if any(uuid.raw) else None


def list_devices() -> list[Device]:
    found = [Device(label(device), full_name(device)) for device in all_devices()]
    return found or [Device(None, None, f"No OpenCL device was found. {cure()}")]

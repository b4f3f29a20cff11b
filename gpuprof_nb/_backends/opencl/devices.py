"""Listing and naming OpenCL devices."""

from contextlib import suppress

import pyopencl as cl

from gpuprof_nb._backends.opencl.runtime import cure
from gpuprof_nb._backends.protocols import Device

_labels: dict[int, str] = {}


def all_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    # OpenCL reports "no platform" and "no device" as errors.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return devices


def label(device: cl.Device) -> str:
    """`opencl:N`, in the loader's order. Sub-devices are numbered after those, as they appear."""
    if device.int_ptr not in _labels:
        for known in (*all_devices(), device):
            _labels.setdefault(known.int_ptr, f"opencl:{len(_labels)}")
    return _labels[device.int_ptr]


def full_name(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def list_devices() -> list[Device]:
    found = [Device(label(device), full_name(device)) for device in all_devices()]
    return found or [Device(None, None, f"No OpenCL device was found. {cure()}")]

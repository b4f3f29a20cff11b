"""Telling OpenCL devices apart, in a way that holds from one process to the next."""

import os
from contextlib import suppress

import pyopencl as cl

from gpuprof_nb._backends.opencl.devices import all_devices, full_name, label, uuid_of
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.ceilings import Hardware


def _physical_addresses(device: cl.Device) -> list[str]:
    """What other interfaces know the same GPU by."""
    found = [f"uuid:{uuid}"] if (uuid := uuid_of(device)) else []
    if "cl_amd_device_attribute_query" in device.extensions.split():
        with suppress(cl.Error, AttributeError):
            place = device.topology_amd
            found.append(f"pci:{place.bus & 255:02x}:{place.device & 31:02x}.{place.function & 7}")
    return found


def addresses_of(device: cl.Device) -> list[str]:
    """The first fits this device under this runtime only. Unlike a label, it needs no order of runtimes."""
    physical = _physical_addresses(device)
    twins = [one for one in all_devices() if full_name(one) == full_name(device)]
    which = " ".join(physical) or twins.index(device)
    return [f"{full_name(device)}, {device.max_compute_units} compute units, {which}", *physical]


def hardware_of(device_label: str) -> Hardware:
    device = next((one for one in all_devices() if label(one) == device_label), None)
    if device is None:
        raise UnavailableError("it is a part of a device, and only whole devices are measured.")
    driver = f"{device.platform.version}, {device.driver_version}"
    if device.type & cl.device_type.CPU and hasattr(os, "sched_getaffinity"):
        driver += f", on {len(os.sched_getaffinity(0))} cores"
    return Hardware(addresses_of(device)[0], driver)

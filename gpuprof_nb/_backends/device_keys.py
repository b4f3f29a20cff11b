"""A key for one device, with one driver, in one machine."""

import hashlib
import platform
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.ceilings import Hardware

_IDENTIFIED = {file.parent.name for file in Path(__file__).parent.glob("*/identity.py")}


class Local(NamedTuple):
    """A device of this machine."""

    key: str
    address: str


def digest(*parts: str) -> str:
    """A digest, so that a shared profile does not give away a host's name or a GPU's serial number."""
    machine = [platform.node()]  # the machines of a cluster share one cache folder
    with suppress(OSError):
        machine.append(Path("/etc/machine-id").read_text(errors="replace"))
    return hashlib.sha256(repr((machine, parts)).encode()).hexdigest()[:32]


def hardware_of(label: str) -> Hardware:
    """A back end that can tell has a module `identity`, with a function of this name."""
    if (backend := label.partition(":")[0]) not in _IDENTIFIED:
        raise UnavailableError("it is not known which physical device this is.")
    found: Hardware = import_module(f"gpuprof_nb._backends.{backend}.identity").hardware_of(label)
    return found


def local_device(label: str) -> Local:
    """The device that has this label in this process."""
    hardware = hardware_of(label)
    return Local(digest(*hardware), hardware.address)


def local_device_with(key: str, backend: str) -> Local | None:
    """Labels can differ from one process to the next, so this tries all of the back end's devices."""
    if backend not in _IDENTIFIED:
        return None
    for device in import_module(f"gpuprof_nb._backends.{backend}").BACKEND.devices():
        with suppress(UnavailableError):
            if device.device is not None and (found := local_device(device.device)).key == key:
                return found
    return None

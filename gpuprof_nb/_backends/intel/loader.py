"""Calls into Level Zero. Only the probe and the sampler make them, never the user's process."""

import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_uint32, c_void_p
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.protocols import UnavailableError

T = TypeVar("T", bound=ctypes.Structure | ctypes.c_double)
_INTEL = 0x8086


class Mode(NamedTuple):
    """How to initialise. A process gets one try, so the probe finds a mode that works."""

    loader: str
    metrics: bool = True
    legacy_sysman: bool = False  # Sysman takes the core's handles, where there is no zesInit
    everything: bool = True  # whatever the user's environment hides, so that labels never change


class CallError(UnavailableError):
    def __init__(self, function: str, status: int) -> None:
        name = next((f"ZE_RESULT_{known.name}" for known in Result if known == status), f"{status:#x}")
        super().__init__(f"{function} gave {name}.")
        self.status = status


class CoreDevice(NamedTuple):
    driver: c_void_p
    handle: c_void_p
    properties: abi.ze_device_properties_t

    @property
    def uuid(self) -> str:
        return bytes(self.properties.uuid).hex()


def text(field: bytes) -> str:
    return field.decode(errors="replace").strip()


class LevelZero:
    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        os.environ["ZET_ENABLE_METRICS"] = str(int(mode.metrics))
        os.environ["ZES_ENABLE_SYSMAN"] = str(int(mode.legacy_sysman))
        if mode.everything:
            os.environ.pop("ZE_AFFINITY_MASK", None)
            os.environ["ZE_FLAT_DEVICE_HIERARCHY"] = "COMPOSITE"
            os.environ["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] = "1"
        try:
            self._library = ctypes.CDLL(mode.loader)
        except OSError as error:
            raise UnavailableError(f"the Level Zero loader did not load ({error}).") from None

    def call(self, function: str, *arguments: Any) -> int:
        """The status: success, or the warning of dropped data."""
        if not hasattr(self._library, function):
            raise CallError(function, Result.ERROR_UNSUPPORTED_FEATURE)
        status: int = getattr(self._library, function)(*arguments)
        if status not in (Result.SUCCESS, Result.WARNING_DROPPED_DATA):
            raise CallError(function, status)
        return status

    def fill(self, function: str, handle: c_void_p, structure: T) -> T:
        self.call(function, handle, byref(structure))
        return structure

    def handles(self, function: str, *owner: c_void_p) -> list[c_void_p]:
        count = c_uint32()
        self.call(function, *owner, byref(count), None)
        found = (c_void_p * count.value)()
        if count.value:
            self.call(function, *owner, byref(count), found)
        return [c_void_p(handle) for handle in found[: count.value]]

    @cached_property
    def gpus(self) -> list[tuple[CoreDevice, list[CoreDevice]]]:
        """Each with its sub-devices."""
        self.call("zeInit", abi.ZE_INIT_FLAG_GPU_ONLY)
        return [
            (device, list(self._described(driver, self.handles("zeDeviceGetSubDevices", device.handle))))
            for driver in self.handles("zeDriverGet")
            for device in self._described(driver, self.handles("zeDeviceGet", driver))
        ]

    def _described(self, driver: c_void_p, handles: list[c_void_p]) -> Iterator[CoreDevice]:
        for handle in handles:
            properties = self.fill("zeDeviceGetProperties", handle, abi.ze_device_properties_t())
            if (properties.type, properties.vendorId) == (abi.ZE_DEVICE_TYPE_GPU, _INTEL):
                yield CoreDevice(driver, handle, properties)

    def device(self, uuid: str) -> CoreDevice:
        for gpu, parts in self.gpus:
            for device in (*parts, gpu):
                if device.uuid == uuid:
                    return device
        raise UnavailableError("Level Zero no longer lists it. Restart Python.")

    @cached_property
    def managed(self) -> dict[str, c_void_p]:
        """Sysman's handle of each whole GPU, by UUID."""
        if self.mode.legacy_sysman:
            return {gpu.uuid: gpu.handle for gpu, _ in self.gpus}
        self.call("zesInit", 0)
        found = {}
        for driver in self.handles("zesDriverGet"):
            for handle in self.handles("zesDeviceGet", driver):
                properties = abi.zes_device_properties_t(core=abi.ze_device_properties_t())
                found[bytes(self.fill("zesDeviceGetProperties", handle, properties).core.uuid).hex()] = handle
        return found

"""The HIP runtime that hip-python uses."""

import ctypes
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.protocols import UnavailableError

# Where hip-python has its modules: from 7.14 on, and before.
PACKAGES = ("rocm.bindings", "hip")
_TEXT_BYTES = 256


def _library_path(module: ModuleType) -> str:
    if module.__name__.startswith(PACKAGES[0]):
        return str(import_module("rocm.bindings.util.paths").get_library_path("amdhip64").decode())
    return str(sys.modules["hip.chip"].DLL.decode())


class Runtime:
    """Loading it does not initialise HIP."""

    def __init__(self, module: ModuleType) -> None:
        try:
            # Beside a busy thread, each call that lets go of the GIL waits 5 ms to have it back.
            self._library = ctypes.PyDLL(_library_path(module))
        except OSError as error:
            raise UnavailableError(
                f"HIP's runtime could not be loaded ({error}). Install ROCm, or set ROCM_PATH to its folder."
            ) from error

    def address_of(self, function: str) -> int | None:
        return ctypes.cast(self._library[function], ctypes.c_void_p).value

    def device_name(self, ordinal: int) -> str:
        return self._text("hipDeviceGetName", ordinal)

    def pci_addresses(self) -> list[str]:
        self._call("hipGetDeviceCount", ctypes.byref(count := ctypes.c_int()))
        return [self._text("hipDeviceGetPCIBusId", ordinal) for ordinal in range(count.value)]

    def _call(self, function: str, *arguments: Any) -> None:
        if status := self._library[function](*arguments):
            raise UnavailableError(f"{function} gave HIP error {status}.")

    def _text(self, function: str, ordinal: int) -> str:
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        self._call(function, text, _TEXT_BYTES - 1, ordinal)
        return text.value.decode(errors="replace")

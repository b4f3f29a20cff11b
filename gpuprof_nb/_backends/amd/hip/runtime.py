"""The profiler's own calls into the HIP runtime that hip-python uses.

They go through ctypes, which costs a third of what hip-python's own functions do. HIP keeps each thread's
last error for `hipGetLastError`, so on the user's threads no call is made that is expected to fail.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from importlib import import_module
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._backends.protocols import UnavailableError

NOT_READY = 600
NULL_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
_NON_BLOCKING = 1
_TEXT_BYTES = 256

Handle = Any
handle_of: Callable[[int | None], Handle] = c_void_p.from_param  # ctypes passes these fastest

# Where hip-python has its modules: from 7.14 on, and before.
PACKAGES = ("rocm.bindings", "hip")


def _library_path(module: ModuleType) -> str:
    if module.__name__.startswith(PACKAGES[0]):
        return str(import_module("rocm.bindings.util.paths").get_library_path("amdhip64").decode())
    return str(sys.modules["hip.chip"].DLL.decode())


class Runtime:
    """Loading it does not initialise HIP."""

    def __init__(self, module: ModuleType) -> None:
        try:
            path = _library_path(module)
            # Beside a busy thread, each call that lets go of the GIL waits 5 ms to have it back.
            self._quick = quick = ctypes.PyDLL(path)
            may_block = ctypes.CDLL(path)
        except OSError as error:
            raise UnavailableError(
                f"HIP's runtime could not be loaded ({error}). Install ROCm, or set ROCM_PATH to its folder."
            ) from error
        self.record = may_block.hipEventRecord
        self.is_capturing = quick.hipStreamIsCapturing
        # This is how events are polled too. hipEventQuery would invalidate a capture on any thread, and
        # reads the event's stream even if that has been destroyed.
        self.elapsed = quick.hipEventElapsedTime
        self._create_event = quick.hipEventCreate
        self.destroy_event = quick.hipEventDestroy
        quick.hipKernelNameRef.restype = quick.hipKernelNameRefByPtr.restype = c_char_p

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._quick, function)(*arguments):
            raise UnavailableError(f"{function} gave HIP error {status}.")

    def _make(self, kind: Any, function: str, *arguments: Any) -> Any:
        made = kind()
        self._call(function, byref(made), *arguments)
        return made

    def _text(self, function: str, ordinal: int) -> str:
        text = ctypes.create_string_buffer(_TEXT_BYTES)
        self._call(function, text, _TEXT_BYTES - 1, ordinal)
        return text.value.decode(errors="replace")

    def device_count(self) -> int:
        return int(self._make(c_int, "hipGetDeviceCount").value)

    def current_device(self) -> int:
        return int(self._make(c_int, "hipGetDevice").value)

    def device_name(self, ordinal: int) -> str:
        return self._text("hipDeviceGetName", ordinal)

    def pci_addresses(self) -> list[str]:
        return [self._text("hipDeviceGetPCIBusId", ordinal) for ordinal in range(self.device_count())]

    def device_of(self, stream: int) -> int:
        """Negative where there is no such stream."""
        return int(self._quick.hipGetStreamDeviceId(c_void_p(stream)))

    def follows_null_stream(self, stream: int) -> bool:
        flags = c_uint()
        self._call("hipStreamGetFlags", c_void_p(stream), byref(flags))
        return not flags.value & _NON_BLOCKING

    def create_events(self) -> tuple[Handle, Handle]:
        """Two of them, which belong to the current device."""
        first, second = c_void_p(), c_void_p()
        if status := self._create_event(byref(first)) or self._create_event(byref(second)):
            if first:
                self.destroy_event(first)
            raise UnavailableError(f"hipEventCreate gave HIP error {status}.")
        return handle_of(first.value), handle_of(second.value)

    def set_device(self, ordinal: int) -> None:
        self._call("hipSetDevice", ordinal)

    def kernel_name(self, function: int, is_host_function: bool) -> str:
        """Only after a launch that succeeded: HIP does not check the handle."""
        handle, quick = c_void_p(function), self._quick
        name = (
            quick.hipKernelNameRefByPtr(handle, None) if is_host_function else quick.hipKernelNameRef(handle)
        )
        return demangled(name) if name else f"kernel at {function:#x}"

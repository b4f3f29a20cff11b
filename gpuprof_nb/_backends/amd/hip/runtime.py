"""The profiler's own calls into the HIP runtime that hip-python uses.

They go through ctypes, which costs a third of what hip-python's own functions do. HIP keeps each thread's
last error for `hipGetLastError`, so on the user's threads no call is made that is expected to fail.
"""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.demangling import demangled
from gpuprof_nb._backends.protocols import UnavailableError

NOT_READY = 600
NULL_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
_NON_BLOCKING = 1
_TEXT_BYTES = 256
# Without this flag, each record of an event writes the GPU's caches back and empties them.
_NO_SYSTEM_FENCE, _NO_SYSTEM_FENCE_FROM = 0x2000_0000, (5, 6)
_LAUNCH_BLOCKING_FROM = (6, 1)
_WAIT_AFTER = 2  # a bit of AMD_SERIALIZE_KERNEL and AMD_SERIALIZE_COPY

Handle = Any
handle_of: Callable[[int | None], Handle] = c_void_p.from_param  # ctypes passes these fastest

# Where hip-python has its modules: from 7.14 on, and before.
PACKAGES = ("rocm.bindings", "hip")


def _library_path(module: ModuleType) -> str:
    if module.__name__.startswith(PACKAGES[0]):
        return str(import_module("rocm.bindings.util.paths").get_library_path("amdhip64").decode())
    return str(sys.modules["hip.chip"].DLL.decode())


def _setting(name: str) -> int:
    """As C's atoi reads it."""
    number = re.match(r"\s*[-+]?[0-9]+", os.environ.get(name, ""))
    return int(number[0]) if number else 0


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
        # A record waits when the stream's queue is full, and what the stream waits for may need the GIL.
        self.record = may_block.hipEventRecord
        self.is_capturing = quick.hipStreamIsCapturing
        # This is how events are polled too. hipEventQuery would invalidate a capture on any thread, and
        # reads the event's stream even if that has been destroyed.
        self.elapsed = quick.hipEventElapsedTime
        self._create_event = quick.hipEventCreateWithFlags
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

    @cached_property
    def version(self) -> tuple[int, int]:
        major, minor = divmod(self._make(c_int, "hipRuntimeGetVersion").value // 100_000, 100)
        return major, minor

    def serialised_kinds(self) -> frozenset[str]:
        """The kinds of command whose calls the environment asks HIP to block."""
        kinds = {"copy", "fill"} if _setting("AMD_SERIALIZE_COPY") & _WAIT_AFTER else set()
        if _setting("AMD_SERIALIZE_KERNEL") & _WAIT_AFTER or (
            _setting("HIP_LAUNCH_BLOCKING") & 1 and self.version >= _LAUNCH_BLOCKING_FROM
        ):
            kinds.add("kernel")
        return frozenset(kinds)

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
        flags = _NO_SYSTEM_FENCE if self.version >= _NO_SYSTEM_FENCE_FROM else 0
        if status := self._create_event(byref(first), flags) or self._create_event(byref(second), flags):
            if first:
                self.destroy_event(first)
            raise UnavailableError(f"hipEventCreateWithFlags gave HIP error {status}.")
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

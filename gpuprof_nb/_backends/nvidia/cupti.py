"""Calling libcupti, and explaining its refusals."""

import ctypes
from typing import Any

from gpuprof_nb._backends.nvidia.libraries import load_cupti
from gpuprof_nb._backends.protocols import UnavailableError

# cupti_abi.h has been checked against the headers of each release from 12.0 to 13.5.
CUDA_12_0, CUDA_12_4, CUDA_12_6, CUDA_12_8 = 18, 22, 24, 26
CUDA_13_1, CUDA_13_1_1, CUDA_13_6 = 130_100, 130_101, 130_600
OUT_OF_MEMORY, HAS_SUBSCRIBER = 8, 39
DRIVER_DOMAIN = 1

_PERMISSION = (
    "the driver allows it only to administrators. Run as root (in Docker, with `--cap-add SYS_ADMIN`), or "
    "put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d and reboot."
)
_EXPLAINED = {
    15: "CUPTI could not initialise, as when it is newer than the driver.",
    26: "another tool holds the counters. Pause DCGM (`dcgmi profile --pause`) or the other profiler.",
    27: "this device does not support it.",
    28: "this system does not support it.",
    29: "this device does not support it.",
    30: "that needs peer access between all GPUs. Show only one in CUDA_VISIBLE_DEVICES.",
    31: "that does not work under MPS.",
    35: _PERMISSION,
    HAS_SUBSCRIBER: (
        "another profiler has CUPTI, which serves one at a time: Nsight, a debugger, or an older "
        "torch.profiler, which keeps it after it ends. Restart the kernel without that."
    ),
    40: "this virtual GPU does not allow it. Its administrator can enable profiling.",
    41: "confidential computing forbids it.",
    43: "it does not work on a MIG instance.",
}


class CuptiError(UnavailableError):
    def __init__(self, function: str, status: int, name: str) -> None:
        self.function, self.status = function, status
        super().__init__(f"{_EXPLAINED.get(status, 'CUPTI failed.')[:-1]} ({function} gave {name}).")


class Cupti:
    def __init__(self, candidates: list[str]) -> None:
        self.library = load_cupti(candidates)
        version = ctypes.c_uint32()
        self.call("cuptiGetVersion", ctypes.byref(version))
        self.version = version.value
        self.is_unknown = self.version >= CUDA_13_6
        if self.version < CUDA_12_0:
            raise UnavailableError(
                f"CUPTI's version is {self.version}, which is older than CUDA 12. Update it."
            )

    def attempt(self, function: str, *arguments: Any) -> int:
        return int(getattr(self.library, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> None:
        if status := self.attempt(function, *arguments):
            raise CuptiError(function, status, self.status_name(status))

    def function_name(self, callback: int) -> str | None:
        """Of the driver's function behind a callback's id."""
        name = ctypes.c_char_p()
        failed = self.attempt("cuptiGetCallbackName", DRIVER_DOMAIN, callback, ctypes.byref(name))
        return None if failed or not name.value else name.value.decode()

    def status_name(self, status: int) -> str:
        name = ctypes.c_char_p()
        failed = self.attempt("cuptiGetResultString", status, ctypes.byref(name))
        return f"error {status}" if failed or not name.value else name.value.decode()

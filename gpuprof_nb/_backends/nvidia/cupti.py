"""Calling libcupti, and explaining its refusals."""

import ctypes
from typing import Any

from gpuprof_nb._backends.nvidia.libraries import load_cupti
from gpuprof_nb._backends.protocols import UnavailableError

# Those of CUDA 12.0 to 12.9 and 13.0 to 13.5, whose headers cupti_abi.h has been checked against.
_KNOWN_VERSIONS = (range(18, 29), range(130_000, 130_600))
CUDA_12_6, CUDA_12_8 = 24, 26

_PERMISSION = (
    "the driver allows it only to administrators. Run as root (in Docker, with `--cap-add SYS_ADMIN`), or "
    "put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d and reboot."
)
_EXPLAINED = {
    15: "CUPTI could not initialise, as when it is newer than the driver.",
    26: "another tool holds the counters. Pause DCGM (`dcgmi profile --pause`) or the other profiler.",
    27: "this device does not support it.",
    35: _PERMISSION,
    39: (
        "another profiler has CUPTI, which serves one at a time: Nsight, a debugger, or torch.profiler, "
        "which keeps it after it ends. Restart the kernel without that."
    ),
    40: "this virtual GPU does not allow it. Its administrator can enable profiling.",
    41: "confidential computing forbids it.",
    43: "it does not work on a MIG instance.",
}


class CuptiError(UnavailableError):
    def __init__(self, function: str, status: int, name: str) -> None:
        self.function = function
        super().__init__(f"{_EXPLAINED.get(status, 'CUPTI failed.')[:-1]} ({function} gave {name}).")


class Cupti:
    def __init__(self, candidates: list[str]) -> None:
        self.library = load_cupti(candidates)
        version = ctypes.c_uint32()
        self.call("cuptiGetVersion", ctypes.byref(version))
        self.version = version.value
        if not any(self.version in known for known in _KNOWN_VERSIONS):
            raise UnavailableError(
                f"CUPTI's version is {self.version}, whose records are unknown; those of CUDA 12.0 to 13.5 "
                "can be read. Update gpuprof_nb."
            )

    def attempt(self, function: str, *arguments: Any) -> int:
        return int(getattr(self.library, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> None:
        if status := self.attempt(function, *arguments):
            raise CuptiError(function, status, self.status_name(status))

    def status_name(self, status: int) -> str:
        name = ctypes.c_char_p()
        failed = self.attempt("cuptiGetResultString", status, ctypes.byref(name))
        return f"error {status}" if failed or not name.value else name.value.decode()

"""Known work for an NVIDIA GPU, through the driver alone."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

from gpuprof_nb._backends.known_work import SETTLE_S, KnownWork, Truth
from gpuprof_nb._backends.nvidia.cupti import Cupti
from gpuprof_nb._backends.nvidia.inventory import all_gpus
from gpuprof_nb._backends.nvidia.libraries import DRIVER, cupti_candidates
from gpuprof_nb._backends.nvidia.metrics import DRAM_READ, DRAM_WRITTEN
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.metrics import MEMORY

_LAUNCHES, _KERNEL_NS = 20, 10_000_000
_HOST_BYTES = 2**23
_SLOWEST_READING_S = 1.0
_STREAMS, _STREAM_BYTES = 10, 2**29  # far more than any cache holds
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds)
{
    .reg .u64 %now, %until;
    .reg .pred %early;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra again;
    ret;
}
"""


class Cuda:
    """A context on one device, with a kernel that runs for as long as it is told."""

    def __init__(self, ordinal: int = 0) -> None:
        self._driver = ctypes.CDLL(DRIVER)
        self.call("cuInit", 0)
        self._device = self.make("cuDeviceGet", ordinal, kind=ctypes.c_int)
        self.context = self.make("cuDevicePrimaryCtxRetain", self._device)
        self.call("cuCtxSetCurrent", self.context)
        self.kernel = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", SPIN), b"spin")

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise UnavailableError(f"{function} gave CUDA error {status}.")

    def make(self, function: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """For a function whose first argument is its result."""
        made = kind()
        self.call(function, byref(made), *arguments)
        return made

    def spin(self, nanoseconds: int, stream: c_void_p | None = None) -> None:
        value = c_uint64(nanoseconds)
        arguments = (c_void_p * 1)(ctypes.addressof(value))
        self.call("cuLaunchKernel", self.kernel, 1, 1, 1, 32, 1, 1, 0, stream, arguments, None)

    def close(self) -> None:
        self.call("cuDevicePrimaryCtxRelease_v2", self._device)


def _time_kernels(cuda: Cuda) -> int:
    began, ended = (cuda.make("cuEventCreate", 0) for _ in range(2))
    cuda.spin(0)  # the first launch loads the kernel, which the events must not time
    cuda.call("cuEventRecord", began, None)
    for _ in range(_LAUNCHES):
        cuda.spin(_KERNEL_NS)
    cuda.call("cuEventRecord", ended, None)
    cuda.call("cuEventSynchronize", ended)
    milliseconds = cuda.make("cuEventElapsedTime", began, ended, kind=ctypes.c_float).value
    return round(1e6 * float(milliseconds))


def _versions(cuda: Cuda) -> dict[str, str]:
    major, rest = divmod(cuda.make("cuDriverGetVersion", kind=ctypes.c_int).value, 1000)
    found = {"driver": f"for CUDA {major}.{rest // 10}"}
    with suppress(UnavailableError):  # which the profile has a note on
        found["CUPTI"] = f"{Cupti(candidates := cupti_candidates()).version}, {candidates[0]}"
    return found


@contextmanager
def known_work(device: str) -> Iterator[KnownWork]:
    cuda = Cuda(next(gpu for gpu in all_gpus() if gpu.label == device).ordinal())
    on_host = ctypes.create_string_buffer(_HOST_BYTES)

    def run() -> Truth:
        time.sleep(SETTLE_S)
        source, target = (cuda.make("cuMemAlloc_v2", c_size_t(_STREAM_BYTES)) for _ in range(2))
        cuda.call("cuMemcpyHtoD_v2", source, on_host, c_size_t(_HOST_BYTES))
        kernel_ns = _time_kernels(cuda)
        for _ in range(_STREAMS):
            cuda.call("cuMemcpyDtoD_v2", target, source, c_size_t(_STREAM_BYTES))
        cuda.call("cuMemcpyDtoH_v2", on_host, target, c_size_t(_HOST_BYTES))
        time.sleep(_SLOWEST_READING_S)
        streamed = _STREAMS * _STREAM_BYTES
        return Truth(
            1 + _LAUNCHES,
            kernel_ns,
            2 * _HOST_BYTES + streamed,
            rises={MEMORY.name: 2 * _STREAM_BYTES},
            integrals=dict.fromkeys((DRAM_READ.name, DRAM_WRITTEN.name), streamed),
            versions=_versions(cuda),
        )

    with closing(cuda):  # which frees all that the context has
        yield run

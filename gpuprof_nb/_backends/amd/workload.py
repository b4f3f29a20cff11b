"""Known work for an AMD GPU, through hip-python."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any

from gpuprof_nb._backends.amd.hip.runtime import Runtime
from gpuprof_nb._backends.amd.inventory import identify
from gpuprof_nb._backends.known_work import SETTLE_S, KnownWork, Truth
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.metrics import MEMORY

_LAUNCHES, _ROUNDS = 20, 2_000_000
_HOST_BYTES, _DEVICE_BYTES = 2**23, 2**28
_SLOWEST_READING_S = 1.0
CHURN = b"""
extern "C" __global__ void churn(unsigned long long rounds, unsigned *out) {
    unsigned x = out[threadIdx.x];
    for (unsigned long long round = 0; round < rounds; round++) x = x * x + 12345;
    out[threadIdx.x] = x;
}
"""


def checked(result: tuple[Any, ...]) -> Any:
    """What one of hip-python's functions gave, beside its status."""
    if result[0]:
        raise UnavailableError(f"HIP gave {result[0].name}.")
    return result[-1]


class Hip:
    """The current device, with a kernel whose length can be chosen."""

    def __init__(self) -> None:
        package = import_module("hip")
        hip, hiprtc = package.hip, package.hiprtc
        self.hip = hip
        program = checked(hiprtc.hiprtcCreateProgram(CHURN, b"churn", 0, [], []))
        checked(hiprtc.hiprtcCompileProgram(program, 0, []))  # for the current device
        self.code = bytearray(checked(hiprtc.hiprtcGetCodeSize(program)))
        checked(hiprtc.hiprtcGetCode(program, self.code))
        checked(hiprtc.hiprtcDestroyProgram(program.createRef()))
        self.module = checked(hip.hipModuleLoadData(self.code))
        self.kernel = checked(hip.hipModuleGetFunction(self.module, b"churn"))
        self.out = checked(hip.hipMalloc(4096))

    def churn(self, rounds: int, stream: Any = None) -> None:
        extra = (ctypes.c_uint64(rounds), self.out)
        checked(self.hip.hipModuleLaunchKernel(self.kernel, 1, 1, 1, 64, 1, 1, 0, stream, None, extra))

    def close(self) -> None:
        self.hip.hipFree(self.out)
        self.hip.hipModuleUnload(self.module)


def _choose(hip: Any, device: str) -> None:
    addresses = Runtime(hip).pci_addresses()
    for ordinal in range(len(addresses)):
        if identify(ordinal, addresses, "")[0] == device:
            checked(hip.hipSetDevice(ordinal))
            return
    raise UnavailableError("HIP does not list this card; see HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES.")


def _time_kernels(gpu: Hip) -> int:
    hip = gpu.hip
    began, ended = (checked(hip.hipEventCreate()) for _ in range(2))
    checked(hip.hipEventRecord(began, None))
    for _ in range(_LAUNCHES):
        gpu.churn(_ROUNDS)
    checked(hip.hipEventRecord(ended, None))
    checked(hip.hipEventSynchronize(ended))
    return round(1e6 * float(checked(hip.hipEventElapsedTime(began, ended))))


def _idle(why: str) -> KnownWork:
    """Telemetry needs no ROCm, so it is still read."""

    def run() -> Truth:
        time.sleep(_SLOWEST_READING_S)
        return Truth(untraced=why)

    return run


@contextmanager
def known_work(device: str) -> Iterator[KnownWork]:
    with ExitStack() as held:
        try:
            hip = import_module("hip").hip
            _choose(hip, device)
            gpu = Hip()
        except (ImportError, UnavailableError) as error:
            missing = "hip-python is not installed; it is in the `amd` extra."
            yield _idle(missing if isinstance(error, ImportError) else str(error))
            return
        held.callback(gpu.close)
        gpu.churn(0)  # the first launch loads the kernel
        on_host, kinds = bytearray(_HOST_BYTES), hip.hipMemcpyKind

        def run() -> Truth:
            time.sleep(SETTLE_S)
            buffer = checked(hip.hipMalloc(_DEVICE_BYTES))
            held.callback(hip.hipFree, buffer)
            checked(hip.hipMemset(buffer, 0, _DEVICE_BYTES))
            checked(hip.hipMemcpy(buffer, on_host, _HOST_BYTES, kinds.hipMemcpyHostToDevice))
            kernel_ns = _time_kernels(gpu)
            checked(hip.hipMemcpy(on_host, buffer, _HOST_BYTES, kinds.hipMemcpyDeviceToHost))
            time.sleep(_SLOWEST_READING_S)
            versions = {"hip-python": version("hip-python"), "HIP": str(checked(hip.hipRuntimeGetVersion()))}
            return Truth(
                _LAUNCHES, kernel_ns, 2 * _HOST_BYTES, {MEMORY.name: _DEVICE_BYTES}, versions=versions
            )

        yield run

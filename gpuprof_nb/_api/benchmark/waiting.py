"""Waiting until every device has done what this process gave it. No library is loaded for that."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from functools import partial
from typing import Any, Self

from gpuprof_nb._backends.nvidia.libraries import DRIVER, loaded
from gpuprof_nb._native import function

_HIP = ("libamdhip64.so", *(f"libamdhip64.so.{major}" for major in range(5, 12)))
_Wait = Callable[[], object]


def _check(interface: str, status: int) -> None:
    """Work that fails is quick, and must not pass for fast."""
    if status:
        raise RuntimeError(f"waiting for the device gave {interface} error {status}")


def _cuda() -> _Wait | None:
    count, flags, is_active, device = c_int(), c_int(), c_int(), c_int()
    if (driver := loaded(DRIVER)) is None or driver.cuDeviceGetCount(byref(count)):
        return None
    primaries = set()
    for ordinal in range(count.value):
        driver.cuDeviceGet(byref(device), ordinal)
        # Retaining a context that is not active would create it.
        if not driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(is_active)) and is_active:
            _check("CUDA", driver.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), device))
            driver.cuDevicePrimaryCtxRelease_v2(device)
            primaries.add(context.value)

    def wait() -> None:
        driver.cuCtxGetCurrent(byref(current := c_void_p()))
        if current:
            _check("CUDA", driver.cuCtxSynchronize())
        for other in primaries - {current.value}:
            try:
                _check("CUDA", driver.cuCtxSetCurrent(c_void_p(other)) or driver.cuCtxSynchronize())
            finally:
                driver.cuCtxSetCurrent(current)

    return wait


def _hip() -> _Wait | None:
    count, current = c_int(), c_int()
    runtime = next(filter(None, map(loaded, _HIP)), None)
    if runtime is None or runtime.hipGetDeviceCount(byref(count)):
        return None
    # Through hip-python where that is in use, since the tracer sees only its calls.
    bindings = sys.modules.get("rocm.bindings.hip") or sys.modules.get("hip.hip")

    def finish() -> int:
        return int(runtime.hipDeviceSynchronize() if bindings is None else bindings.hipDeviceSynchronize()[0])

    def wait() -> None:
        _check("HIP", runtime.hipGetDevice(byref(current)) or finish())
        for other in set(range(count.value)) - {current.value}:
            try:
                _check("HIP", runtime.hipSetDevice(other) or finish())
            finally:
                runtime.hipSetDevice(current)

    return wait


def _torch(covers_cuda: bool) -> list[_Wait]:
    if (torch := sys.modules.get("torch")) is None:
        return []
    modules = [getattr(torch, "xpu", None), None if covers_cuda else torch.cuda]
    waits: list[_Wait] = [
        partial(module.synchronize, device)
        for module in modules
        if module is not None and module.is_initialized()
        for device in range(module.device_count())
    ]
    return (
        [torch.mps.synchronize] if sys.platform == "darwin" and torch.backends.mps.is_available() else waits
    )


def _await_jax(jax: Any, result: object) -> None:
    """JAX hands work to the device from threads of its own, so an idle device may not be done."""
    arrays = [leaf for leaf in jax.tree_util.tree_leaves(result) if isinstance(leaf, jax.Array)]
    for array in arrays or jax.live_arrays():
        if not array.is_deleted():
            array.block_until_ready()


class Devices:
    """OpenCL's queues are known through the tracer's hooks, so a session must see the first call."""

    def __init__(self) -> None:
        self._waits: list[_Wait] = []
        self.jax: Any = None
        self._keep_queues = function("opencl_keep_queues", None, ctypes.c_int)
        self._finish_queues = function("opencl_finish_queues", ctypes.c_int32)

    def __enter__(self) -> Self:
        self._keep_queues(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._keep_queues(-1)

    def look(self) -> None:
        """Find what has come into use. It is too slow to be timed with a call."""
        drivers = list(filter(None, (_cuda(), _hip()))) if hasattr(os, "RTLD_NOLOAD") else []
        self._waits = drivers + _torch(covers_cuda=bool(drivers))
        bridge = sys.modules.get("jax._src.xla_bridge")
        # Any question to JAX would start it, and it then takes most of the device's memory.
        self.jax = sys.modules["jax"] if bridge and bridge.backends_are_initialized() else None

    def wait(self, result: object = None) -> None:
        if self.jax is not None:
            _await_jax(self.jax, result)
        _check("OpenCL", self._finish_queues())
        for wait in self._waits:
            wait()

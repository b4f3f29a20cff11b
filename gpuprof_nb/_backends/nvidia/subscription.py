"""Holding CUPTI, which serves one profiler at a time, and letting go of it."""

import ctypes
import time
from functools import cache

import numpy as np

from gpuprof_nb._backends.nvidia import call_kinds
from gpuprof_nb._backends.nvidia.collector import MOST_CALLBACKS, SIGNATURE, native_collector
from gpuprof_nb._backends.nvidia.cupti import CUDA_12_6, Cupti
from gpuprof_nb._backends.nvidia.libraries import DRIVER, cupti_candidates

COPY, FILL, KERNEL, PEER_COPY = KINDS = (1, 2, 10, 22)  # the other kind of kernel record serialises them
DRIVER_DOMAIN, STATE_DOMAIN, FATAL_ERROR, FORCED = 1, 6, 1, 1
GET_CURRENT_CONTEXT, NOT_INITIALIZED = 304, 3


@cache
def _cupti() -> tuple[Cupti, np.ndarray]:
    """With the signature of each callback that this version has."""
    cupti, name = Cupti(cupti_candidates()), ctypes.c_char_p()
    signatures = np.zeros(MOST_CALLBACKS, SIGNATURE)
    for callback in range(1, MOST_CALLBACKS):
        known = not cupti.attempt("cuptiGetCallbackName", DRIVER_DOMAIN, callback, ctypes.byref(name))
        if known and name.value and (signature := call_kinds.signature(name.value.decode())):
            signatures[callback] = signature
    return cupti, signatures


class Subscription:
    def __init__(self) -> None:
        self.cupti, self._signatures = _cupti()
        self.collector = native_collector()
        self._handle = ctypes.c_void_p()

    @property
    def can_detach(self) -> bool:
        """Older versions crash on CUDA graphs once they have been finalised."""
        return self.cupti.version >= CUDA_12_6

    def open(self) -> None:
        call, callbacks = self.cupti.call, self.collector.library
        # First, so that nothing of another profiler's is disturbed.
        call("cuptiSubscribe", ctypes.byref(self._handle), callbacks.collector_on_call, None)
        try:
            self.collector.start(self.cupti.library, self._signatures)
            # CUPTI's usual clock, in place of any that an earlier profiler has left behind.
            call("cuptiActivityRegisterTimestampCallback", callbacks.collector_timestamp)
            call(
                "cuptiActivityRegisterCallbacks",
                callbacks.collector_on_request,
                callbacks.collector_on_complete,
            )
            for callback in np.flatnonzero(self._signatures["role"]).tolist():
                call("cuptiEnableCallback", 1, self._handle, DRIVER_DOMAIN, callback)
            self.cupti.attempt(
                "cuptiEnableCallback", 1, self._handle, STATE_DOMAIN, FATAL_ERROR
            )  # not in 12.0
            for kind in KINDS:
                call("cuptiActivityEnable", kind)
        except BaseException:
            self.close(detach=False)
            raise

    def flush(self, forced: bool) -> int:
        """Collect finished records. Every call that returned before the time given back has had its own."""
        began_ns = time.perf_counter_ns()
        self.cupti.call("cuptiActivityFlushAll", FORCED if forced else 0)
        return min(began_ns, self.collector.oldest_lent_ns())

    def take_dropped(self) -> int:
        count = ctypes.c_size_t()
        self.cupti.attempt("cuptiActivityGetNumDroppedRecords", None, 0, ctypes.byref(count))
        return count.value

    def close(self, detach: bool) -> None:
        """Only detaching ends all of CUPTI's cost, but it may wait for the device and race other threads."""
        try:
            if not self.collector.usage()["fatal_error"]:  # after which CUPTI has detached itself
                for kind in KINDS:
                    self.cupti.attempt("cuptiActivityDisable", kind)
                self.cupti.attempt("cuptiActivityFlushAll", FORCED)
                if detach and self.can_detach:
                    self._detach()
                else:
                    self.cupti.attempt("cuptiUnsubscribe", self._handle)
        finally:
            self.collector.stop()

    def _detach(self) -> None:
        request = self.collector.library.collector_finalize_in_next_call
        self.cupti.attempt("cuptiEnableCallback", 1, self._handle, DRIVER_DOMAIN, GET_CURRENT_CONTEXT)
        try:
            request(self._handle)
            status = ctypes.CDLL(DRIVER).cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p()))
        finally:
            if unheard := request(None):
                self.cupti.attempt("cuptiUnsubscribe", self._handle)
        if unheard and status == NOT_INITIALIZED:  # so there is nothing to race
            self.cupti.attempt("cuptiFinalize")

"""Holding CUPTI, which serves one profiler at a time, and letting go of it."""

import ctypes
import os
import time
from functools import cache

import numpy as np

from gpuprof_nb._backends.nvidia import call_kinds
from gpuprof_nb._backends.nvidia.collector import MOST_CALLBACKS, SIGNATURE, native_collector
from gpuprof_nb._backends.nvidia.cupti import DRIVER_DOMAIN, HAS_SUBSCRIBER, Cupti, CuptiError
from gpuprof_nb._backends.nvidia.libraries import DRIVER, cupti_candidates
from gpuprof_nb._backends.nvidia.past import PAST, torch_profilers
from gpuprof_nb._backends.nvidia.unified import MIGRATION, Migrations
from gpuprof_nb._backends.protocols import UnavailableError

# The other kind of kernel record serialises them.
COPY, FILL, KERNEL, OVERHEAD, PEER_COPY = KINDS = (1, 2, 10, 17, 22)
STATE_DOMAIN, FATAL_ERROR, FORCED = 6, 1, 1
GET_CURRENT_CONTEXT, NOT_INITIALIZED = 304, 3
_SAME_CLOCK_NS = 10**9


class Subscriber(ctypes.Structure):
    _fields_ = (
        ("structSize", ctypes.c_size_t),
        ("subscriberName", ctypes.c_char_p),
        ("oldSubscriberName", ctypes.c_void_p),
        ("oldSubscriberSize", ctypes.c_size_t),
    )


@cache
def _cupti() -> tuple[Cupti, np.ndarray]:
    """With the signature of each callback that this version has."""
    cupti = Cupti(cupti_candidates())
    signatures = np.zeros(MOST_CALLBACKS, SIGNATURE)
    for callback in range(1, MOST_CALLBACKS):
        if signature := call_kinds.signature(cupti.function_name(callback) or ""):
            signatures[callback] = signature
    return cupti, signatures


class Subscription:
    def __init__(self) -> None:
        self.cupti, self._signatures = _cupti()
        self.collector = native_collector()
        self.migrations = Migrations(self.cupti)
        self._handle = ctypes.c_void_p()

    def open(self) -> None:
        call, callbacks = self.cupti.call, self.collector.library
        self._subscribe()  # first, so that nothing of another profiler's is disturbed
        try:
            self.collector.start(self.cupti, self._signatures)
            if not PAST.has_our_clock and (PAST.has_other_profiler or not self._has_usual_clock()):
                self.replace_clock()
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
            self.migrations.start_if_wanted(is_late=False)
        except BaseException:
            self.close(detach=False)
            raise

    def _subscribe(self) -> None:
        others = torch_profilers()
        PAST.has_other_profiler |= bool(others)
        if any(other.get("kineto_results") is None for other in others):
            raise UnavailableError("torch.profiler is running, and CUPTI serves one profiler at a time.")
        if PAST.held is not None and PAST.held[0] != os.getpid():  # a fork has its parent's subscription
            self.cupti.attempt("cuptiUnsubscribe", PAST.held[1])
            PAST.held = None
        holder = ctypes.create_string_buffer(64)
        function, arguments = (
            "cuptiSubscribe",
            [ctypes.byref(self._handle), self.collector.library.collector_on_call, None],
        )
        if hasattr(self.cupti.library, "cuptiSubscribe_v2"):
            us = Subscriber(ctypes.sizeof(Subscriber), b"gpuprof_nb", ctypes.addressof(holder), len(holder))
            function, arguments = "cuptiSubscribe_v2", [*arguments, ctypes.byref(us)]
        status = self.cupti.attempt(function, *arguments)
        if status == HAS_SUBSCRIBER:
            PAST.see_other_profiler()
            if name := holder.value.decode(errors="replace"):
                raise UnavailableError(f"another profiler has CUPTI, which serves one at a time: {name}.")
        if status:
            raise CuptiError(function, status, self.cupti.status_name(status))
        PAST.subscriptions, PAST.held = PAST.subscriptions + 1, (os.getpid(), self._handle)

    def now_ns(self) -> int:
        """On the clock of the records."""
        if PAST.has_our_clock:
            return time.time_ns()
        self.cupti.call("cuptiGetTimestamp", ctypes.byref(stamp := ctypes.c_uint64()))
        return stamp.value

    def _has_usual_clock(self) -> bool:
        usual = (time.time_ns(), time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW))  # the second on WSL
        return any(abs(self.now_ns() - now_ns) < _SAME_CLOCK_NS for now_ns in usual)

    def replace_clock(self) -> None:
        """Only where another profiler left its own: from CUDA 12.6 to 13.0, any callback can zero times."""
        self.cupti.call("cuptiActivityRegisterTimestampCallback", self.collector.library.collector_timestamp)
        PAST.has_other_profiler = PAST.has_our_clock = True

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
                for kind in (*KINDS, *[MIGRATION] * self.migrations.is_on):
                    self.cupti.attempt("cuptiActivityDisable", kind)
                self.cupti.attempt("cuptiActivityFlushAll", FORCED)
                if detach and not PAST.why_not_finalise(self.cupti.version):
                    self._detach()
                else:
                    self.cupti.attempt("cuptiUnsubscribe", self._handle)
        finally:
            PAST.held = None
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

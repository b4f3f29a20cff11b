"""Putting reports' timestamps, which wrap, on the host's clock."""

import time
from ctypes import byref, c_uint64

import numpy as np

from gpuprof_nb._backends.intel.loader import CoreDevice, LevelZero
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.clock import ClockFit

_SECOND = 10**9
_READINGS = 3


class ReportClock:
    """A report's time is told by its age on the device's timer, so no wrap has to be seen to be counted.

    Reports are stamped by a counter of at least 32 bits that runs with that timer, or twice as fast. Either
    way the two agree in the timer's low 31 bits, which span about two minutes.
    """

    def __init__(self, level_zero: LevelZero, device: CoreDevice) -> None:
        self._level_zero, self._device = level_zero, device.handle
        properties = device.properties
        self._frequency: int = properties.timerResolution
        bits = min(32, properties.timestampValidBits, properties.kernelTimestampValidBits) - 1
        if bits < 1 or self._frequency < 10**6:
            raise UnavailableError("the driver does not describe the device's timer.")
        self._span: int = 2**bits
        self._fit = ClockFit()
        self._ticks: int | None = None  # unwrapped
        self._read_at_ns = 0
        self.synchronise()

    def synchronise(self) -> None:
        """Call it after each read of reports, so that none is newer."""
        # With i915 the driver reads the two clocks one after the other, so a pair can be far out.
        readings = sorted((self._read() for _ in range(_READINGS)), key=lambda one: one[2] - one[1])
        before, stamps, after = np.array([readings[_READINGS // 2]]).T
        self._fit.observe(before, stamps, after, self._read_at_ns)

    @property
    def now_ns(self) -> int:
        """The device's time at the last synchronisation."""
        return (self._ticks or 0) * _SECOND // self._frequency

    def _read(self) -> tuple[int, int, int]:
        """The device's time, between two of the host's."""
        host, device = c_uint64(), c_uint64()
        began = time.perf_counter_ns()
        self._level_zero.call("zeDeviceGetGlobalTimestamps", self._device, byref(host), byref(device))
        low = time.perf_counter_ns()
        age_ns = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW) - host.value
        high = time.perf_counter_ns()
        expected = device.value % self._span
        if self._ticks is not None:
            expected = self._ticks + (low - self._read_at_ns) * self._frequency // _SECOND
        self._ticks = expected + (device.value - expected + self._span // 2) % self._span - self._span // 2
        self._read_at_ns = low
        # The call can be slow, so the driver's own reading of the host is better, if it is of that clock.
        if 0 <= age_ns <= high - began:
            return low - age_ns, self.now_ns, high - age_ns
        return began, self.now_ns, low

    def unwrap(self, stamps_ns: np.ndarray) -> np.ndarray:
        """Reports' stamps as times on the scale of `now_ns`."""
        seconds, rest = np.divmod(stamps_ns, np.uint64(_SECOND))  # in parts, or the product would overflow
        frequency, span = np.uint64(self._frequency), np.uint64(self._span)
        # The driver cut each stamp to whole nanoseconds, which must not cost it a tick.
        rest_ticks = (rest + np.uint64(1)) * frequency // np.uint64(_SECOND)
        ticks = ((seconds * frequency + rest_ticks) % span).astype(np.int64)
        early = self._span // 64  # the two counters are not read at the same instant
        ages = ((self._ticks or 0) - ticks + early) % self._span - early
        return np.asarray(self.now_ns - ages * _SECOND // self._frequency)

    def on_host(self, device_ns: np.ndarray) -> np.ndarray:
        return np.asarray(device_ns + self._fit.offset_ns)

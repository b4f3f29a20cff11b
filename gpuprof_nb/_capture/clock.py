"""Putting a device's timestamps on the host clock."""

import ctypes
import math
import sys
from fractions import Fraction

import numpy as np

# How fast two clocks are allowed to part; measured drift is about a tenth of this.
_DRIFT = 20e-6
_RATE_TOLERANCE, _COARSEST_NS = 0.1, 1_000_000  # NTP may slew a clock by 8%
_LEAST_DRIFT_NS = 100_000_000


class ClockFit:
    """The offset to add to device time, from device stamps bracketed by two reads of the host clock.

    Each bracket bounds the offset, and the bounds are intersected. They loosen with age, which lets the fit
    follow drift. The offset moves only when it falls outside them, so commands keep their spacing.
    """

    def __init__(self) -> None:
        self.offset_ns = 0
        self._fitted_at: int | None = None
        # Relative to the offset, since floats cannot hold epoch nanoseconds.
        self._low, self._high = -math.inf, math.inf
        self._conflict = 0.0  # the most by which one observation's own brackets have disagreed

    @property
    def uncertainty_ns(self) -> int | None:
        return None if self._fitted_at is None else math.ceil(max(-self._low, self._high, self._conflict))

    def observe(self, before: np.ndarray, stamps: np.ndarray, after: np.ndarray, now_ns: int) -> None:
        """Each of `stamps` was taken by the device between the host's `before` and `after`."""
        if self._fitted_at is None:
            self.offset_ns = int((before - stamps).max())
            loosened = 0.0
        else:
            loosened = _DRIFT * (now_ns - self._fitted_at)
        self._fitted_at = now_ns
        slack = _DRIFT * (now_ns - before)
        new_low = float((before - stamps - self.offset_ns - slack).max())
        new_high = float((after - stamps - self.offset_ns + slack).min())
        low, high = max(self._low - loosened, new_low), min(self._high + loosened, new_high)
        if low > high:  # a clock was stepped or slewed: what was known no longer holds
            low, high = new_low, max(new_low, new_high)
            self._conflict = max(self._conflict, new_low - new_high)
        move = round(min(max(0.0, low), high))
        self.offset_ns += move
        self._low, self._high = low - move, high - move


def mach_tick_ns() -> Fraction:
    """On Apple silicon, OpenCL's stamps have been measured to count these rather than nanoseconds."""
    timebase = (ctypes.c_uint32 * 2)(1, 1)
    if sys.platform == "darwin":
        ctypes.CDLL(None).mach_timebase_info(timebase)
    return Fraction(*timebase)


class ClockRate:
    """The length of a device clock's tick, from stamps that are bracketed as for `ClockFit`."""

    def __init__(self) -> None:
        self._ticks = [mach_tick_ns(), Fraction(1)]
        self._tick = Fraction(1)
        self._first: tuple[int, int, int] | None = None
        self.drift_ns = 0  # the furthest that it has parted from the host's, while no tick fitted

    def observe(self, before: np.ndarray, stamps: np.ndarray, after: np.ndarray) -> bool:
        """Whether the tick has changed."""
        was = self._tick
        if self._first is None:
            self._first = int(before[0]), int(stamps[0]), int(after[0])
            # Until time has passed, the one that gives the host's own time, or else the likelier.
            self._tick = next(
                (one for one in self._ticks if abs(one * int(stamps[0]) - int(before[0])) < 10**9),
                self._ticks[0],
            )
        earliest, stamp, latest = self._first
        ticks, least_ns, most_ns = (
            int(stamps[-1]) - stamp,
            int(before[-1]) - latest,
            int(after[-1]) - earliest,
        )
        slack_ns = _RATE_TOLERANCE * abs(most_ns) + _COARSEST_NS
        fitting = [
            one
            for one in (self._tick, *self._ticks)
            if least_ns - slack_ns <= one * ticks <= most_ns + slack_ns
        ]
        # One odd stamp must not be taken for a wrong rate.
        if not fitting and (drift_ns := int(abs(self._tick * ticks - least_ns))) > max(
            most_ns // 2, _LEAST_DRIFT_NS
        ):
            self.drift_ns = max(self.drift_ns, drift_ns)
        self._tick = next(iter(fitting), self._tick)
        return self._tick != was

    def in_ns(self, stamps: np.ndarray) -> np.ndarray:
        if self._tick == 1:
            return stamps
        return np.where(
            stamps > 0, np.maximum(stamps, 0) * self._tick.numerator // self._tick.denominator, stamps
        )

"""Putting a device's timestamps on the host clock."""

import math

import numpy as np

# How fast two clocks are allowed to part; measured drift is about a tenth of this.
_DRIFT = 20e-6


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

    @property
    def uncertainty_ns(self) -> int | None:
        return None if self._fitted_at is None else math.ceil(max(-self._low, self._high))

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
        move = round(min(max(0.0, low), high))
        self.offset_ns += move
        self._low, self._high = low - move, high - move

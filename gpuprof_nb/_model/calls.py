"""What the length of a call to a driver means, for tracers and importers alike."""

import numpy as np

LONG_CALL_NS = 100_000  # a call that only enqueues takes about 10 µs
SLOW_LAUNCH_NS = 200_000
SKEW_NS = 20_000  # a device's clock may run so far ahead of the host's
_STAGED_NS = 50_000


def has_got_going(called: np.ndarray, returned: np.ndarray, started: np.ndarray) -> np.ndarray:
    """Whether a copy began in its call. That may return once the bytes are staged, just before it begins."""
    return np.asarray(started <= returned + _STAGED_NS * (returned - called >= LONG_CALL_NS))

"""Reading a running total together with the time at which it held, as a rate needs."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
_TRIES = 3
_REMEMBERED = 16
# The share of a window by which a read may take longer than usual.
_SLACK = 0.02


class Stamped(list[float]):
    """What a source's `read` gives when it knows the time of its values: for rates, their window's end."""

    def __init__(self, time_ns: int, values: Iterable[float]) -> None:
        super().__init__(values)
        self.time_ns = time_ns


class ReadTimer:
    """A reader can lose its core between the clock and the counter. Such a read is slow, and is not used."""

    def __init__(self, window_ns: int) -> None:
        self._slack_ns = _SLACK * window_ns
        self._took_ns: deque[int] = deque(maxlen=_REMEMBERED)

    def read(self, read: Callable[[], T | None]) -> tuple[int, T] | None:
        """The time and what `read` gave, which is None to be tried again.

        After None the caller keeps its earlier total, so that the next window is longer and nothing is lost.
        """
        for _ in range(_TRIES):
            began_ns = time.perf_counter_ns()
            total = read()
            took_ns = time.perf_counter_ns() - began_ns
            if total is not None:
                usual_ns = min(self._took_ns, default=0)
                self._took_ns.append(took_ns)
                if took_ns <= 1.5 * usual_ns + self._slack_ns:
                    return began_ns + took_ns // 2, total
        return None

"""One thread's samples as spans of time. The live view uses it, so it does without pandas."""

from typing import NamedTuple

import numpy as np

REACH = 2.5  # in periods. What is further from every sample is unknown.


class Runs(NamedTuple):
    key: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of_samples(cls, keys: np.ndarray, times: np.ndarray, period_ns: int) -> "Runs":
        """Each sample reaches halfway to its neighbours. There must be one, and they are in order of time."""
        reach, halves = round(REACH * period_ns), (times[1:] + times[:-1]) // 2
        starts = np.append(max(0, times[0] - period_ns // 2), np.maximum(halves, times[1:] - reach))
        ends = np.append(np.minimum(halves, times[:-1] + reach), times[-1] + period_ns // 2)
        return cls(keys, starts, ends).joined()

    def joined(self) -> "Runs":
        """Spans that touch and have one key become one."""
        breaks = (self.key[1:] != self.key[:-1]) | (self.start[1:] != self.end[:-1])
        firsts, lasts = np.append(True, breaks), np.append(breaks, True)
        return Runs(self.key[firsts], self.start[firsts], self.end[lasts])

    def take(self, rows: np.ndarray | slice) -> "Runs":
        return Runs(*(column[rows] for column in self))

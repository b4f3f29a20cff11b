"""Ratios of times with their 99% intervals, and what may be said of them."""

import math
from typing import NamedTuple

import numpy as np

FASTER, SLOWER, SAME, CANNOT_TELL = "faster", "slower", "same", "cannot tell"
# Two copies of one program differ by this much, through where their memory happens to lie.
_NEGLIGIBLE = 0.02
_WIDEST_SAME = 0.1
_Z, _Z_OF_TWO = 2.576, 2.0
# Student's t at 99%, by degrees of freedom.
_T = {4: 4.604, 5: 4.032, 6: 3.707, 7: 3.499, 8: 3.355, 9: 3.25, 10: 3.169}
_FEWEST_RANKED, _FEWEST_FOR_QUICKEST, _BATCHES = 8, 12, 10
# A few values may agree by chance, so they are pooled with this many made-up ones that scatter this much.
_PRIOR_COUNT, _PRIOR_SCATTER = 4, 0.1


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, half_width: float) -> "Estimate":
        """The width is in natural logarithms, so that it reads the same with before and after swapped."""
        return cls(value, value * math.exp(-half_width), value * math.exp(half_width))

    def including(self, other: float) -> "Estimate":
        return Estimate(self.value, min(self.low, other), max(self.high, other))

    @property
    def half_width(self) -> float:
        return math.log(self.high / self.low) / 2

    @property
    def margin(self) -> float:
        """For a ratio: how far from 1 it may be."""
        return max(self.high - 1, 1 - self.low)

    @property
    def verdict(self) -> str:
        """
        >>> Estimate(1.1, 1.05, 1.2).verdict, Estimate(1, 0.96, 1.04).verdict, Estimate(2, 0.9, 4).verdict
        ('slower', 'same', 'cannot tell')
        """
        if self.margin > _NEGLIGIBLE and not self.low <= 1 <= self.high:
            return FASTER if self.high < 1 else SLOWER
        return SAME if self.margin <= _WIDEST_SAME else CANNOT_TELL

    @property
    def within_noise(self) -> bool | None:
        """None for a large difference that noise could explain, since that is not known to be none."""
        if self.verdict in (FASTER, SLOWER):
            return False
        return True if abs(self.value - 1) <= _WIDEST_SAME else None


def median_of(values: np.ndarray) -> Estimate:
    """Of positive values in the order of their measurement. It assumes nothing about their distribution."""
    logs = np.log(values)
    count, middle = len(logs), float(np.median(logs))
    if count < _FEWEST_RANKED:
        freedom = count - 1 + _PRIOR_COUNT
        variance = (count * logs.var() + _PRIOR_COUNT * _PRIOR_SCATTER**2) / freedom
        return Estimate.around(math.exp(middle), _T[freedom] * math.sqrt(variance / count))
    # Where slow values come in spells, there are in effect fewer of them. Batches show by how much.
    batches = np.array_split(np.sign(logs - middle), min(_BATCHES, count))
    spells = max(1.0, sum(batch.sum() ** 2 / len(batch) for batch in batches) / (len(batches) - 1))
    rank = max(0, math.floor((count - 1 - _Z * math.sqrt(count * spells)) / 2))
    low, high = np.sort(values)[[rank, -1 - rank]].tolist()
    return Estimate(min(max(math.exp(middle), low), high), low, high)


def quickest_of(values: np.ndarray) -> Estimate | None:
    """The fifth percentile, or the lowest quantile that so few values can bound.

    The interval is narrower than 99%, since it is for the ratio of two of them.
    """
    if (count := len(values)) < _FEWEST_FOR_QUICKEST:
        return None
    middle = max(count / 20, _Z_OF_TWO**2)
    reach = _Z_OF_TWO * math.sqrt(middle * (1 - middle / count))
    ranks = [round(middle) - 1, max(0, math.floor(middle - reach) - 1), math.ceil(middle + reach) - 1]
    return Estimate(*np.sort(values)[ranks].tolist())


def warm_up_of(times: np.ndarray) -> int:
    """How many of the first times are clearly longer than the later ones. It is at most half of them.

    >>> warm_up_of(np.array([900, 30, 10, 11, 30, 10, 9, 10]))
    2
    """
    if len(times) < 2:
        return 0
    half = len(times) // 2
    lower, middle, upper = np.percentile(times[half:], (25, 50, 75))
    is_settled = times[:half] <= max(1.1 * middle, upper + 1.5 * (upper - lower))
    return int(np.append(is_settled, True).argmax())

"""How far the ratio of two single runs can be trusted.

One run cannot measure how it would differ from the next. So an interval joins what each run shows of its own
unsteadiness with what is assumed of any two runs. `benchmarks/verdicts.py` checks both on real work.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.verdicts import Estimate

PIECES, _FEWEST_PIECES = 8, 3
_STANDARD_ERRORS = 3.5  # Student's t at 99%, for that many pieces
# Of the estimate of the time that other processes took. It matters most where little is left.
_CROWDED_ERROR = 0.1
# Noise is taken never to explain a doubling; or where it is known to be wild, a threefold change.
_MOST_NOISE, _MOST_WILD_NOISE = math.log(1.75), math.log(2.8)


class Assumed(NamedTuple):
    scatter: float  # the interval's half width for a time that was read once, as a logarithm
    stall_ns: int = 0  # how long the system may have held one piece up
    most: float = _MOST_NOISE
    crowded: tuple[float, float] = (0, 0)  # the share of each run that was lost to other processes


ON_A_DEVICE, ON_THE_HOST = Assumed(0.08), Assumed(0.22, 4_000_000)
# Short commands on the host's own cores are mostly hand-overs between threads, whose time depends on which
# cores the threads get. Their own durations vary even more than the elapsed time.
SHORT_LOOP_NS, IN_A_SHORT_LOOP = 200_000, ON_THE_HOST._replace(scatter=1.1)
SHORT_COMMAND_NS, OF_SHORT_COMMANDS = 50_000, ON_THE_HOST._replace(scatter=3, most=_MOST_WILD_NOISE)


class Parts(NamedTuple):
    """A time, cut up."""

    alike: np.ndarray  # in order, for equal amounts of work
    once: tuple[float, ...] = ()  # what came before and after those

    @classmethod
    def of_calls(cls, durations: np.ndarray, pieces: int) -> "Parts":
        through = np.append(0, np.cumsum(durations))
        cuts = np.linspace(0, len(durations), pieces + 1)
        whole = np.minimum(cuts.astype(np.intp), len(durations) - 1)
        return cls(np.diff(through[whole] + (cuts - whole) * durations[whole]))

    @property
    def total(self) -> float:
        return float(self.alike.sum() + sum(self.once))

    @property
    def concentration(self) -> float:
        """1 for a single part, and less the more evenly it is spread over several."""
        return math.hypot(*self.alike, *self.once) / self.total


def _is_throughout(before: Parts, after: Parts, ratio: float) -> bool:
    """Whether most of the time moved at least half as far as the total, as it does not for one stall."""
    old, new = before.alike, after.alike
    moved = (new - old * math.sqrt(ratio)) * (ratio - 1) > 0
    weights = np.minimum(old, new)
    return len(old) >= _FEWEST_PIECES and bool(weights[moved].sum() > weights.sum() / 2)


def _unsteadiness(before: Parts, after: Parts, typical: bool) -> float:
    """The ratio's standard error. A trend cancels between the runs, or else between neighbouring pieces."""
    old, new = before.alike.sum(), after.alike.sum()
    if len(before.alike) < _FEWEST_PIECES or not old or not new:
        return 0.0
    steps = np.abs(np.diff(after.alike / new - before.alike / old))
    size = np.median(steps) / 0.6745 if typical else math.sqrt(np.mean(steps**2))
    return float(size * math.sqrt(len(before.alike) / 2) * max(old / before.total, new / after.total))


def ratio_of(before: Parts, after: Parts, assumed: Assumed, *, is_same_work: bool = False) -> Estimate:
    """Both are cut alike, and neither is 0.

    With the same work in both, a change in one piece alone is likely a stall, and otherwise the edit.
    """
    ratio = after.total / before.total
    half_width = math.hypot(
        assumed.scatter * max(before.concentration, after.concentration),
        _STANDARD_ERRORS * _unsteadiness(before, after, typical=not is_same_work),
    )
    is_throughout = _is_throughout(before, after, ratio)
    half_width = min(half_width, _MOST_WILD_NOISE if is_same_work and not is_throughout else assumed.most)
    crowded = max(assumed.crowded)
    half_width = math.hypot(half_width, _CROWDED_ERROR * crowded / (1 - crowded))
    alone = Estimate.around(ratio * (1 - assumed.crowded[1]) / (1 - assumed.crowded[0]), half_width)
    found = Estimate.around(ratio, half_width).including(alone.low).including(alone.high)
    if is_throughout:
        return found
    shorter, longer = sorted((before.total, after.total))
    unstalled = max(longer - assumed.stall_ns, shorter) / shorter
    return found.including(unstalled if ratio > 1 else 1 / unstalled)

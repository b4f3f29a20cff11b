"""Lesson 7: intersecting brackets. They are made up here, so that the true offset is known."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from gpuprof_nb.lessons._checks import name_mistake, require

_LAUNCHES = 200
_BOUNDS = ("greatest `before - stamp`", "least `after - stamp`")


def verify(offset_range: Callable[[np.ndarray, np.ndarray, np.ndarray], Any]) -> str:
    for seed, offset in enumerate((230_000_000, -5_000_000_000)):
        random = np.random.default_rng(seed)
        moments = 10**10 + 10**6 * np.arange(_LAUNCHES)
        early, late = (2000 + random.exponential(20_000, _LAUNCHES).astype(np.int64) for _ in range(2))
        answer = offset_range(moments - early, moments - offset, moments + late)
        require(
            isinstance(answer, tuple | list)
            and len(answer) == 2
            and all(isinstance(n, Real) for n in answer),
            "Return two numbers. Each launch says: `before - stamp` ≤ offset ≤ `after - stamp`.",
        )
        lower, upper = offset - early, offset + late
        right = lower.max(), upper.min()
        mistakes = {
            "The two ends are the wrong way round. The lower one comes from `before`.": right[::-1],
            "The sign is wrong. The offset is host time − device time.": (-right[1], -right[0]),
            "That is the widest range. Of many lower bounds that all hold, which one says the most?": (
                lower.min(),
                upper.max(),
            ),
            "An average is pulled about by the slow launches. Every bracket holds, so take the tightest "
            "bound at each end.": (lower.mean(), upper.mean()),
            "That is the best single bracket. The two ends may come from different launches.": (
                lower[best := (upper - lower).argmin()],
                upper[best],
            ),
        }
        name_mistake(mistakes, partial(np.allclose, answer, rtol=0, atol=0.5))
        for end, bound, found, wanted in zip(("lower", "upper"), _BOUNDS, answer, right, strict=True):
            require(
                found == wanted,
                f"The {end} end should be the {bound}. Yours is {found - wanted:+,.0f} ns off.",
            )
    width = right[1] - right[0]
    return f"On made-up brackets of {np.median(early + late):,.0f} ns each, yours is {width:,.0f} ns wide."

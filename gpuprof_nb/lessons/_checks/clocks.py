"""Lesson 7: intersecting brackets. They are made up here, so that the true offset is known."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from gpuprof_nb.lessons._checks import require

_LAUNCHES = 200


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
        lowest, highest = answer
        require(
            lowest <= offset <= highest,
            "The true offset is outside your range. It is host time − device time, and the lower end comes "
            "from `before`.",
        )
        width, narrowest = highest - lowest, early.min() + late.min()
        require(width >= narrowest, "That is narrower than the brackets can promise.")
        require(
            width == narrowest,
            f"That is true, but {width:,.0f} ns wide, where {narrowest:,} is possible. Of many lower bounds "
            "that all hold, which one says the most?",
        )
    return f"On made-up brackets of {np.median(early + late):,.0f} ns each, yours is {width:,.0f} ns wide."

"""Interleaved rounds, and the lines of the report."""

import random
import timeit
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np


class Result(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"| {self.what} | {self.target} | {self.measured} | {verdict} |"


def interleave(variants: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, np.ndarray]:
    """Each variant's result in each round, run in a shuffled order after one round of warm-up."""
    order, shuffler = list(variants), random.Random(0)
    results: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        for name in order:
            results[name].append(variants[name]())
    return {name: np.array(values[1:]) for name, values in results.items()}


def median_seconds(action: Callable[[], object], rounds: int) -> float:
    return float(np.median(timeit.repeat(action, "import gc; gc.enable()", repeat=rounds, number=1)))


def ratio(values: np.ndarray, baseline: np.ndarray) -> tuple[float, str]:
    """The median of the per-round ratios, and that as text with their quartiles."""
    low, median, high = np.percentile(values / baseline, (25, 50, 75))
    return float(median), f"{median:.3f}× ({low:.3f}–{high:.3f})"

"""Sharing out time so that each instant is counted once."""

import numpy as np

from gpuprof_nb._analysis.intervals import Intervals, covered, sweep, union, without
from gpuprof_nb._model.records import MISSING


class Ledger:
    """Time goes to the first claim on it."""

    def __init__(self, span: Intervals) -> None:
        self.left = span

    def claim(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """What each span gets. Of those that overlap, the one that began first keeps the time."""
        got = np.zeros(len(starts), np.int64)
        for rows, firsts, reach in sweep(starts, ends):
            got[rows] = covered(*self.left, np.minimum(np.maximum(firsts, reach[:-1]), reach[1:]), reach[1:])
        lasting = (starts != MISSING) & (ends > starts)
        self.left = without(self.left, union(starts[lasting], ends[lasting]))
        return got

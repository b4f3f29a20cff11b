"""The graph's edges, with the time at which each let its later node go ahead."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._model.records import MISSING


class Arcs(NamedTuple):
    later: np.ndarray
    earlier: np.ndarray
    via: np.ndarray  # the host step that the edge leaves from, after the node `earlier`; or NO_STEP
    since_ns: np.ndarray

    def take(self, rows: np.ndarray) -> "Arcs":
        return Arcs(*(column[rows] for column in self))

    def latest(self, times: np.ndarray) -> np.ndarray:
        """For each node, when its last edge let it go ahead. With no edge, that is its own time."""
        latest = np.full(len(times), MISSING)
        np.maximum.at(latest, self.later, self.since_ns)
        return np.where(latest == MISSING, times, latest)


def joined(*parts: Arcs) -> Arcs:
    return Arcs(*map(np.concatenate, zip(*parts, strict=True)))

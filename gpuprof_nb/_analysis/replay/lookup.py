"""Looking up many keys at once."""

import numpy as np

from gpuprof_nb._analysis.intervals import ranges


class Index:
    """Where each key, from 0 up to `size`, stands in `keys`: `order[bounds[key] : bounds[key + 1]]`."""

    def __init__(self, keys: np.ndarray, size: int) -> None:
        self.order = np.argsort(keys, kind="stable").astype(np.int32)
        self.bounds = np.append(0, np.cumsum(np.bincount(keys, None, size))).astype(np.int32)

    def find(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a position in `wanted` and one in `keys` with the same key."""
        firsts = self.bounds[wanted]
        counts = self.bounds[wanted + 1] - firsts
        return np.repeat(np.arange(len(wanted)), counts), self.order[ranges(firsts, counts)]

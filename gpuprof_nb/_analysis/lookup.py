"""Finding stored rows by id or by series. The live view uses it, so it does without pandas."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuprof_nb._store.batch import Columns

NO_REGION = -1


class Values(NamedTuple):
    device: str
    metric: str
    times: np.ndarray
    values: np.ndarray


def rows_by_id(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` stands among `ids`, or -1."""
    if not len(ids) or not len(wanted):
        return np.full(len(wanted), -1)
    order = np.argsort(ids, kind="stable")
    rows = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)


def split_by_series(rows: Columns, keys: list[tuple[str, str]]) -> Iterator[Values]:
    for code in np.flatnonzero(np.bincount(rows["series"])):
        chosen = np.flatnonzero(rows["series"] == code)
        yield Values(*keys[code], rows["time_ns"][chosen], rows["value"][chosen])

"""Joining commands with their times, for the live view and for the finished table."""

from collections.abc import Iterable

import numpy as np

from gpuprof_nb._analysis.intervals import order_of
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._store.batch import Columns


def times_of(ids: np.ndarray, timings: Iterable[Columns]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each command's start and end, and whether it is still in flight.

    Tracers and workers deliver in turn, so neither side need be in order. A timing of no command is ignored.
    """
    starts, ends, in_flight = np.full(len(ids), MISSING), np.full(len(ids), MISSING), np.ones(len(ids), bool)
    order = order_of(ids)
    ids = ids if order is None else ids[order]
    for part in timings:
        if not len(wanted := part["id"]):
            continue
        first, last = np.searchsorted(ids, wanted.min()), np.searchsorted(ids, wanted.max(), "right")
        rows: np.ndarray | slice = slice(first, last)
        known: np.ndarray | slice = slice(None)
        if not np.array_equal(near := ids[rows], wanted):
            found = np.searchsorted(near, wanted)
            known = np.append(near, MISSING)[found] == wanted
            rows = first + found[known]
        rows = rows if order is None else order[rows]
        starts[rows], ends[rows], in_flight[rows] = part["start_ns"][known], part["end_ns"][known], False
    return starts, ends, in_flight

"""What a trace's own records show to be wrong or missing in it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._importers import call_kinds
from gpuprof_nb._importers.trace import Columns
from gpuprof_nb._model.records import MISSING

# Kernels of a stream may overlap a little, and the device's clock may be some milliseconds off the host's.
_ODD_NS, _ABSURD_NS = 10**7, 10**9
_MANY_LOST = 0.1


def forget_bad_times(work: Columns) -> None:
    """Recorders write zeros, or an end before the start, for what they could not time."""
    bad = (work["end"] < work["start"]) | (work["end"] == 0) | (work["start"] == MISSING)
    bad |= (work["start"] == 0) & (work["end"] > 10**12)
    work["start"][bad] = work["end"][bad] = MISSING


def forget_impossible_times(work: Columns, calls: Columns) -> int:
    """Those of a command that outlasts what had to wait for it, or that ran long before its launch."""
    timed = work["end"] != MISSING
    bad = (
        timed & (work["enqueued"] != MISSING) & (work["start"] < np.maximum(work["enqueued"], 0) - _ABSURD_NS)
    )
    if 2 * bad.sum() > timed.sum():  # then the clocks differ, and the durations still hold
        bad[:] = False
    if (timed & (work["end"] - work["start"] > _ODD_NS)).any():
        excess = np.maximum(_past_the_next(work, timed & ~bad), _past_a_wait(work, calls, timed))
        latest = max(work["end"][excess <= _ODD_NS].max(initial=0), calls["end"].max(initial=0))
        bad |= (excess > _ABSURD_NS) | ((excess > _ODD_NS) & (work["end"] > latest + _ODD_NS))
    work["start"][bad] = work["end"][bad] = MISSING
    return int(bad.sum())


def _past_the_next(work: Columns, timed: np.ndarray) -> np.ndarray:
    """By how much each ends after the next of its stream. The kernels of one graph may run side by side."""
    rows, keys = np.flatnonzero(timed & (work["queue"] != MISSING)), ("queue", "device", "process")
    rows = rows[np.lexsort([work[key][rows] for key in ("start", *keys)])]
    own, following, excess = rows[:-1], rows[1:], np.zeros(len(timed), np.int64)
    is_ordered = np.all([work[key][own] == work[key][following] for key in keys], axis=0)
    is_ordered &= (work["call"][own] != work["call"][following]) | (work["call"][own] == MISSING)
    excess[own] = (work["end"][own] - work["end"][following]) * is_ordered
    return excess


def _past_a_wait(work: Columns, calls: Columns, timed: np.ndarray) -> np.ndarray:
    """By how much each ends after the next wait for the whole device, if there is only one device."""
    waits = np.flatnonzero(calls["role"] == call_kinds.SYNC_DEVICE)
    excess = np.zeros(len(timed), np.int64)
    if len(waits) and (work["device"] == work["device"][0]).all() and not calls["process"].any():
        waits = waits[np.argsort(calls["start"][waits])]
        following = np.searchsorted(calls["start"][waits], work["enqueued"], "right")
        rows = timed & (work["enqueued"] != MISSING) & (following < len(waits))
        excess[rows] = work["end"][rows] - calls["end"][waits[following[rows]]]
    return excess


class Unseen(NamedTuple):
    """Launch calls that have no command."""

    kernels: int
    graphs: int
    leaves_holes: bool  # whether their work must have run in the recorded time, and is not little


def unseen_launches(work: Columns, calls: Columns) -> Unseen:
    role, is_alone = calls["role"], calls["correlation"] != MISSING
    is_alone &= ~pd.Index(calls["correlation"]).isin(work["correlation"])
    # Work that was launched last may have run after the recorder stopped.
    waited = calls["start"][np.isin(role, call_kinds.SYNCS)]
    is_early = calls["start"] < max(work["enqueued"].max(initial=MISSING), waited.max(initial=MISSING))
    kernels, graphs = (is_alone & (role == one) for one in (call_kinds.LAUNCH, call_kinds.GRAPH))
    are_many = (kernels & is_early).sum() > _MANY_LOST * (role == call_kinds.LAUNCH).sum()
    has_holes = (graphs & is_early).any() or (are_many and not (role == call_kinds.CAPTURE).any())
    counts = (len(np.unique(calls["correlation"][own])) for own in (kernels, graphs))
    return Unseen(next(counts), next(counts), bool(has_holes and len(work["call"])))

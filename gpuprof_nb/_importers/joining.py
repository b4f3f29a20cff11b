"""Joining what a trace records apart: device work, its counters and its host calls."""

import numpy as np
import pandas as pd

from gpuprof_nb._importers.trace import NOTHING, Columns
from gpuprof_nb._model.records import MISSING


def take(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def pick(column: np.ndarray, rows: np.ndarray, absent: int = MISSING) -> np.ndarray:
    """`column[rows]`, where a negative row stands for none."""
    picked = np.full(len(rows), absent)
    picked[rows >= 0] = column[rows[rows >= 0]]
    return picked


def rows_of(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first row of each of `wanted` in `keys`, or MISSING."""
    distinct, first = np.unique(keys, return_index=True)
    if not len(distinct):
        return np.full(len(wanted), MISSING)
    at = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
    return np.where((distinct[at] == wanted) & (wanted != MISSING), first[at], MISSING)


def join_counted(work: Columns, counted: Columns) -> tuple[Columns, np.ndarray]:
    """`work` with the counted kernels that it lacks, and the row in it of each counted kernel."""
    count, rows = len(work["correlation"]), np.full(len(counted["correlation"]), MISSING)
    if not len(rows):
        return work, rows
    numbered = (counted["dispatch"] != MISSING).any()
    number = "dispatch" if numbered and (work["dispatch"] != MISSING).any() else "correlation"
    # A counter range's name may be spelt otherwise than its kernel's.
    keys = ["process", "device", number, *(["name"] if numbered else [])]
    known = pd.DataFrame({**{key: work[key] for key in keys}, "row": np.arange(count)})
    known = known[known[number] != MISSING].drop_duplicates(keys, keep=False)
    sought = pd.DataFrame({key: counted[key] for key in keys})
    rows = sought.merge(known, how="left", on=keys)["row"].fillna(-1).to_numpy(np.int64, copy=True)
    new = (rows < 0) | sought.duplicated().to_numpy()
    rows[new] = count + np.arange(new.sum())
    return {name: np.concatenate([work[name], counted[name][new]]) for name in work}, rows


def forget_shared_ids(calls: Columns) -> int:
    """Calls of several threads may share an id, as in merged traces. Returns how many calls did."""
    first = rows_of(calls["correlation"], calls["correlation"])
    clashes = (first >= 0) & (pick(calls["thread"], first) != calls["thread"])
    shared = np.isin(calls["correlation"], calls["correlation"][clashes])
    calls["correlation"][shared] = MISSING
    return int(shared.sum())


def join_calls(work: Columns, calls: Columns) -> None:
    """Adds to `work` what only its calls know."""
    call = work["call"] = rows_of(calls["correlation"], work["correlation"])
    work["enqueued"] = pick(calls["start"], call)
    # A call's size is that of the whole call, so it says nothing of one part among several.
    sole = np.where(pick(np.bincount(call[call >= 0]), call) == 1, call, MISSING)
    for column, rows, absent in (
        ("thread", call, MISSING),
        ("bytes", sole, MISSING),
        ("sizes", sole, NOTHING),
    ):
        from_call = pick(calls[column], rows, absent)
        work[column][:] = np.where(from_call == absent, work[column], from_call)

"""The tree of regions: building it from arrivals and departures, and walking it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpuprof_nb._analysis import nesting
from gpuprof_nb._analysis.lookup import NO_REGION, rows_by_id
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import categories, nullable, plain, table
from gpuprof_nb._store.batch import Columns

_OPEN = np.iinfo(np.int64).max
_SIDE_BY_SIDE = (
    "Some commands were enqueued while one thread had regions open side by side, as asyncio tasks do. The "
    "driver does not say whose they were, so they count only for a region around all of those. Run each "
    "task's device work on a thread, with asyncio.to_thread, and open its region there."
)


def parent_rows(regions: pd.DataFrame) -> np.ndarray:
    """A parent stands before its children, so that no file can make a walk up the tree endless."""
    parents = rows_by_id(plain(regions["id"]), plain(regions["parent"]))
    return np.where(parents < np.arange(len(parents)), parents, NO_REGION)


def with_descendants(chosen: np.ndarray, parents: np.ndarray) -> np.ndarray:
    chosen, above = np.append(chosen, False), np.append(parents, NO_REGION)
    while (above != NO_REGION).any():  # each pass doubles the reach
        chosen, above = chosen | chosen[above], above[above]
    return chosen[:-1]


def subtree_sums(values: np.ndarray, parents: np.ndarray) -> np.ndarray:
    sums, above = np.append(values, 0.0), np.append(parents, NO_REGION)
    while (inner := above != NO_REGION).any():
        sums, above = sums + np.bincount(above[inner], sums[inner], len(sums)), above[above]
    return sums[:-1]


def preorder(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's subtree begins and ends, in an order in which its descendants follow it."""
    sizes = subtree_sums(np.ones(len(parents)), parents).astype(np.int64)
    places, free = np.empty(len(parents), np.int64), [0] * (len(parents) + 1)  # the last is for no parent
    for row, (parent, size) in enumerate(zip(parents.tolist(), sizes.tolist(), strict=True)):
        places[row], free[row] = free[parent], free[parent] + 1
        free[parent] += size
    return places, places + sizes


def named(names: Sequence[str], codes: np.ndarray) -> pd.Categorical:
    used, rows = np.unique(codes, return_inverse=True)
    return categories([names[code] for code in used], rows)


class RecordedRegions:
    """In order of their starts, which gives them their ids."""

    def __init__(self, arrivals: Columns, departures: Columns) -> None:
        order = np.argsort(arrivals["time_ns"], kind="stable")
        self._rows = rows = {field: column[order] for field, column in arrivals.items()}
        self.notes: list[str] = []
        self._ends = np.full(len(order), _OPEN)
        # One that began before the session has no row.
        ended = rows_by_id(rows["region"], departures["region"])
        self._ends[ended[ended >= 0]] = departures["time_ns"][ended >= 0]
        parents = self._parents = rows_by_id(rows["region"], rows["parent"])
        # An asyncio task may outlive the region that made it.
        for row in np.flatnonzero((parents >= 0) & (self._ends[parents] < rows["time_ns"])).tolist():
            while parents[row] >= 0 and self._ends[parents[row]] < rows["time_ns"][row]:
                parents[row] = parents[parents[row]]

    def __len__(self) -> int:
        return len(self._ends)

    def enclosing(self, innermost: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The id of each of these regions, or of its first ancestor that was still open at that time."""
        rows = rows_by_id(self._rows["region"], innermost)
        while len(self._ends) and (ended := (rows >= 0) & (self._ends[rows] < times)).any():
            rows[ended] = self._parents[rows[ended]]
        return np.where(rows < 0, MISSING, rows)

    def open_on(self, threads: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The id of the innermost region that each of these threads was surely in at that time.

        While asyncio tasks have regions open side by side, that is the one around all of those, if any.
        """
        found = np.full(len(times), MISSING)
        if not len(times) or not len(self._ends):
            return found
        of_threads = pd.Series(self._rows["thread"]).groupby(self._rows["thread"]).indices
        for thread, asked in pd.Series(threads).groupby(threads).indices.items():
            if (rows := of_threads.get(thread)) is not None:
                spans = self._rows["time_ns"][rows], self._ends[rows]
                innermost, is_forked = nesting.surely_within(
                    *spans, rows_by_id(np.asarray(rows), self._parents[rows]), times[asked]
                )
                found[asked] = np.where(innermost < 0, MISSING, np.asarray(rows)[innermost])
                self.notes = [_SIDE_BY_SIDE] if is_forked.any() else self.notes
        return found

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        rows = self._rows
        columns = {
            "id": np.arange(len(self._ends)),
            "parent": nullable(np.where(self._parents < 0, MISSING, self._parents)),
            "name": named(names, rows["name"]),
            "thread": nullable(rows["thread"]),
            "start_ns": rows["time_ns"],
            "end_ns": nullable(np.where(self._ends == _OPEN, MISSING, self._ends)),
            "flops": pd.arrays.FloatingArray(np.nan_to_num(rows["flops"]), np.isnan(rows["flops"])),
            "bytes": nullable(rows["bytes"]),
        }
        return table("regions", columns)

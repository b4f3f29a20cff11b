"""Pairing driver calls with the records of their work, which come later and in any order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuprof_nb._backends.nvidia.call_kinds import MAKE_WORK, Role
from gpuprof_nb._backends.nvidia.collector import CALL, UNKNOWN, WORK
from gpuprof_nb._model.records import MISSING

NO_CALL = -1
# How long a call or a record waits for its other half, once CUPTI holds nothing that old.
PATIENCE_NS = 250_000_000
LONG_LAUNCH_NS = 50_000  # ten times the usual, so it may have a record of why
HELD_NS = 250_000_000  # after which later work is shown without waiting for a call's own
_REMEMBERED = 100_000
_MAYBE_CAPTURED = -1  # as a result: the call succeeded, but may have put nothing on a device


class Settled(NamedTuple):
    """Calls in the order of their return, and their work in that order. Work with no call comes first."""

    calls: np.ndarray
    work: np.ndarray
    call_of_work: np.ndarray
    overheads: np.ndarray  # time that those calls lost in the driver
    call_of_overhead: np.ndarray


def _rows_of(correlations: np.ndarray, calls: np.ndarray) -> np.ndarray:
    """The first call that makes work under each of these; a runtime call's driver calls all share one."""
    makers = np.flatnonzero(np.isin(calls["role"], MAKE_WORK))
    if not len(makers):
        return np.full(len(correlations), NO_CALL)
    makers = makers[np.argsort(calls["correlation"][makers], kind="stable")]
    rows = makers[np.minimum(np.searchsorted(calls["correlation"][makers], correlations), len(makers) - 1)]
    return np.where(calls["correlation"][rows] == correlations, rows, NO_CALL)


def first_records(work: np.ndarray, rows: np.ndarray, calls: np.ndarray) -> np.ndarray:
    """Of the calls that have an id and have not yet given it to a record: where each one's first is."""
    is_free = np.append(calls["id"] != MISSING, False)  # NO_CALL picks the last
    is_free[rows[work["id"] != MISSING]] = False
    places = np.flatnonzero(is_free[rows])
    places = places[np.lexsort((work["start_ns"][places], rows[places]))]
    return np.asarray(places[np.diff(rows[places], prepend=NO_CALL) != 0])


class Matcher:
    def __init__(self) -> None:
        self.calls = np.empty(0, CALL)  # not yet settled
        self.captures = 0
        self._work = self._overheads = np.empty(0, WORK)
        self._given_up = np.empty(0, CALL)
        self.launches_without_record = 0

    def add(self, calls: np.ndarray, work: np.ndarray) -> None:
        if not len(calls) and not len(work):
            return
        roles = calls["role"]
        # A capture ends also when its last call fails.
        steps = ((roles == Role.BEGIN_CAPTURE) & (calls["result"] == 0)).astype(int) - (
            roles == Role.END_CAPTURE
        )
        depth = self.captures + np.cumsum(steps)
        depth -= np.minimum(np.minimum.accumulate(depth), 0)
        self.captures = int(depth[-1]) if len(depth) else self.captures
        # During a capture, calls only describe a graph. Another stream's real work still has its records.
        calls, work = calls.copy(), work.copy()
        calls["id"] = work["id"] = MISSING
        calls["event"][(depth > 0) & np.isin(roles, (Role.RECORD, Role.STREAM_WAIT))] = 0
        calls["result"][(depth > 0) & np.isin(roles, MAKE_WORK) & (calls["result"] == 0)] = _MAYBE_CAPTURED
        self.calls = np.concatenate([self.calls, calls])
        is_work = work["overhead"] == 0
        self._work = np.concatenate([self._work, work[is_work]])
        self._overheads = np.concatenate([self._overheads, work[~is_work & (work["end_ns"] != MISSING)]])

    def settle(self, complete_before_ns: int, everything: bool) -> Settled:
        """Takes the calls up to the first whose work may still come."""
        if not len(self.calls) and not len(self._work) and not len(self._overheads):
            return Settled(self.calls, *(self._work, np.empty(0, np.int64)) * 2)
        self._recall()
        calls, work = self.calls, self._work
        rows = _rows_of(work["correlation"], calls)
        has_work = np.bincount(rows[rows != NO_CALL], minlength=len(calls)) > 0
        is_simple = (calls["role"] == Role.LAUNCH) & (calls["end_ns"] - calls["start_ns"] < LONG_LAUNCH_NS)
        age_ns = complete_before_ns - calls["end_ns"]
        expects = np.isin(calls["role"], MAKE_WORK) & (calls["result"] <= 0)
        is_sure = expects & (calls["result"] == 0)
        waited = age_ns > np.where(is_sure & ~has_work, PATIENCE_NS, 0)
        is_open = expects & ~waited & ~(is_simple & has_work)  # other calls can have several records
        count = len(calls) if everything or not is_open.any() else int(is_open.argmax())

        given_up = calls[:count][(is_sure & ~has_work)[:count]]
        self._given_up = np.concatenate([self._given_up, given_up])[-_REMEMBERED:]
        self.launches_without_record += int((given_up["role"] == Role.LAUNCH).sum())
        is_stray = everything | (work["end_ns"] < complete_before_ns - PATIENCE_NS)
        is_stray |= work["stream"] == UNKNOWN  # a migration has no call to wait for
        taken = np.where(rows == NO_CALL, is_stray, rows < count)
        order = np.flatnonzero(taken)[np.lexsort((work["start_ns"][taken], rows[taken]))]
        self.calls, self._work = calls[count:], work[~taken]
        overheads = self._take_overheads(calls, count, complete_before_ns)
        return Settled(calls[:count], work[order], rows[order], *overheads)

    def overtake(self, now_ns: int, take_ids: Callable[[int], range]) -> tuple[Settled, int]:
        """Unsettled calls, their newly shown work, and the first of them that was not numbered before.

        One unfinished record holds a whole buffer back, for as long as its kernel runs. So that ids still
        follow the calls, each call keeps two, for its command and for its wait. A graph may need any number.
        """
        calls, work, count, first = self.calls, self._work, 0, 0
        rows = places = np.empty(0, np.int64)
        if len(calls) and len(work) and calls["end_ns"][0] < now_ns - HELD_NS:
            rows = _rows_of(work["correlation"], calls)
            limit = np.append(calls["role"] == Role.GRAPH, True).argmax()
            count = 1 + int(rows[rows < limit].max(initial=NO_CALL))
            first = min(count, 1 + int(np.flatnonzero(calls["id"] != MISSING).max(initial=-1)))
            calls["id"][first:count] = take_ids(2 * (count - first))[::2]
            places = first_records(work, rows, calls)
            work["id"][places] = calls["id"][rows[places]]
        return Settled(calls[:count], work[places], rows[places], work[:0], rows[:0]), first

    def _take_overheads(
        self, calls: np.ndarray, count: int, complete_before_ns: int
    ) -> tuple[np.ndarray, np.ndarray]:
        overheads = self._overheads
        rows = _rows_of(overheads["correlation"], calls)
        taken = (rows != NO_CALL) & (rows < count)
        is_stray = (rows == NO_CALL) & (overheads["end_ns"] < complete_before_ns - PATIENCE_NS)
        self._overheads = overheads[~taken & ~is_stray]
        return overheads[taken], rows[taken]

    def _recall(self) -> None:
        """Reopens calls whose records came after all."""
        if len(self._given_up) and len(self._work):
            late = np.isin(self._given_up["correlation"], self._work["correlation"])
            self.launches_without_record -= int((self._given_up["role"][late] == Role.LAUNCH).sum())
            self.calls = np.concatenate([self._given_up[late], self.calls])
            self._given_up = self._given_up[~late]

    def open_work(self) -> np.ndarray:
        """Unsettled calls that may have put work on a device."""
        return np.asarray(self.calls[np.isin(self.calls["role"], MAKE_WORK) & (self.calls["result"] <= 0)])

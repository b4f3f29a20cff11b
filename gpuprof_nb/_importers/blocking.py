"""Calls that are not named as waits, and yet held the host until the device had got that far."""

import re

import numpy as np

from gpuprof_nb._importers import call_kinds
from gpuprof_nb._importers.joining import pick
from gpuprof_nb._importers.trace import Columns
from gpuprof_nb._model.calls import LONG_CALL_NS, has_got_going
from gpuprof_nb._model.records import MISSING

_UNSAID, _PAGEABLE, _PINNED, _ON_DEVICE = range(4)
_MEMORY = {
    _PAGEABLE: re.compile("Pageable"),
    _ON_DEVICE: re.compile("DtoD|PtoP|DEVICE_TO_DEVICE|Memset|fillBuffer"),
    _PINNED: re.compile("Pinned"),
}


def memory_of(copy: str) -> int:
    return next((memory for memory, sign in _MEMORY.items() if sign.search(copy)), _UNSAID)


def blocked_copies(work: Columns, calls: Columns, memory: np.ndarray) -> np.ndarray:
    """Which commands their own call waited for. `memory` is `memory_of` each one's name."""
    role, returned = pick(calls["role"], work["call"]), pick(calls["end"], work["call"], 0)
    called = pick(calls["start"], work["call"], 0)
    is_long = returned - called >= LONG_CALL_NS
    has_ended = work["end"] <= returned
    has_begun = has_got_going(called, returned, work["start"])
    now = (role == call_kinds.COPY_NOW) & np.where(memory == _ON_DEVICE, has_ended, has_begun)
    # An asynchronous copy of pinned memory may begin or end within its call by chance.
    may_block = (memory == _PAGEABLE) | ((memory == _UNSAID) & is_long)
    return np.asarray(
        (work["end"] != MISSING) & (now | ((role == call_kinds.COPY_ASYNC) & may_block & has_begun))
    )


def mark_hidden_waits(work: Columns, calls: Columns) -> None:
    """Gives a wait's role to a free, or a call with no recorded copy, during which a command ended."""
    role, is_long = calls["role"], calls["end"] - calls["start"] >= LONG_CALL_NS
    ends = np.sort(work["end"])
    rows = np.flatnonzero(np.isin(role, (call_kinds.FREE, call_kinds.COPY_NOW)) & is_long)
    rows = rows[~np.isin(rows, work["call"])]
    rows = rows[
        np.searchsorted(ends, calls["end"][rows], "right")
        > np.searchsorted(ends, calls["start"][rows], "right")
    ]
    role[rows] = np.where(role[rows] == call_kinds.FREE, call_kinds.SYNC_DEVICE, call_kinds.SYNC_STREAM)

"""From the driver's typed values to rows of numbers, a whole read at a time."""

import ctypes
from typing import NamedTuple

import numpy as np

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.groups import Group, Nature
from gpuprof_nb._backends.protocols import UnavailableError

_MEMBERS = {
    abi.ZET_VALUE_TYPE_UINT32: "u4",
    abi.ZET_VALUE_TYPE_UINT64: "u8",
    abi.ZET_VALUE_TYPE_FLOAT32: "f4",
    abi.ZET_VALUE_TYPE_FLOAT64: "f8",
    abi.ZET_VALUE_TYPE_BOOL8: "u1",
}
TYPED_VALUE = np.dtype(
    {
        "names": ["type", *_MEMBERS.values()],
        "formats": ["i4", *_MEMBERS.values()],
        "offsets": [0, *[abi.zet_typed_value_t.value.offset] * len(_MEMBERS)],
        "itemsize": ctypes.sizeof(abi.zet_typed_value_t),
    }
)
_BY_TIMER = 1  # a bit of ReportReason


def numbers(typed: np.ndarray) -> np.ndarray:
    """NaN for a type that is not known."""
    values, types = np.full(typed.shape, np.nan), typed["type"].copy()
    for code, member in _MEMBERS.items():
        if (chosen := types == code).any():
            with np.errstate(invalid="ignore"):  # another member's bits may be no number
                np.copyto(values, typed[member], where=chosen)
    return values


class Rows(NamedTuple):
    """Times are the device's."""

    ends_ns: np.ndarray
    values: np.ndarray  # a column for each of the group's metrics
    gaps_ns: np.ndarray  # the start and end of each time for which there is no row


class Decoder:
    """A report holds what happened since the one before, and is stamped with the end of that time."""

    def __init__(self, group: Group, period_ns: int, first_due_ns: int) -> None:
        self._group, self._period_ns = group, period_ns
        self._positions = [column.position for column in group.columns]
        natures = np.array([column.nature.value for column in group.columns])
        self._is_level, self._is_time = natures == Nature.LEVEL.value, natures == Nature.TIME.value
        scales = np.array([column.scale for column in group.columns])
        self._scales = np.where(natures == Nature.COUNT.value, 1e9, scales)
        self._has_begun = self._names_timer = False
        self._newest_ns = self._row_ended_ns = first_due_ns
        self._unfinished = np.empty((0, len(self._positions)))

    def decode(self, typed: np.ndarray, ends_ns: np.ndarray) -> Rows:
        """`typed` has a row for each report, and at least one."""
        windows = np.diff(ends_ns, prepend=self._newest_ns)
        if (windows[0 if self._has_begun else 1 :] < 0).any():
            raise UnavailableError("the reports' times run backwards.")
        self._newest_ns = int(ends_ns[-1])
        totals = numbers(typed[:, self._positions])
        totals *= np.where(self._is_level, windows[:, None], 1)

        # A switch of context or of frequency writes a report too. Those join the timer's next one.
        closes = np.ones(len(windows), bool)
        if self._group.reason is not None:
            by_timer = (typed["u8"][:, self._group.reason] & np.uint64(_BY_TIMER)) > 0
            self._names_timer |= bool(by_timer.any())
            closes = by_timer if self._names_timer else windows > 0.9 * self._period_ns
        totals = np.concatenate([self._unfinished, totals])
        lasts = np.flatnonzero(closes)
        afters = np.append(0, lasts + len(self._unfinished) + 1)
        self._unfinished = totals[afters[-1] :]
        if not len(lasts):
            return Rows(ends_ns[:0], np.empty((0, len(self._group.metrics))), np.empty((0, 2), np.int64))
        totals = totals[: afters[-1]]
        if len(totals) > len(lasts):
            totals = np.add.reduceat(totals, afters[:-1])
        return self._rows(ends_ns[lasts], totals)

    def _rows(self, ends_ns: np.ndarray, totals: np.ndarray) -> Rows:
        starts_ns = np.append(self._row_ended_ns, ends_ns[:-1])
        self._row_ended_ns = int(ends_ns[-1])
        windows = ends_ns - starts_ns
        # Over a gap a counter may have wrapped, so the report after one is dropped too.
        is_gap = windows > 1.5 * self._period_ns
        kept = ~is_gap & (windows > 0)
        # The driver reckons a stream's first report from the last one of the stream before.
        kept[0] &= self._has_begun
        self._has_begun = True
        values = totals[kept] * self._scales / np.where(self._is_time, 1, windows[kept, None])
        if self._group.idle is not None:
            values = np.insert(values, 2, np.maximum(0, 100 - values[:, 0] - values[:, 1]), axis=1)
        return Rows(ends_ns[kept], values, np.column_stack([starts_ns, ends_ns])[is_gap])

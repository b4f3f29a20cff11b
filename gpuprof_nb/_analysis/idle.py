"""Which time is the user's, and when in it no device ran anything."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import Intervals, length, overlaps, sweep, union, without
from gpuprof_nb._model.missing import is_of_ranks, missing_from, own_spans
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain


def whole_span(recording: Recording) -> Intervals:
    start_ns, end_ns = np.clip(recording.selected_ns or (0, recording.duration_ns), 0, recording.duration_ns)
    return np.array([start_ns]), np.array([end_ns])


class _HeldUp(NamedTuple):
    spans: np.ndarray


def _held_up(recording: Recording) -> _HeldUp:
    """A tracing library's own work costs no time while a device is still busy."""
    held, gaps = recording.overheads, idle_gaps(recording)
    *_, starts, ends = overlaps((plain(held["start_ns"]), plain(held["end_ns"])), (gaps.since, gaps.until))
    return _HeldUp(np.column_stack([starts, ends]))


def users_time(recording: Recording) -> Intervals:
    """Without the time between the cells that a dashboard monitors, and without the profiler's own."""
    ours = np.array(own_spans(recording), np.int64).reshape(-1, 2)
    if recording.tables.size("overheads"):
        ours = np.concatenate([ours, recording.tables.derived(_HeldUp, lambda: _held_up(recording)).spans])
    cells, span = recording.cells, whole_span(recording)
    between = without(span, union(plain(cells["start_ns"]), plain(cells["end_ns"])))
    return without(without(span, between) if len(cells) else span, union(ours[:, 0], ours[:, 1]))


def profiled_ns(recording: Recording) -> int:
    """What a share is a share of."""
    return length(*users_time(recording)) or recording.duration_ns


def watched(recording: Recording) -> Intervals:
    """The user's time in which every process was recorded."""
    found, workers = users_time(recording), recording.workers
    if is_of_ranks(recording):
        first, last = plain(workers["start_ns"]).max(), plain(workers["end_ns"]).min()
        return without(found, union(np.array([0, last]), np.array([first, recording.duration_ns])))
    return found


def unwatched(recording: Recording) -> Intervals:
    return without((np.array([0]), np.array([recording.duration_ns])), watched(recording))


def knows_idle_time(recording: Recording) -> bool:
    """A command without times, or one that is missing, may have filled any gap."""
    return not (missing_from(recording) or (compact(recording)["end_ns"] == MISSING).any())


class Gaps(NamedTuple):
    """The stretches in which no device ran anything."""

    since: np.ndarray
    until: np.ndarray
    # Rows of `commands`, or -1 at the two ends of the profile.
    before: np.ndarray
    after: np.ndarray


def idle_gaps(recording: Recording) -> Gaps:
    commands = compact(recording)
    times, rows = np.empty((2, len(commands) + 1), np.int64), np.empty((2, len(commands) + 1), np.int32)
    count, previous, latest = 0, -1, 0
    for order, starts, reach in sweep(commands["start_ns"], commands["end_ns"]):
        reach, order = np.maximum(reach, 0), np.append(previous, order)
        opens = np.flatnonzero(starts > reach[:-1])
        new = slice(count, count := count + len(opens))
        times[:, new], rows[:, new] = (reach[opens], starts[opens]), (order[opens], order[opens + 1])
        previous, latest = order[-1], reach[-1]
    times[:, count], rows[:, count] = (latest, recording.duration_ns), (previous, -1)
    count += int(recording.duration_ns > latest)
    return Gaps(*times[:, :count], *rows[:, :count])

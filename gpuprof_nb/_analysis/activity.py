"""The counters that follow from command records."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import spread, sweep, time_within, touched
from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.metrics import BUSY, COPY_BANDWIDTH, LAUNCHES, QUEUE_DEPTH
from gpuprof_nb._model.records import KINDS, MISSING, Unfinished

# The end of a command that is still in flight. One that ended without times has MISSING.
NOT_YET = 2**63 - 1
NEED_DEVICE_TIMES = (BUSY.name, COPY_BANDWIDTH.name, QUEUE_DEPTH.name)
_KERNEL, _COPY = KINDS.index("kernel"), KINDS.index("copy")


class Work(NamedTuple):
    """One device's commands, as columns."""

    kind: np.ndarray  # positions in KINDS
    enqueued_ns: np.ndarray
    start_ns: np.ndarray
    end_ns: np.ndarray
    bytes: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Work":
        return Work(*(column[rows] for column in self))

    def followed_by(self, later: "Work") -> "Work":
        return Work(*map(np.concatenate, zip(self, later, strict=True)))


def activity(work: Work, edges: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric's value in each window between `edges`."""
    widths = np.diff(edges)
    busy, launched, copied, waiting = np.zeros((4, len(widths)))
    for _, starts, reach in sweep(work.start_ns, work.end_ns):
        if len(starts):
            windows, near = touched(edges, starts[0], reach[-1])
            busy[windows] += time_within(
                np.minimum(np.maximum(starts, reach[:-1]), reach[1:]), reach[1:], near
            )
    for part in map(work.take, chunks(len(work.kind))):
        # With no known call, a command was in the queue at least while it ran.
        queued = np.where(part.enqueued_ns == MISSING, part.start_ns, part.enqueued_ns)
        left = np.maximum(part.end_ns, queued)
        windows, near = touched(edges, queued.min(), left.max())
        waiting[windows] += time_within(queued, left, near)
        launches = np.sort(part.enqueued_ns[part.kind == _KERNEL], kind="stable")
        launched[windows] += np.diff(np.searchsorted(launches, near))
        copies = part.take(np.flatnonzero(part.kind == _COPY))
        copies = copies.take((copies.start_ns != MISSING) & (copies.bytes != MISSING))
        if len(copies.kind):
            ends = np.maximum(copies.end_ns, copies.start_ns + 1)
            windows, near = touched(edges, copies.start_ns.min(), ends.max())
            copied[windows] += spread(copies.start_ns, ends, near, copies.bytes / (ends - copies.start_ns))
    return {
        BUSY.name: 100 * busy / widths,
        LAUNCHES.name: 1e9 * launched / widths,
        COPY_BANDWIDTH.name: 1e9 * copied / widths,
        QUEUE_DEPTH.name: waiting / widths,
    }


def peak_levels(times: np.ndarray, levels: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The highest value in each window of a counter that takes each of `levels` at its time."""
    peaks = np.append(0.0, levels)[np.searchsorted(times, edges[:-1], "right")]
    inside = (times > edges[0]) & (times <= edges[-1])
    np.maximum.at(peaks, np.searchsorted(edges, times[inside], "left") - 1, levels[inside])
    return np.asarray(peaks)


def known_until(device: str, unfinished: Iterable[Unfinished], as_of_ns: int) -> int:
    """Up to when the device's activity is settled: a running command shows its start only when it ends."""
    running = [item.since_ns for item in unfinished if item.may_be_running and item.site.device == device]
    return min([as_of_ns, *running])

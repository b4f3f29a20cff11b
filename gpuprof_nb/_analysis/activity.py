"""The counters that follow from command records."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.intervals import spread, union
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


def activity(work: Work, edges: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric's value in each window between `edges`."""
    widths = np.diff(edges)
    timed = work.start_ns != MISSING
    launched = np.searchsorted(edges, work.enqueued_ns[work.kind == _KERNEL], "right")
    copies = timed & (work.kind == _COPY) & (work.bytes != MISSING)
    copy_starts = work.start_ns[copies]
    copy_ends = np.maximum(work.end_ns[copies], copy_starts + 1)
    bytes_per_ns = work.bytes[copies] / (copy_ends - copy_starts)
    # With no known call, a command was in the queue at least while it ran.
    queued = np.where(work.enqueued_ns == MISSING, work.start_ns, work.enqueued_ns)
    return {
        BUSY.name: 100 * spread(*union(work.start_ns[timed], work.end_ns[timed]), edges) / widths,
        LAUNCHES.name: 1e9 * np.bincount(launched, minlength=len(edges) + 1)[1:-1] / widths,
        COPY_BANDWIDTH.name: 1e9 * spread(copy_starts, copy_ends, edges, bytes_per_ns) / widths,
        QUEUE_DEPTH.name: spread(queued, work.end_ns, edges) / widths,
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

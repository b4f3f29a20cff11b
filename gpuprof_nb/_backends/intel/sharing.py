"""A device has one streamer. The first profile opens it, every running one reads it, the last closes it."""

import threading
import time
from dataclasses import dataclass, field

import numpy as np

from gpuprof_nb._backends.intel.groups import Group, groups_of
from gpuprof_nb._backends.intel.inventory import Gpu
from gpuprof_nb._backends.intel.loader import CallError, LevelZero
from gpuprof_nb._backends.intel.permission import with_cure
from gpuprof_nb._backends.intel.streamer import Piece, Streamer
from gpuprof_nb._backends.protocols import Absent, Block, Opened, UnavailableError
from gpuprof_nb._model.metrics import Metric

# The kernel hands reports over every few milliseconds, so the last ones have to be waited for.
_LAST_WAIT_S, _LAST_POLL_S = 0.25, 0.002
_IN_USE = "Another process may be sampling them, such as VTune, unitrace or another notebook."

_lock = threading.Lock()  # over `_open`, and over each opening and closing


@dataclass
class _Shared:
    streamer: Streamer
    readers: list["MetricStream"] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    failure: Exception | None = None

    def read(self) -> None:
        with self.lock:
            try:
                for piece in self.streamer.read() if self.failure is None else ():
                    for reader in self.readers:
                        reader.unread.append(piece)
            except Exception as error:
                self.failure = error


_open: dict[str, _Shared] = {}


class MetricStream:
    """One profile's share."""

    def __init__(self, gpu: Gpu, shared: _Shared) -> None:
        self.device, self._uuid, self._shared = gpu.label, gpu.uuid, shared
        self.metrics = shared.streamer.group.metrics
        self.resolution_ns = shared.streamer.period_ns
        self.unread: list[Piece] = []
        self._is_warned = self._has_counted = False
        with shared.lock:
            shared.readers.append(self)

    def take_block(self, since_ns: int, until_ns: int | None) -> Block:
        shared, deadline = self._shared, time.monotonic() + _LAST_WAIT_S
        shared.read()
        while until_ns is not None and shared.streamer.newest_ns < until_ns and shared.failure is None:
            is_late = time.monotonic() > deadline
            time.sleep(_LAST_POLL_S)
            shared.read()
            if is_late:
                break
        with shared.lock:
            pieces, self.unread, newest_ns = self.unread, [], shared.streamer.newest_ns
        # What was read before a failure is kept: the failure waits for the next call, if there is one.
        if shared.failure is not None and not pieces:
            raise shared.failure
        gaps = [piece.gaps for piece in pieces]
        if until_ns is not None and newest_ns < until_ns:
            gaps.append(np.array([[newest_ns, until_ns]]))
        times = np.concatenate([piece.times for piece in pieces])
        first, last = np.searchsorted(times, [since_ns, until_ns or np.iinfo(np.int64).max], "right")
        values = np.concatenate([piece.values for piece in pieces])
        lost = self._lost(pieces, np.concatenate(gaps), since_ns, until_ns)
        return Block(times[first:last], values[first:last], lost)

    def _lost(self, pieces: list[Piece], gaps: np.ndarray, since_ns: int, until_ns: int | None) -> int:
        """The driver does not say how much it dropped, but the gaps do."""
        lost = int(np.round(np.diff(np.clip(gaps, since_ns, until_ns)) / self.resolution_ns).sum())
        self._is_warned |= any((piece.warned_at_ns or 0) > since_ns for piece in pieces)
        self._has_counted |= bool(len(gaps))
        is_unexplained = until_ns is not None and self._is_warned and not self._has_counted
        return lost + is_unexplained

    def close(self) -> None:
        with _lock, self._shared.lock:
            self._shared.readers.remove(self)
            if not self._shared.readers:
                del _open[self._uuid]
                self._shared.streamer.close()


def _join(level_zero: LevelZero, gpu: Gpu, group: Group) -> MetricStream:
    with _lock:
        if gpu.uuid not in _open:
            _open[gpu.uuid] = _Shared(Streamer(level_zero, level_zero.device(gpu.uuid), group))
        return MetricStream(gpu, _open[gpu.uuid])


def open_stream(level_zero: LevelZero, gpu: Gpu, group: str, wanted: list[str]) -> Opened:
    metrics: tuple[Metric, ...] = ()
    try:
        own = next(groups_of(level_zero, level_zero.device(gpu.uuid).handle, group), None)
        if own is None:
            raise UnavailableError(f"the driver no longer lists the group {group}.")
        metrics = tuple(metric for metric in own.metrics if metric.name in wanted)
        stream = _join(level_zero, gpu, own)
        if {metric.name for metric in metrics} <= {metric.name for metric in stream.metrics}:
            return stream
        stream.close()
        cause = "a running profile samples another group, and a device has one at a time."
    except CallError as error:
        cause = with_cure(error, _IN_USE)
    except UnavailableError as error:
        cause = str(error)
    reason = f"The hardware counters of {gpu.label} cannot be sampled: {cause}"
    return Absent(gpu.label, metrics, reason, note=reason)

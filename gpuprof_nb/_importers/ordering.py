"""Telling `StreamOrder` a trace's calls, and inferring what a wait was for where the trace does not say."""

from array import array
from typing import NamedTuple

import numpy as np

from gpuprof_nb._capture.stream_order import Command, Stream, StreamOrder
from gpuprof_nb._importers import call_kinds
from gpuprof_nb._importers.joining import pick, rows_of
from gpuprof_nb._importers.trace import NOTHING, Columns
from gpuprof_nb._model.calls import SKEW_NS
from gpuprof_nb._model.records import MISSING

_COMMAND = -1


class _Step(NamedTuple):
    """A command or a synchronising call."""

    role: int
    id: int
    process: int
    thread: int
    correlation: int
    device: int
    queue: int
    record: int
    start: int
    end: int


class Ordering:
    def __init__(self) -> None:
        self.pairs = array("q")  # id, after
        self.inferred = 0  # waits whose command was told by its timing
        self.unknown = 0  # waits and stream waits with no known target

    def follow(self, work: Columns, calls: Columns, syncs: Columns) -> None:
        """`work` is sorted by id. `calls` has the `role` of each call, and its `id` if it is a wait."""
        steps = _steps(work, calls, syncs)
        for process in np.unique(steps[_Step._fields.index("process")]):
            mine = steps[:, steps[_Step._fields.index("process")] == process].T
            follower = _Follower(self, syncs)
            for rows in np.array_split(mine, 1 + len(mine) // 2**14):
                for row in rows.tolist():
                    follower.take(_Step._make(row))
                self.pairs.extend(
                    one for pair in follower.order.take_pairs() if pair[1] < pair[0] for one in pair
                )


def _steps(work: Columns, calls: Columns, syncs: Columns) -> np.ndarray:
    is_awaited = (calls["role"] == call_kinds.RECORD) & np.isin(calls["correlation"], syncs["record"])
    rows = np.flatnonzero(np.isin(calls["role"], (*call_kinds.SYNCS, call_kinds.STREAM_WAIT)) | is_awaited)
    # A command with neither a stream nor a time has no place in the order.
    placed = np.flatnonzero((work["queue"] != MISSING) | (work["start"] != MISSING))
    if not len(rows) or not len(work["id"]):
        return np.empty((len(_Step._fields), 0), np.int64)
    placed = _at_edges(work, placed, np.sort(calls["start"][rows]))
    sync = rows_of(syncs["correlation"], calls["correlation"][rows])
    of_calls = {
        "device": pick(syncs["device"], sync, NOTHING),
        "queue": pick(syncs["queue"], sync),
        "record": pick(syncs["record"], sync),
    }
    of_work = {"role": np.full(len(placed), _COMMAND), "record": np.full(len(placed), MISSING)}
    # Older traces count whole microseconds; calls within one are in the order of their correlation ids.
    times = np.concatenate([work["moment"][placed], calls["start"][rows]])
    order = np.lexsort((np.concatenate([work["correlation"][placed], calls["correlation"][rows]]), times))
    steps = np.empty((len(_Step._fields), len(order)), np.int64)
    for column, name in zip(steps, _Step._fields, strict=True):
        first = of_work[name] if name in of_work else work[name][placed]
        column[:] = np.concatenate([first, of_calls[name] if name in of_calls else calls[name][rows]])[order]
    return steps


def _at_edges(work: Columns, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Between two of these times, only the first and last commands of a stream or thread matter."""
    # One at the very time of a call may be on either side of it.
    before, after = (np.searchsorted(times, work["moment"][rows], side) for side in ("left", "right"))
    kept = before != after
    for keys in (("device", "queue", "process"), ("thread", "process")):
        columns = [work[key][rows] for key in keys]
        order = np.lexsort(columns)
        changes = np.any([np.diff(own[order]) != 0 for own in (*columns, before, after)], axis=0)
        start = work["start"][rows[order]]
        if "queue" in keys:  # one that was enqueued before the trace began comes among later ones
            changes |= start[1:] < start[:-1]
        kept[order] |= np.append(changes, True)[: len(rows)] | np.append(True, changes)[: len(rows)]
    return np.asarray(rows[kept])


class _Follower:
    """One process."""

    def __init__(self, result: Ordering, syncs: Columns) -> None:
        self._result = result
        # Only the call that waits for an event says on which stream it was recorded.
        waited = syncs["record"] != MISSING
        targets = zip(syncs["device"][waited].tolist(), syncs["source"][waited].tolist(), strict=True)
        self._sources = dict(zip(syncs["record"][waited].tolist(), targets, strict=True))
        self.order = StreamOrder()
        self._last_of_thread: dict[int, Command] = {}
        self._devices: set[int] = set()

    def take(self, step: _Step) -> None:
        order, stream = self.order, (step.device, step.queue)
        if step.role == _COMMAND:
            command = self._last_of_thread[step.thread] = Command(step.id, stream, step.start, step.end)
            order.enqueue(command, command)
            self._devices.add(step.device)
        elif step.role == call_kinds.RECORD:
            if step.correlation in self._sources:  # it may be another device's stream
                order.record(step.correlation, order.find(*self._sources[step.correlation]))
        elif step.role == call_kinds.STREAM_WAIT:
            if step.queue != MISSING:
                order.wait_for_event(stream, step.record)
            if step.device == NOTHING and not order.of_event(step.record):
                self._result.unknown += 1  # with a device, the event is older than the trace
        elif order.last:
            # What began only after the wait had returned was not waited for.
            until = step.end + SKEW_NS * (step.role == call_kinds.SYNC_STREAM and step.queue != MISSING)
            order.depend(step.id, (one for one in self._awaited(step, stream) if one.start_ns <= until))

    def _awaited(self, wait: _Step, stream: Stream) -> list[Command]:
        order = self.order
        if wait.role == call_kinds.SYNC_DEVICE and (wait.device != NOTHING or len(self._devices) == 1):
            device = wait.device or next(iter(self._devices))
            commands = order.of_device(device, wait.thread)
            order.drain(device, wait.thread, wait.id)
            return commands
        if wait.role == call_kinds.SYNC_STREAM and wait.queue != MISSING:
            return order.ahead_of(order.find(*stream))  # rocprofv3 names no device
        if wait.role == call_kinds.SYNC_EVENT and wait.device != NOTHING:
            return order.of_event(wait.record)
        if wait.role == call_kinds.SYNC_STREAM and len(order.last) == 1:
            return [command for command in order.last.values() if command.end_ns <= wait.end]
        last = self._last_of_thread.get(wait.thread)
        if last is not None and wait.start < last.end_ns <= wait.end:
            self._result.inferred += 1
            return [last]
        self._result.unknown += 1
        return []

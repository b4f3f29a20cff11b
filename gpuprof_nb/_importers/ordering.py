"""What each wait and each command had to follow, from the synchronising calls."""

from array import array
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpuprof_nb._importers import call_kinds
from gpuprof_nb._importers.joining import pick, rows_of
from gpuprof_nb._importers.trace import NOTHING, Columns
from gpuprof_nb._model.records import MISSING

Stream = tuple[int, int]  # device, queue
_COMMAND = -1


class _Step(NamedTuple):
    """A command or a synchronising call."""

    role: int
    id: int
    process: int
    thread: int
    link: int
    device: int
    queue: int
    record: int
    start: int
    end: int


class Ordering:
    """Follows the host's calls in order, remembering the last command of each stream."""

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


def _steps(work: Columns, calls: Columns, syncs: Columns) -> np.ndarray:
    rows = np.flatnonzero(
        np.isin(calls["role"], (*call_kinds.SYNCS, call_kinds.RECORD, call_kinds.STREAM_WAIT))
    )
    # A command with neither a stream nor a time has no place in the order.
    placed = np.flatnonzero((work["queue"] != MISSING) | (work["start"] != MISSING))
    if not len(rows) or not len(work["id"]):
        return np.empty((len(_Step._fields), 0), np.int64)
    sync = rows_of(syncs["link"], calls["link"][rows])
    of_calls = {
        "device": pick(syncs["device"], sync, NOTHING),
        "queue": pick(syncs["queue"], sync),
        "record": pick(syncs["record"], sync),
    }
    of_work = {"role": np.full(len(placed), _COMMAND), "record": np.full(len(placed), MISSING)}
    # Older traces count whole microseconds; calls within one are in the order of their links.
    times = np.concatenate([work["moment"][placed], calls["start"][rows]])
    order = np.lexsort((np.concatenate([work["link"][placed], calls["link"][rows]]), times))
    steps = np.empty((len(_Step._fields), len(order)), np.int64)
    for column, name in zip(steps, _Step._fields, strict=True):
        first = of_work[name] if name in of_work else work[name][placed]
        column[:] = np.concatenate([first, of_calls[name] if name in of_calls else calls[name][rows]])[order]
    return steps


class _Follower:
    """One process."""

    def __init__(self, result: Ordering, syncs: Columns) -> None:
        self._result = result
        # Only the call that waits for an event says on which stream it was recorded.
        waited = syncs["record"] != MISSING
        targets = zip(syncs["device"][waited].tolist(), syncs["source"][waited].tolist(), strict=True)
        self._sources = dict(zip(syncs["record"][waited].tolist(), targets, strict=True))
        self._last: dict[Stream, _Step] = {}
        self._devices: dict[int, set[int]] = defaultdict(set)  # by queue
        self._held: dict[Stream, set[_Step]] = defaultdict(set)  # what a stream's next command must follow
        self._events: dict[int, set[_Step]] = {}
        self._last_of_thread: dict[int, _Step] = {}
        self._synced: dict[tuple[int, int], int] = {}  # the latest device wait, by thread and device
        self._used: set[int] = set()

    def take(self, step: _Step) -> None:
        if step.role == _COMMAND:
            self._command(step)
        elif step.role == call_kinds.RECORD:
            if step.link in self._sources:
                self._events[step.link] = self._ahead(self._stream(*self._sources[step.link]))
        elif step.role == call_kinds.STREAM_WAIT:
            if step.record in self._events and step.queue != MISSING:
                self._held[step.device, step.queue] |= self._events[step.record]
            elif step.device == NOTHING:  # otherwise the event is older than the trace
                self._result.unknown += 1
        else:
            # What began only after the wait had returned was not waited for.
            self._add(step, {command for command in self._awaited(step) if command.start <= step.end})

    def _add(self, step: _Step, commands: set[_Step]) -> None:
        for after in sorted(command.id for command in commands if command.id < step.id):
            self._result.pairs.extend((step.id, after))

    def _command(self, step: _Step) -> None:
        stream = step.device, step.queue
        if held := self._held.pop(stream, None):
            self._add(step, {command for command in held if (command.device, command.queue) != stream})
        last = self._last.get(stream, step)
        # One that was enqueued before the trace began is placed by its start, among later ones.
        self._last[stream] = last if last.start > step.start != MISSING else step
        self._last_of_thread[step.thread] = step
        self._devices[step.queue].add(step.device)
        self._used.add(step.device)

    def _stream(self, device: int, queue: int) -> Stream:
        """An event may come from another device's stream, and rocprofv3 names no device."""
        devices = self._devices[queue]
        return (next(iter(devices)) if len(devices) == 1 else device), queue

    def _ahead(self, stream: Stream) -> set[_Step]:
        """What must end before the stream is idle."""
        return self._held.get(stream, set()) | ({self._last[stream]} if stream in self._last else set())

    def _awaited(self, wait: _Step) -> set[_Step]:
        if not self._last:
            return set()
        if wait.role == call_kinds.SYNC_DEVICE and (wait.device != NOTHING or len(self._used) == 1):
            return self._since_last_sync(wait, wait.device or next(iter(self._used)))
        if wait.role == call_kinds.SYNC_STREAM and wait.queue != MISSING:
            return self._ahead(self._stream(wait.device, wait.queue))
        if wait.role == call_kinds.SYNC_EVENT and wait.device != NOTHING:
            return self._events.get(wait.record, set())
        last = self._last_of_thread.get(wait.thread)
        if wait.role == call_kinds.SYNC_STREAM and len(self._last) == 1:
            return {command for command in self._last.values() if command.end <= wait.end}
        if last is not None and wait.start < last.end <= wait.end:
            self._result.inferred += 1
            return {last}
        self._result.unknown += 1
        return set()

    def _since_last_sync(self, wait: _Step, device: int) -> set[_Step]:
        """The last command of each stream, but for streams that this thread has already seen to their end."""
        since = self._synced.get((wait.thread, device), -1)
        self._synced[wait.thread, device] = wait.id
        return {last for (own, _), last in self._last.items() if own == device and last.id > since}

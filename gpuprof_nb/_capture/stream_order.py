"""What each command and each wait had to follow, by the rules of CUDA's and HIP's streams.

Tracers and importers tell it the host's calls in order. Order within one stream is implied, and not listed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpuprof_nb._model.records import MISSING

Stream = tuple[Hashable, Hashable]  # device and queue


class Command(NamedTuple):
    id: int
    stream: Stream
    start_ns: int = MISSING
    end_ns: int = MISSING


# A stream's first and last command between two calls that synchronise. Those in between need no telling.
Run = tuple[Command, Command]


class StreamOrder:
    """A command stands for the earlier ones of its stream too, so each answer has one for a stream."""

    def __init__(self) -> None:
        self.last: dict[Stream, Command] = {}
        self._pairs: list[tuple[int, int]] = []
        self._held: defaultdict[Stream, dict[Stream, Command]] = defaultdict(dict)  # for its next command
        self._events: dict[Hashable, list[Command]] = {}
        self._devices: defaultdict[Hashable, set[Hashable]] = defaultdict(set)  # by queue
        self._implicit: defaultdict[Stream, set[Stream]] = defaultdict(set)  # those that it always follows
        self._drained: dict[tuple[Hashable, Hashable], int] = {}  # the latest wait, by device and thread

    def take_pairs(self) -> list[tuple[int, int]]:
        """The new rows of `dependencies`."""
        pairs, self._pairs = self._pairs, []
        return pairs

    def depend(self, later: int, commands: Iterable[Command]) -> None:
        self._pairs += [(later, after) for after in sorted(command.id for command in commands)]

    def make_blocking(self, stream: Stream, null: Stream) -> None:
        """It was made without the non-blocking flag, so it and the null stream follow each other."""
        self._implicit[stream].add(null)
        self._implicit[null].add(stream)

    def enqueue(self, first: Command, last: Command) -> None:
        stream = first.stream
        self._follow_implicit(stream)
        self.depend(first.id, self._held.pop(stream, {}).values())
        # One that was enqueued before a trace began is known only by its start, and comes among later ones.
        if not self.last.get(stream, last).start_ns > last.start_ns != MISSING:
            self.last[stream] = last
        self._devices[stream[1]].add(stream[0])

    def enqueue_graph(self, stream: Stream, runs: list[Run]) -> None:
        """Its branches may have streams of their own, but it starts and ends as one command of `stream`."""
        before = self.ahead_of(stream)
        for first, last in runs:
            self._hold(first.stream, before)
            self.enqueue(first, last)
        if runs:
            self._held.pop(stream, None)
            self._hold(stream, (last for _, last in runs))

    def record(self, event: Hashable, stream: Stream) -> None:
        self._follow_implicit(stream)
        self._events[event] = self.ahead_of(stream)

    def wait_for_event(self, stream: Stream, event: Hashable) -> None:
        self._hold(stream, self.of_event(event))

    def forget_event(self, event: Hashable) -> None:
        self._events.pop(event, None)

    def forget_stream(self, stream: Stream) -> None:
        self.last.pop(stream, None)
        self._held.pop(stream, None)
        self._devices.pop(stream[1], None)
        for other in self._implicit.pop(stream, ()):
            self._implicit[other].discard(stream)

    def find(self, device: Hashable, queue: Hashable) -> Stream:
        """For a call that may not know the stream's device: the only one with such a queue, or `device`."""
        devices = self._devices.get(queue, set())
        return next(iter(devices)) if len(devices) == 1 else device, queue

    def ahead_of(self, stream: Stream, is_null: bool = False) -> list[Command]:
        """What must end before the stream is idle. The null stream is idle only with the blocking ones."""
        if is_null:
            self._follow_implicit(stream)
        own = [self.last[stream]] if stream in self.last else []
        return [*self._held.get(stream, {}).values(), *own]

    def of_event(self, event: Hashable) -> list[Command]:
        return self._events.get(event, [])

    def of_device(self, device: Hashable, thread: Hashable = MISSING) -> list[Command]:
        """Each stream's last command, less those that `thread` has waited for with the whole device."""
        since = self._drained.get((device, thread), -1)
        return [last for (own, _), last in self.last.items() if own == device and last.id > since]

    def drain(self, device: Hashable, thread: Hashable, wait: int) -> None:
        """The thread has waited for the whole device."""
        self._drained[device, thread] = wait

    def _hold(self, stream: Stream, commands: Iterable[Command]) -> None:
        held = self._held[stream]
        for command in commands:
            if command.stream != stream and command.id >= held.get(command.stream, command).id:
                held[command.stream] = command

    def _follow_implicit(self, stream: Stream) -> None:
        if others := self._implicit.get(stream):
            # What is older than the stream's own last command, that command has followed already.
            since = self.last[stream].id if stream in self.last else -1
            lasts = (self.last[other] for other in others if other in self.last)
            self._hold(stream, (last for last in lasts if last.id > since))

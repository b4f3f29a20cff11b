"""What each wait and each command had to follow, from the calls that synchronise."""

from collections import defaultdict
from typing import NamedTuple

from gpuprof_nb._backends.nvidia.collector import UNKNOWN

Stream = tuple[int, int]  # device, and CUPTI's id of the stream


class Command(NamedTuple):
    id: int
    stream: Stream
    start_ns: int
    end_ns: int


class Order:
    """Follows the host's calls in order. Of a run of commands on one stream, it needs only the two ends."""

    def __init__(self) -> None:
        self.pairs: list[tuple[int, int]] = []  # id, after
        self._last: dict[Stream, Command] = {}
        self._held: defaultdict[Stream, set[Command]] = defaultdict(set)  # for the stream's next command
        self._events: dict[int, set[Command]] = {}
        self._drained: dict[tuple[int | None, int], int] = {}  # the latest wait, by thread and device

    def run(self, first: Command, last: Command) -> None:
        self._follow(first, self._held.pop(first.stream, set()))
        self._last[last.stream] = last

    def graph(self, stream: Stream, runs: list[tuple[Command, Command]]) -> None:
        """Its branches may have streams of their own, but it starts and ends as one command of `stream`."""
        stream = self._known(stream)
        before = self.ahead_of(stream)
        for first, last in runs:
            self._held[first.stream] |= before
            self.run(first, last)
        self._held[stream] = {last for _, last in runs if last.stream != stream} or set(
            () if runs else before
        )

    def record(self, event: int, stream: Stream) -> None:
        self._events[event] = self.ahead_of(stream)

    def hold(self, stream: Stream, event: int) -> None:
        held = self._held[self._known(stream)]
        newest = {command.stream: command for command in sorted(held | self.of_event(event))}
        held.clear()
        held.update(newest.values())

    def ahead_of(self, stream: Stream) -> set[Command]:
        """What must end before the stream is idle."""
        stream = self._known(stream)
        return self._held.get(stream, set()) | ({self._last[stream]} if stream in self._last else set())

    def of_event(self, event: int) -> set[Command]:
        return self._events.get(event, set())

    def of_device(self, device: int, thread: int | None = None, wait: int | None = None) -> set[Command]:
        """Each stream's last command. For a `wait`, less those that this thread has waited for already."""
        since = -1
        if wait is not None:
            since, self._drained[thread, device] = self._drained.get((thread, device), -1), wait
        return {last for (own, _), last in self._last.items() if own == device and last.id > since}

    def _follow(self, command: Command, earlier: set[Command]) -> None:
        self.pairs += [(command.id, one.id) for one in sorted(earlier) if one.stream != command.stream]

    def _known(self, stream: Stream) -> Stream:
        """A stream of another context than the caller's comes without its device."""
        if stream[0] != UNKNOWN:
            return stream
        return next((own for own in self._last if own[1] == stream[1]), stream)

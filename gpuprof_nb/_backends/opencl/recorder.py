"""On the consumer: turning the hooks' records into commands, waits and the dependencies between them.

Records name events by their handles' addresses. An address may be used again once its event is gone, but
the ring keeps records in order, so the newest owner is always the one that is meant.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gpuprof_nb._backends.callsite import Place
from gpuprof_nb._backends.opencl.calls import BARRIER, MARKER
from gpuprof_nb._backends.opencl.native import END, Between, Timer
from gpuprof_nb._backends.opencl.queues import Lane, TracedQueue
from gpuprof_nb._backends.protocols import Handler, Record
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._stream.batch import Batch, Catalog

Sizes = tuple[int, ...] | None


@dataclass
class _PollRun:
    """Status polls by one thread from one line, with no other traced call between them."""

    place: Place
    start_ns: int
    end_ns: int
    outstanding: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)


def _launch_sizes(global_size: Any, local_size: Any, in_groups: bool) -> tuple[Sizes, Sizes]:
    """In work items, as the device sees them."""
    outer = tuple(map(int, global_size))
    inner = None if local_size is None else tuple(map(int, local_size))
    if in_groups and inner:
        rank = max(len(outer), len(inner))
        outer, inner = ((*size, *[1] * (rank - len(size))) for size in (outer, inner))
        outer = tuple(groups * items for groups, items in zip(outer, inner, strict=True))
    return outer or None, inner or None


class Recorder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.batch = Batch()
        self._ids: dict[int, int] = {}  # by event address
        self._launch_sites: dict[tuple[Any, ...], tuple[int, bool]] = {}
        self._polls: dict[int, _PollRun] = {}  # by thread
        self.on_launch = Handler(self._take_launches, "opencl", "commands")
        self.on_call = Handler(self._take_calls, "opencl", "commands")
        self.on_wait = Handler(self._take_waits, "opencl", "waits")
        self.on_poll = Handler(self._take_polls, "opencl", "waits")
        self.on_finish_entered = Handler(self._note_tails, "opencl")

    def end_poll_runs(self) -> None:
        for thread in list(self._polls):
            self._end_poll_run(thread)

    def _take_launches(self, records: list[Record]) -> None:
        """The hot path: `_add_command`, with its usual case written out."""
        names: dict[int, str] = {}  # by id(), which is safe while `records` holds the kernels
        sites, ids, catalog = self._launch_sites, self._ids, self._catalog
        commands = self.batch.rows["commands"]
        for _, queue, event, fence, before, after, wait_list, thread, place, kernel, shape in records:
            name = names.get(id(kernel))
            if name is None:
                name = names[id(kernel)] = kernel.function_name
            lane = queue.lane
            key = (name, lane, thread, place, shape)
            try:
                site, empty = sites[key]
            except KeyError:
                site, empty = sites[key] = self._launch_site(*key)
            except TypeError:  # sizes that hold arrays cannot be hashed
                site, empty = self._launch_site(*key)
            if wait_list or empty or self._polls or not lane.in_order or queue.why_untimed:
                timer = Between(event, event, END) if empty else event
                address = fence or event.int_ptr
                self._add_command(queue, site, timer, address, before, after, wait_list, thread, MISSING)
                continue
            command = ids[fence or event.int_ptr] = catalog.next_id
            catalog.next_id = command + 1
            commands += (command, site, before, MISSING)
            lane.pending.append((command, event, before, after, site, queue))
            lane.tail = [command]

    def _launch_site(
        self, name: str, lane: Lane, thread: int, place: Place, shape: tuple[Any, Any, bool]
    ) -> tuple[int, bool]:
        outer, inner = _launch_sizes(*shape)
        empty = 0 in (*(outer or ()), *(inner or ()))  # pyopencl enqueues a marker instead
        kind = "other" if empty else "kernel"
        site = lane.site(thread, place, name, kind)._replace(global_size=outer, local_size=inner)
        return self._catalog.sites.code(site), empty

    def _take_calls(self, records: list[Record]) -> None:
        for _, queue, timer, address, before, after, wait_list, thread, place, call, size, blocks in records:
            lane = queue.lane
            site = lane.site(thread, place, call.name, call.kind)
            # With no wait list, a marker or barrier follows everything on its queue.
            gathers = call in (MARKER, BARRIER) and wait_list is None and not lane.in_order
            gathered = list(lane.tail) if gathers else []
            code = self._catalog.sites.code(site)
            command = self._add_command(
                queue, code, timer, address, before, after, wait_list, thread, size, gathered
            )
            if gathers:
                lane.tail = [command]
            if call is BARRIER and not lane.in_order:
                lane.barrier = command
            if isinstance(timer, Between) and call.kind == "map":
                self.batch.notes.append(
                    "Maps on a queue without PROFILING_ENABLE are timed from outside, so their durations "
                    "include the queue's latency."
                )
            if blocks:
                self._add_wait(thread, place, before, after, [command])

    def _add_command(
        self,
        queue: TracedQueue,
        site: int,
        timer: Timer | None,
        address: int,
        before_ns: int,
        after_ns: int,
        wait_list: list[int] | None,
        thread: int,
        size: int,
        also_after: Iterable[int] = (),
    ) -> int:
        self._end_poll_run(thread)
        lane, rows, command = queue.lane, self.batch.rows, self._catalog.take_id()
        rows["commands"] += (command, site, before_ns, size)
        barrier = [] if lane.barrier is None else [lane.barrier]
        self._depend(command, [*self._known(wait_list or ()), *also_after, *barrier])
        self._ids[address] = command
        lane.tail = [] if lane.in_order else lane.tail
        lane.tail.append(command)
        if timer is not None and not queue.why_untimed:
            lane.pending.append((command, timer, before_ns, after_ns, site, queue))
        else:
            rows["timings"] += (command, MISSING, MISSING)
            self.batch.notes.append(
                queue.why_untimed
                or "An unmap has NA times: its mapping is older than the profile, "
                "and its queue lacks PROFILING_ENABLE."
            )
        return command

    def _note_tails(self, records: list[Record]) -> None:
        # A finish covers what was enqueued before it began, not what other threads add meanwhile.
        for _, lane, awaited in records:
            awaited += lane.tail
            lane.tail = lane.tail if lane.in_order else []

    def _take_waits(self, records: list[Record]) -> None:
        for _, start, end, thread, place, addresses, awaited in records:
            self._end_poll_run(thread)
            self._add_wait(thread, place, start, end, awaited + self._known(addresses))

    def _take_polls(self, records: list[Record]) -> None:
        for _, start, end, thread, place, address, is_ours, done in records:
            run = self._polls.get(thread)
            if run is None or run.place != place:
                self._end_poll_run(thread)
                run = self._polls[thread] = _PollRun(place, start, end)
            run.end_ns = end
            if not done:
                run.outstanding.add(address)
                continue
            run.outstanding.discard(address)
            run.completed.update(self._known([address] if is_ours else []))
            if not run.outstanding:
                self._end_poll_run(thread)

    def _end_poll_run(self, thread: int) -> None:
        if (run := self._polls.pop(thread, None)) is not None:
            self._add_wait(thread, run.place, run.start_ns, run.end_ns, run.completed)

    def _add_wait(
        self, thread: int, place: Place, start_ns: int, end_ns: int, awaited: Iterable[int]
    ) -> None:
        wait = self._catalog.take_id()
        self.batch.rows["waits"] += (wait, self._catalog.sites.code(Site(thread, *place)), start_ns, end_ns)
        self._depend(wait, awaited)

    def _known(self, addresses: Iterable[int]) -> list[int]:
        return [self._ids[address] for address in addresses if address in self._ids]

    def _depend(self, later: int, earlier: Iterable[int]) -> None:
        for after in dict.fromkeys(earlier):
            self.batch.rows["dependencies"] += (later, after)

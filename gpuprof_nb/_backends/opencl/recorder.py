"""On the consumer: turning the hooks' records into commands, waits and the dependencies between them.

Records name events by their handles' addresses. An address may be used again once its event is gone, but
the ring keeps records in order, so the newest owner is always the one that is meant.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._backends.opencl.calls import BARRIER, MARKER, Call
from gpuprof_nb._backends.opencl.native import Between, Timer
from gpuprof_nb._backends.opencl.queues import Lane, TracedQueue
from gpuprof_nb._backends.opencl.stamps import LOGGED, LOGGED_ROW, stamps_in
from gpuprof_nb._backends.opencl.timing import Calls, Timing
from gpuprof_nb._capture.callsite import Place
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._store.batch import Batch, Catalog, Handler, Record

# Of a plain launch: its event, its site, the address of the user's event, the clock before and after,
# and its region.
LAUNCH_FIELDS = 6
# Fewer logged launches than this, as between two waits, cost less one by one than NumPy's set-up does.
_FEW = 100
Integers = list[int] | np.ndarray

_UNTIMED_UNMAP = (
    "An unmap has NA times: its mapping is older than the profile, and its queue lacks PROFILING_ENABLE."
)
_BRACKETED_MAP = (
    "Maps on a queue without PROFILING_ENABLE are timed from outside, so their durations include the "
    "queue's latency."
)


class Enqueued(NamedTuple):
    """The record of any command."""

    handler: int
    queue: TracedQueue
    site: int
    timer: Timer | None
    address: int  # of the event that the user was given
    before_ns: int  # the host's clock around the call
    after_ns: int
    region: int
    wait_list: list[int] | None
    size: int = MISSING
    call: Call | None = None
    blocks: bool = False


@dataclass
class _PollRun:
    """Status polls by one thread from one line, with no other traced call between them."""

    place: Place
    start_ns: int
    end_ns: int
    outstanding: set[int] = field(default_factory=set)
    completed: set[int] = field(default_factory=set)


class Recorder:
    def __init__(self, catalog: Catalog, timing: Timing) -> None:
        self._timing = timing
        self._catalog = catalog
        self.batch = Batch()
        self.lane_of_site: dict[int, Lane] = {}
        self._ids: dict[int, int] = {}  # by event address
        self._polls: dict[int | None, _PollRun] = {}  # by thread
        # Finished launches that await the end of the pass: their ids, and their rows.
        self._stamped: defaultdict[Lane, tuple[list[int], array[int]]] = defaultdict(lambda: ([], array("q")))
        code = catalog.handlers.code
        self.on_launches = code(
            Handler(self._take_launches, "opencl", "commands", lambda record: len(record[1]) // LAUNCH_FIELDS)
        )
        self.on_logged = code(
            Handler(self._take_logged, "opencl", "commands", lambda record: len(record[1]) // LOGGED.itemsize)
        )
        self.on_command = code(Handler(self._take_commands, "opencl", "commands"))
        self.on_wait = code(Handler(self._take_waits, "opencl", "waits"))
        self.on_poll = code(Handler(self._take_polls, "opencl", "waits"))
        self.on_compilation = code(Handler(self._take_compilations, "opencl"))
        self.on_finish_entered = code(Handler(self._note_tails, "opencl"))

    def end_poll_runs(self) -> None:
        for thread in list(self._polls):
            self._end_poll_run(thread)

    def place_stamped(self) -> None:
        while self._stamped:
            lane, (ids, rows) = self._stamped.popitem()
            self._place_logged(lane, np.array(ids), np.frombuffer(rows, LOGGED))

    def _take_launches(self, records: list[Record]) -> None:
        """Launches with no wait list, on in-order queues: `_take_commands`, a column at a time."""
        flat: list[Any] = reduce(iadd, (launches for _, launches in records), [])
        events, sites, addresses, before, after, regions = (
            flat[f::LAUNCH_FIELDS] for f in range(LAUNCH_FIELDS)
        )
        distinct = set(sites)
        ids = self._add_launches(distinct, sites, before, regions).tolist()
        self._ids.update(zip(addresses, ids, strict=True))
        columns = (ids, sites, events, before, after)
        lanes = {self.lane_of_site[site] for site in distinct}
        for lane in lanes:
            if len(lanes) == 1:
                lane.pending.extend(*columns)
            else:
                mine = [self.lane_of_site[site] is lane for site in sites]
                lane.pending.extend(*(compress(column, mine) for column in columns))
            lane.tail = lane.pending.ids[-1:]

    def _take_logged(self, records: list[Record]) -> None:
        """The same, where most come with their timestamps."""
        packed = b"".join(rows for _, rows in records)
        if len(packed) < _FEW * LOGGED.itemsize:
            for row in LOGGED_ROW.iter_unpack(packed):
                self._add_logged_row(row)
            return
        logged = np.frombuffer(packed, LOGGED)
        sites = np.flatnonzero(np.bincount(logged["site"])).tolist()
        ids = self._add_launches(sites, logged["site"], logged["before"], logged["region"])
        named = np.flatnonzero(logged["address"])
        self._ids.update(zip(logged["address"][named].tolist(), ids[named].tolist(), strict=True))
        lanes: dict[Lane, list[int]] = {}
        for site in sites:
            lanes.setdefault(self.lane_of_site[site], []).append(site)
        for lane, own in lanes.items():
            mine = np.isin(logged["site"], own) if len(lanes) > 1 else slice(None)
            self._add_to_lane(lane, ids[mine], logged[mine])

    def _add_logged_row(self, row: tuple[int, ...]) -> None:
        site, address, before, after, region, _, _, _, handle = row
        lane = self.lane_of_site[site]
        self._end_poll_run(self._catalog.sites.values[site].thread)
        (command,) = self._catalog.take_ids(1)
        self.batch.commands.add(command, site, before, MISSING, region)
        if address:
            self._ids[address] = command
        lane.tail, lane.last_used_ns = [command], after
        if handle:
            lane.pending.extend([command], [site], [cl.Event.from_int_ptr(handle, False)], [before], [after])
        else:
            ids, rows = self._stamped[lane]
            ids.append(command)
            rows.extend(row)

    def _add_to_lane(self, lane: Lane, ids: np.ndarray, logged: np.ndarray) -> None:
        lane.tail, lane.last_used_ns = [int(ids[-1])], int(logged["after"][-1])
        if (running := logged["event"] != 0).any():
            sites, handles, *clock = (
                logged[f][running].tolist() for f in ("site", "event", "before", "after")
            )
            events = [cl.Event.from_int_ptr(handle, False) for handle in handles]
            lane.pending.extend(ids[running].tolist(), sites, events, *clock)
            ids, logged = ids[~running], logged[~running]
        if len(ids):
            self._place_logged(lane, ids, logged)

    def _place_logged(self, lane: Lane, ids: np.ndarray, logged: np.ndarray) -> None:
        self._timing.place(lane, Calls(ids, logged["before"], logged["after"]), stamps_in(logged), self.batch)

    def _add_launches(
        self, distinct: Iterable[int], sites: Integers, before_ns: Integers, regions: Integers
    ) -> np.ndarray:
        for site in distinct if self._polls else ():
            self._end_poll_run(self._catalog.sites.values[site].thread)
        taken = self._catalog.take_ids(len(sites))
        ids = np.arange(taken.start, taken.stop)
        self.batch.commands.extend(ids, sites, before_ns, np.full(len(ids), MISSING), regions)
        return ids

    def _take_commands(self, records: list[Record]) -> None:
        for _, queue, code, timer, address, before, after, region, wait_list, size, call, blocks in records:
            lane, site = queue.lane, self._catalog.sites.values[code]
            self._end_poll_run(site.thread)
            (command,) = self._catalog.take_ids(1)
            self.batch.commands.add(command, code, before, size, region)
            self._depend(command, self._known(wait_list or ()) + self._place(lane, command, call, wait_list))
            self._ids[address] = command
            if timer is not None and not queue.why_untimed:
                lane.pending.extend([command], [code], [timer], [before], [after])
            else:
                self.batch.timings.add(command, MISSING, MISSING)
                self.batch.notes.append(queue.why_untimed or _UNTIMED_UNMAP)
            if isinstance(timer, Between) and site.kind == "map":
                self.batch.notes.append(_BRACKETED_MAP)
            if blocks:
                self._add_wait(site.thread, (site.file, site.line), before, after, [command])

    @staticmethod
    def _place(lane: Lane, command: int, call: Call | None, wait_list: list[int] | None) -> list[int]:
        """Put a command on its lane, and return what markers and barriers make it follow."""
        if lane.in_order:
            lane.tail = [command]
            return []
        earlier = [] if lane.barrier is None else [lane.barrier]
        if call in (MARKER, BARRIER) and wait_list is None:
            earlier, lane.tail = earlier + lane.tail, []
        if call is BARRIER:
            lane.barrier = command
        lane.tail.append(command)
        return earlier

    def _note_tails(self, records: list[Record]) -> None:
        # A finish covers what was enqueued before it began, not what other threads add meanwhile.
        for _, lane, awaited in records:
            awaited += lane.tail
            lane.tail = lane.tail if lane.in_order else []

    def _take_waits(self, records: list[Record]) -> None:
        for _, start, end, thread, place, addresses, awaited in records:
            self._end_poll_run(thread)
            self._add_wait(thread, place, start, end, awaited + self._known(addresses))

    def _take_compilations(self, records: list[Record]) -> None:
        for _, start, end, thread, place in records:
            self.batch.compilations.add(self._catalog.sites.code(Site(thread, *place)), start, end)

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

    def _end_poll_run(self, thread: int | None) -> None:
        if (run := self._polls.pop(thread, None)) is not None:
            self._add_wait(thread, run.place, run.start_ns, run.end_ns, run.completed)

    def _add_wait(
        self, thread: int | None, place: Place, start_ns: int, end_ns: int, awaited: Iterable[int]
    ) -> None:
        (wait,) = self._catalog.take_ids(1)
        self.batch.waits.add(wait, self._catalog.sites.code(Site(thread, *place)), start_ns, end_ns)
        self._depend(wait, awaited)

    def _known(self, addresses: Iterable[int]) -> list[int]:
        return [self._ids[address] for address in addresses if address in self._ids]

    def _depend(self, later: int, earlier: Iterable[int]) -> None:
        for after in dict.fromkeys(earlier):
            self.batch.dependencies.add(later, after)

"""The user's queues, and the commands in flight on each."""

import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.devices import full_name, label, uuid_of
from gpuprof_nb._backends.opencl.native import Timer
from gpuprof_nb._backends.opencl.shadow import OUT_OF_ORDER, PROFILING, Shadow
from gpuprof_nb._capture.callsite import Place
from gpuprof_nb._model.records import Site, Sizes

_IDLE_NS = 500_000_000

# Some runtimes block in the release of a queue until its work is done, which may be never.
_never_released: list["TracedQueue"] = []


class Pending:
    """Commands in flight, oldest first, as columns: a Python object for each would slow every launch."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.sites: list[int] = []
        self.timers: list[Timer] = []
        self.before_ns: list[int] = []  # the host's clock around the enqueue call
        self.after_ns: list[int] = []

    def __len__(self) -> int:
        return len(self.ids)

    def columns(self) -> tuple[list[Any], ...]:
        return self.ids, self.sites, self.timers, self.before_ns, self.after_ns

    def extend(self, *columns: Iterable[Any]) -> None:
        for column, values in zip(self.columns(), columns, strict=True):
            column += values

    def take(self, count: int) -> "Pending":
        """Remove the oldest, and return them."""
        taken = Pending()
        if count == len(self):
            self.__dict__, taken.__dict__ = taken.__dict__, self.__dict__
        elif count:
            taken.extend(*(column[:count] for column in self.columns()))
            for column in self.columns():
                del column[:count]
        return taken

    def where(self, chosen: Sequence[object]) -> "Pending":
        some = Pending()
        some.extend(*(compress(column, chosen) for column in self.columns()))
        return some


@dataclass(eq=False)
class Lane:
    """What the consumer remembers of a queue. When idle it holds no OpenCL object."""

    number: int
    device: str
    device_name: str
    on_cpu: bool
    in_order: bool
    device_uuid: str | None = None
    queue: "TracedQueue | None" = None
    pending: Pending = field(default_factory=Pending)
    tail: list[int] = field(default_factory=list)  # what a finish would wait for
    barrier: int | None = None  # on an out-of-order queue, the newest one
    last_end_ns: int = 0
    last_used_ns: int = field(default_factory=time.perf_counter_ns)

    def site(
        self, thread: int, place: Place, name: str, kind: str, outer: Sizes = None, inner: Sizes = None
    ) -> Site:
        return Site(thread, *place, name, kind, "opencl", self.device, self.number, outer, inner)


class TracedQueue:
    def __init__(self, queue: cl.CommandQueue, lane: Lane) -> None:
        self.lane = lane
        self._pinned = queue  # it is looked up by id(), which must not pass to another object
        # The user's object warns of any use after its `with` block.
        self.handle = cl.CommandQueue.from_int_ptr(queue.int_ptr)
        self.profiles = bool(self.handle.properties & PROFILING)
        self.shadow: Shadow | None = None
        self.why_untimed: str | None = None
        if not self.profiles:
            try:
                self.shadow = Shadow(self.handle)
            except (cl.Error, NotImplementedError) as error:
                self.why_untimed = (
                    f"Queue {lane.number} has no device times ({error}); make it with PROFILING_ENABLE."
                )


class Queues:
    def __init__(self) -> None:
        self.by_id: dict[int, TracedQueue] = {}
        self.lanes: dict[tuple[int, str, bool], Lane] = {}
        self._lanes_by_id: dict[int, Lane] = {}
        self._lock = threading.RLock()

    def find(self, queue: object) -> TracedQueue | None:
        """None for what is not a working queue: pyopencl has its own error for that."""
        traced = self.by_id.get(id(queue))
        if traced is not None or not isinstance(queue, cl.CommandQueue):
            return traced
        with self._lock:
            try:
                device = queue.device
                key = (queue.int_ptr, label(device), not queue.properties & OUT_OF_ORDER)
                if key not in self.lanes:
                    on_cpu = bool(device.type & cl.device_type.CPU)
                    self.lanes[key] = Lane(
                        len(self.lanes), key[1], full_name(device), on_cpu, key[2], uuid_of(device)
                    )
                self.lanes[key].last_used_ns = time.perf_counter_ns()
                self._lanes_by_id[id(queue)] = self.lanes[key]
                traced = self.by_id.setdefault(id(queue), TracedQueue(queue, self.lanes[key]))
                traced.lane.queue = traced
                return traced
            except cl.Error:
                return None

    def lane_of(self, queue: cl.CommandQueue) -> Lane | None:
        """The lane of a queue that was given commands. It leaves `queue` alone, which warns once closed."""
        return self._lanes_by_id.get(id(queue))

    def let_go_of_idle(self, now_ns: int) -> None:
        """So that a queue which the user has dropped, and its context, are not kept alive."""
        with self._lock:
            for key, traced in self.by_id.copy().items():
                if not traced.lane.pending and now_ns - traced.lane.last_used_ns > _IDLE_NS:
                    del self.by_id[key]
                    traced.lane.queue = None

    def clear(self) -> None:
        with self._lock:
            _never_released.extend(traced for traced in self.by_id.values() if traced.lane.pending)
            self.by_id.clear()
            for lane in self.lanes.values():
                lane.queue, lane.pending = None, Pending()

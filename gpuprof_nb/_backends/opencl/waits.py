"""Wrappers for the calls in which the host waits for the device."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.calls import Call
from gpuprof_nb._backends.opencl.native import COMPLETE, STATUS, Native, status
from gpuprof_nb._backends.opencl.outbox import Outbox
from gpuprof_nb._backends.opencl.queues import Lane, Queues
from gpuprof_nb._backends.opencl.recorder import Recorder
from gpuprof_nb._capture.callsite import Place, user_place
from gpuprof_nb._model.records import Site, Unfinished
from gpuprof_nb._model.weak_set import WeakSet

Function = Callable[..., Any]


def addresses(events: Iterable[cl.Event]) -> list[int]:
    """User events belong to no command, and may have the address of one that is gone."""
    return [event.int_ptr for event in events if not isinstance(event, cl.UserEvent)]


def as_list(wait_for: Any) -> list[cl.Event] | None:
    """A wait list may be any iterable, which can be read only once."""
    return None if wait_for is None else list(wait_for) or None


class _DropWatch:
    """Rides on a host copy's event, and times the wait that pyopencl makes when that event is dropped."""

    def __init__(self, waits: "Waits", event: cl.Event) -> None:
        self.armed: tuple[Waits, cl.Event] | None = (waits, event)

    def __del__(self) -> None:
        if self.armed is not None:
            waits, event = self.armed
            with suppress(cl.Error):
                if waits.active and status(event) > COMPLETE:
                    waits.block(lambda: Native.wait(event), [event.int_ptr], [], in_finaliser=True)


class Waits:
    def __init__(self, outbox: Outbox, recorder: Recorder, queues: Queues) -> None:
        self._outbox = outbox
        self._recorder = recorder
        self._queues = queues
        self._watches: WeakSet[_DropWatch] = WeakSet()
        self.active = True
        # By thread: since when, where, and the command if the wait is a blocking one.
        self.under_way: dict[int, tuple[int, Place, tuple[Lane, Call] | None]] = {}

    def unfinished(self) -> Iterator[Unfinished]:
        for thread, (since_ns, place, command) in self.under_way.copy().items():
            yield Unfinished(Site(thread, *place), since_ns)
            if command is not None:
                # It has no record until it returns, but the device may be at work on it.
                lane, call = command
                if not (lane.in_order and lane.pending):
                    site = lane.site(thread, place, call.name, call.kind)
                    yield Unfinished(site, max(since_ns, lane.last_end_ns) if lane.in_order else since_ns)

    def disarm_watches(self) -> None:
        for watch in self._watches:
            watch.armed = None

    def watch_drop(self, event: cl.Event, own: cl.Event) -> None:
        watch = vars(event)["_gpuprof_drop"] = _DropWatch(self, own)
        self._watches.add(watch)

    def block(
        self, wait: Callable[[], Any], events: list[int], awaited: list[int], in_finaliser: bool = False
    ) -> Any:
        """Record `wait()` as a wait for `events`, by address, and for the commands in `awaited`, by id."""
        __tracebackhide__ = True
        thread, place, start = get_ident(), user_place(sys._getframe(2)), perf_counter_ns()
        self.under_way[thread] = (start, place, None)
        try:
            return wait()
        finally:
            record = (self._recorder.on_wait, start, perf_counter_ns(), thread, place, events, awaited)
            (self._outbox.add_later if in_finaliser else self._outbox.add)(record)
            self.under_way.pop(thread, None)

    def wrap_finish(self, original: Function) -> Function:
        @wraps(original)
        def finish(queue: cl.CommandQueue) -> Any:
            __tracebackhide__ = True
            if not self.active:
                return original(queue)
            awaited: list[int] = []
            if (lane := self._queues.lane_of(queue)) is not None:
                self._outbox.add((self._recorder.on_finish_entered, lane, awaited))
            return self.block(lambda: original(queue), [], awaited)

        return finish

    def wrap_wait(self, original: Function) -> Function:
        @wraps(original)
        def wait(event: cl.Event) -> Any:
            __tracebackhide__ = True
            if not self.active or not isinstance(event, cl.Event):
                return original(event)
            return self.block(lambda: original(event), addresses([event]), [])

        return wait

    def wrap_wait_for_events(self, original: Function) -> Function:
        @wraps(original)
        def wait_for_events(events: Any, /) -> Any:
            __tracebackhide__ = True
            valid = hasattr(events, "__len__") and all(isinstance(event, cl.Event) for event in events)
            if not self.active or not valid:
                return original(events)
            return self.block(lambda: original(events), addresses(events), [])

        return wait_for_events

    def wrap_get_info(self, original: Function) -> Function:
        @wraps(original)
        def get_info(event: cl.Event, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if [*args, *kwargs.values()] == [STATUS]:
                return self._poll(event)
            return original(event, *args, **kwargs)

        return get_info

    def wrap_status(self, _: property) -> property:
        return property(self._poll)

    def _poll(self, event: cl.Event) -> Any:
        start = perf_counter_ns()
        state = Native.event_info(event, STATUS)
        if self.active:
            call = (start, perf_counter_ns(), get_ident(), user_place(sys._getframe(1)))
            is_ours = not isinstance(event, cl.UserEvent)
            self._outbox.add((self._recorder.on_poll, *call, event.int_ptr, is_ours, state <= COMPLETE))
        return state

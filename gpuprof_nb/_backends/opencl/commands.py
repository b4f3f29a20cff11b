"""Wrappers for the calls that enqueue anything but a kernel."""

import sys
from functools import wraps
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.buffers import BufferLedger
from gpuprof_nb._backends.opencl.calls import BARRIER, MAPS_TO_ARRAY, MARKER, UNMAP, Arguments, Call
from gpuprof_nb._backends.opencl.native import END, Between, Native, Timer, own_handle
from gpuprof_nb._backends.opencl.outbox import Outbox
from gpuprof_nb._backends.opencl.queues import Queues, TracedQueue
from gpuprof_nb._backends.opencl.recorder import Enqueued, Recorder
from gpuprof_nb._backends.opencl.waits import Function, Waits, addresses, as_list
from gpuprof_nb._capture.callsite import user_place
from gpuprof_nb._capture.points.calls import current_region
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._store.batch import Codes

_MAPPING = "_gpuprof_mapping"


class Commands:
    def __init__(
        self,
        outbox: Outbox,
        sites: Codes[Site],
        recorder: Recorder,
        queues: Queues,
        waits: Waits,
        buffers: BufferLedger,
    ) -> None:
        self._outbox = outbox
        self._sites = sites
        self._recorder = recorder
        self._queues = queues
        self._waits = waits
        self._buffers = buffers
        self.active = True

    def wrap_call(self, original: Function, call: Call) -> Function:
        names = call.parameters.split()

        @wraps(original)
        def enqueue(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            arguments = dict(zip(names, args, strict=False), **kwargs)
            well_formed = len(arguments) == len(args) + len(kwargs)
            traced = self._queues.find(arguments.get("queue")) if self.active and well_formed else None
            if traced is None:
                return original(*args, **kwargs)
            blocks = "is_blocking" in names and bool(arguments.get("is_blocking", True))
            return self._trace(original, call, traced, arguments, blocks)

        return enqueue

    def wrap_unmap(self, original: Function) -> Function:
        @wraps(original)
        def release(mapping: cl.MemoryMap, queue: Any = None, wait_for: Any = None) -> Any:
            __tracebackhide__ = True
            if not self.active:
                return original(mapping, queue, wait_for)
            home, size = vars(mapping).get(_MAPPING, (None, MISSING))
            arguments = {"queue": home if queue is None else queue, "wait_for": as_list(wait_for)}
            call = UNMAP._replace(size=lambda *_: size)
            if (traced := self._queues.find(arguments["queue"])) is not None:
                return self._trace(lambda **given: original(mapping, **given), call, traced, arguments, False)
            # Only the event can tell the queue of a mapping that is older than the session.
            before = perf_counter_ns()
            event = original(mapping, **arguments)
            if (traced := self._queues.find(event.command_queue)) is not None:
                self._record(
                    call, traced, arguments, event, event if traced.profiles else None, before, False
                )
            return event

        return release

    def _trace(
        self, original: Function, call: Call, traced: TracedQueue, arguments: Arguments, blocks: bool
    ) -> Any:
        __tracebackhide__ = True
        arguments["wait_for"] = as_list(arguments.get("wait_for"))
        for argument in arguments.values():
            if isinstance(argument, cl.MemoryObjectHolder) and id(argument) not in self._buffers.known:
                self._buffers.adopt(argument)
        before = perf_counter_ns()
        if blocks:
            self._waits.under_way[get_ident()] = (before, user_place(sys._getframe(2)), (traced.lane, call))
        try:
            result, timer = self._enqueue(original, call, traced, arguments, blocks)
            self._record(call, traced, arguments, result, timer, before, blocks)
        finally:
            if blocks:
                self._waits.under_way.pop(get_ident(), None)
        return result

    @staticmethod
    def _enqueue(
        original: Function, call: Call, traced: TracedQueue, arguments: Arguments, blocks: bool
    ) -> tuple[Any, Timer]:
        """What the user gets back, and what times the command."""
        __tracebackhide__ = True
        shadow, wait_for = traced.shadow, arguments["wait_for"]
        if call in (MARKER, BARRIER):
            # These do no work, so they are recorded as the instant at which they complete.
            event = original(**arguments)
            instant = event if shadow is None else shadow.echo(event)
            return event, Between(instant, instant, END)
        if shadow is None:
            result = original(**arguments)
            return result, result[1] if call in MAPS_TO_ARRAY else own_handle(result)
        changes = {"is_blocking": False} if call in MAPS_TO_ARRAY else {}

        def enqueue(queue: cl.CommandQueue, after: list[cl.Event]) -> Any:
            __tracebackhide__ = True
            return original(**{**arguments, **changes, "queue": queue, "wait_for": after})

        if call in MAPS_TO_ARRAY:
            result, timer = shadow.bracket(enqueue, wait_for)
            if blocks:
                Native.wait(timer.closing)
            return result, timer
        event, fence = shadow.run(enqueue, wait_for, blocks)
        # A host copy's own event keeps the host's array alive, so the user must get that one.
        return event if type(event) is cl.NannyEvent else fence, own_handle(event)

    def _record(
        self,
        call: Call,
        traced: TracedQueue,
        arguments: Arguments,
        result: Any,
        timer: Timer | None,
        before_ns: int,
        blocks: bool,
    ) -> None:
        after_ns = perf_counter_ns()
        try:
            size = MISSING if call.size is None else call.size(arguments, result)
        except (TypeError, AttributeError, cl.Error):  # an SVM pointer of unknown size, for one
            size = MISSING
        event = result
        if call in MAPS_TO_ARRAY:
            array, event = result[:2]
            vars(array.base)[_MAPPING] = (traced.handle, size)
        elif type(event) is cl.NannyEvent and not blocks:
            self._waits.watch_drop(event, own_handle(event))
        wait_list = arguments["wait_for"] and addresses(arguments["wait_for"])
        site = self._sites.code(
            traced.lane.site(get_ident(), user_place(sys._getframe(2)), call.name, call.kind)
        )
        timing = (timer, event.int_ptr, before_ns, after_ns, current_region())
        self._outbox.add(
            Enqueued(self._recorder.on_command, traced, site, *timing, wait_list, size, call, blocks)
        )

"""Wrappers for the calls that enqueue no work: waits, events, memory and compilation."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from threading import get_ident
from time import perf_counter_ns
from typing import Any, NamedTuple

from gpuprof_nb._backends.amd.hip.calls import Arguments
from gpuprof_nb._backends.amd.hip.recorder import Awaited, Freed, Recorder
from gpuprof_nb._backends.amd.hip.runtime import NOT_READY
from gpuprof_nb._backends.amd.hip.shared import Function, Shared, parameters_of
from gpuprof_nb._backends.amd.hip.stream_locks import HeldLocks
from gpuprof_nb._capture.stacks import Place
from gpuprof_nb._model.records import Site


class Call(NamedTuple):
    function: str
    arguments: Arguments
    place: Place
    site: Site
    held: HeldLocks  # until it returns


# What an observer does before a call: it may give something to do after, with the call's result.
# Only the first part asks HIP anything, so that the thread's last error stays that of the user's call.
After = Callable[[tuple[Any, ...]], None]
Observer = Callable[[Call], After | None]


class Observers:
    def __init__(self, shared: Shared, flush: Callable[[], object]) -> None:
        self._shared = shared
        self._flush = flush

    def by_name(self) -> dict[str, Observer]:
        groups: dict[Observer, str] = {
            self._wait: "DeviceSynchronize StreamSynchronize StreamSynchronize_spt EventSynchronize",
            self._poll: "StreamQuery StreamQuery_spt EventQuery",
            partial(self._order, Recorder.record_event): "EventRecord EventRecordWithFlags EventRecord_spt",
            partial(self._order, Recorder.wait_for_event): "StreamWaitEvent StreamWaitEvent_spt",
            self._allocate: "Malloc ExtMallocWithFlags MallocManaged MallocPitch MemAllocPitch Malloc3D "
            "MallocAsync MallocFromPoolAsync",
            self._free: "Free FreeAsync HostFree FreeHost",
            self._compile: "ModuleLoad ModuleLoadData ModuleLoadDataEx ModuleLoadFatBinary LibraryLoadData "
            "LibraryLoadFromFile rtcCompileProgram rtcLinkComplete",
            self._destroy: "StreamDestroy EventDestroy GraphExecDestroy ModuleUnload",
            self._reset: "DeviceReset",
        }
        return {f"hip{name}": observer for observer, names in groups.items() for name in names.split()}

    def wrap(self, original: Function, observer: Observer) -> Function:
        function, names, shared = original.__name__, parameters_of(original), self._shared
        needs_runtime = observer != self._compile  # hiprtc works without a device, and must not start one

        @wraps(original)
        def observed(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            after, held = None, HeldLocks()
            if shared.is_ready() if needs_runtime else shared.active:
                place = shared.stacks[shared.stack_number()]
                with suppress(Exception):  # arguments that the call itself will refuse
                    arguments = dict(zip(names, args, strict=False), **kwargs)
                    after = observer(Call(function, arguments, place, place.site(get_ident()), held))
            try:
                result = original(*args, **kwargs)
            finally:
                held.leave()
                shared.under_way.pop(get_ident(), None)
            if after is not None:
                try:
                    after(result)
                except Exception as error:
                    shared.report(f"The result of {function} could not be read", error)
            return result

        return observed

    def _on_success(self, *record: Any) -> After:
        return lambda result: None if result[0] else self._shared.add(*record)

    def _awaited(self, call: Call) -> Awaited | None:
        if "event" in call.arguments:
            return self._shared.calls.address(call.arguments["event"])
        if "stream" in call.arguments:
            return self._shared.queue_for(call.function, call.arguments)
        return self._shared.streams.current_gpu()

    def _wait(self, call: Call) -> After | None:
        return None if (awaited := self._awaited(call)) is None else self._wait_for(awaited, call)

    def _wait_for(self, awaited: Awaited, call: Call) -> After:
        shared, site, start_ns = self._shared, call.site, perf_counter_ns()
        shared.add(Recorder.enter_wait, site, awaited, start_ns, False)
        shared.under_way[get_ident()] = start_ns, call.place, None
        return lambda result: self._on_success(Recorder.leave_wait, site, awaited, perf_counter_ns())(result)

    def _poll(self, call: Call) -> After | None:
        """Polls from one line are a wait, from the first that is not ready to the first that is."""
        if (awaited := self._awaited(call)) is None:
            return None
        start_ns = perf_counter_ns()

        def after(result: tuple[Any, ...]) -> None:
            if result[0] == NOT_READY:
                self._shared.add(Recorder.enter_wait, call.site, awaited, start_ns, True)
            elif not result[0]:
                self._shared.add(Recorder.leave_wait, call.site, awaited, perf_counter_ns())

        return after

    def _order(self, method: Function, call: Call) -> After | None:
        if (queue := self._shared.queue_for(call.function, call.arguments)) is None:
            return None
        if method is Recorder.wait_for_event:  # between another thread's events, it would be timed with them
            queue.acquire(call.held)
        return self._on_success(method, queue, self._shared.calls.address(call.arguments["event"]))

    def _allocate(self, call: Call) -> After | None:
        shared = self._shared
        if "stream" not in call.arguments:
            gpu = shared.streams.current_gpu()
        elif (queue := shared.queue_for(call.function, call.arguments)) is not None:
            gpu = queue.gpu
        else:
            return None

        def after(result: tuple[Any, ...]) -> None:
            if not result[0]:
                address, size = shared.calls.allocation(call.arguments, result)
                if address:
                    shared.add(Recorder.allocate, gpu, call.place, address, size, perf_counter_ns())

        return after

    def _free(self, call: Call) -> After | None:
        shared, is_async = self._shared, "stream" in call.arguments
        address = shared.calls.address(call.arguments["dev_ptr" if is_async else "ptr"])
        if not address or (is_async and shared.queue_for(call.function, call.arguments) is None):
            return None
        waited = None if is_async else self._wait_for(Freed(address, shared.streams.only_gpu()), call)

        def after(result: tuple[Any, ...]) -> None:
            if waited is not None:
                waited(result)
            self._on_success(Recorder.free, address, perf_counter_ns())(result)

        return after

    def _compile(self, call: Call) -> After:
        start_ns = perf_counter_ns()
        return lambda _: self._shared.add(Recorder.compile, call.site, start_ns, perf_counter_ns())

    def _destroy(self, call: Call) -> None:
        """Before the call, since another thread may be given the same handle as soon as it is free."""
        shared = self._shared
        handle = shared.calls.address(next(iter(call.arguments.values())))
        if "Stream" in call.function:
            shared.forget_stream(handle)
        elif "Event" in call.function:
            shared.add(Recorder.forget_event, handle)
        elif "Graph" in call.function:
            shared.calls.forget_graph(handle)
        else:
            shared.recent.clear()

    def _reset(self, _: Call) -> None:
        shared = self._shared
        gpu = shared.streams.current_gpu()
        shared.recent.clear()
        shared.streams.forget_gpu(gpu)
        shared.add(Recorder.reset, gpu, perf_counter_ns())
        self._flush()

"""Wrappers for the calls that put work on a stream. Each is timed by an event before it and one after."""

from ctypes import byref, c_int
from functools import wraps
from threading import get_ident
from time import perf_counter_ns
from typing import Any

from gpuprof_nb._backends.amd.hip.calls import Arguments, Blocks, Work
from gpuprof_nb._backends.amd.hip.recorder import Recorder
from gpuprof_nb._backends.amd.hip.runtime import LEGACY_STREAM, handle_of
from gpuprof_nb._backends.amd.hip.shared import Function, Shared, parameters_of
from gpuprof_nb._backends.amd.hip.stream_locks import HeldLocks
from gpuprof_nb._backends.amd.hip.streams import MOST_TIMERS, QueueState, Timer
from gpuprof_nb._capture.points.calls import current_region
from gpuprof_nb._capture.pool import PoolExhaustedError
from gpuprof_nb._capture.stacks import Place
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._store.batch import Codes

_TOO_MANY = f"More than {MOST_TIMERS:,} HIP commands were in flight at once; the others have NA times."
_UNRECORDED = "HIP refused to record an event on a stream (error {}), so some commands have NA times."
_MIXED = (
    "Some HIP commands have NA times: another thread put work on their stream, or on one that it waits for, "
    "during their call."
)
_GRAPHS = "A HIP graph is timed as a whole, and counts as one kernel."
_LAUNCH = "hipModuleLaunchKernel"
_LEAST_BLOCK_NS = 100_000


class Commands:
    def __init__(self, shared: Shared, sites: Codes[Site]) -> None:
        self._shared = shared
        self._sites = sites

    def wrap(self, original: Function) -> Function:
        function, names, shared = original.__name__, parameters_of(original), self._shared

        @wraps(original)
        def enqueue(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if not shared.is_ready():
                return original(*args, **kwargs)
            arguments = dict(zip(names, args, strict=False), **kwargs)
            return self._enqueue(lambda: original(*args, **kwargs), function, arguments)[0]

        return self._with_shortcut(original) if function == _LAUNCH else enqueue

    def wrap_untraceable(self, original: Function) -> Function:
        @wraps(original)
        def enqueue(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            if self._shared.active and not result[0]:
                self._shared.add(
                    Recorder.lose_command, f"The launches of {original.__name__} are not traced."
                )
            return result

        return enqueue

    def _with_shortcut(self, original: Function) -> Function:
        """The usual launch. One that repeats a recent launch skips all but the events."""
        shared, names, stack_number = self._shared, parameters_of(original), self._shared.stack_number
        recent, extend, never = shared.recent, shared.records.extend, Blocks.NEVER

        @wraps(original)
        def launch(
            f: Any,
            gridDimX: int,
            gridDimY: int,
            gridDimZ: int,
            blockDimX: int,
            blockDimY: int,
            blockDimZ: int,
            sharedMemBytes: int,
            stream: Any,
            kernelParams: Any,
            extra: Any,
        ) -> Any:
            __tracebackhide__ = True
            sizes = (gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ)
            args = (f, *sizes, sharedMemBytes, stream, kernelParams, extra)
            try:
                key = (id(f), id(stream), stack_number(), get_ident(), sizes)
                repeated = recent.get(key)
            except TypeError:  # sizes in arrays
                key, repeated = None, None
            if repeated is not None:
                queue, lock, site, handle, record, is_capturing, capturing, into_capturing, _ = repeated
                if is_capturing and (is_capturing(handle, into_capturing) or capturing.value):
                    return original(*args)
                if lock.mutex.acquire(False):
                    try:
                        if not lock.companions and (timer := self._take_timer(queue)) is not None:
                            before = perf_counter_ns()
                            refusal = record(timer[0], handle)
                            called = perf_counter_ns()
                            try:
                                result = original(*args)
                            except BaseException:
                                queue.gpu.timers.release(timer)
                                raise
                            returned = perf_counter_ns()
                            if result[0]:
                                queue.gpu.timers.release(timer)
                                return result
                            if refusal or (refusal := record(timer[1], handle)):
                                timer = self._refused(queue, timer, refusal)
                            elif lock.cut_in_ns >= before:
                                timer, lock.is_overdue = self._mixed(queue, timer), False
                            region = current_region()
                            extend((queue, site, region, MISSING, never, timer, before, called, returned))
                            return result
                    finally:
                        lock.mutex.release()
            if not shared.is_ready():
                return original(*args)
            arguments = dict(zip(names, args, strict=True))
            result, traced = self._enqueue(lambda: original(*args), _LAUNCH, arguments)
            if traced is not None and key is not None:
                self._remember(key, *traced, f, stream)
            return result

        return launch

    def _remember(self, key: Any, queue: QueueState, site: int, function: Any, stream: Any) -> None:
        shared = self._shared
        address = shared.calls.address(stream)
        # A ctypes pointer or an array can change its value and keep its id.
        if (
            "kernel" not in shared.serialised_kinds
            and shared.streams.is_constant(address)
            and all(map(shared.calls.is_fixed, (function, stream)))
        ):
            is_capturing, capturing = (
                shared.runtime.is_capturing if address > LEGACY_STREAM else None,
                c_int(),
            )
            alive = (function, stream)  # their ids are in the key
            own = (handle_of(queue.stream), shared.runtime.record, is_capturing, capturing, byref(capturing))
            shared.remember(key, (queue, queue.lock, site, *own, alive))

    def _enqueue(
        self, call: Function, function: str, arguments: Arguments
    ) -> tuple[Any, tuple[QueueState, int] | None]:
        """HIP's own result; and the command's queue and site, if there is a command."""
        __tracebackhide__ = True
        if (queue := self._shared.queue_for(function, arguments)) is None:
            return call(), None
        place, held = self._shared.stacks[self._shared.stack_number()], HeldLocks()
        try:
            queue.acquire(held, blocks="Mem" in function and "Async" not in function)
            return self._time(call, function, arguments, queue, place, held)
        finally:
            held.leave()

    def _time(
        self,
        call: Function,
        function: str,
        arguments: Arguments,
        queue: QueueState,
        place: Place,
        held: HeldLocks,
    ) -> tuple[Any, tuple[QueueState, int] | None]:
        __tracebackhide__ = True
        shared, timer, handle = self._shared, self._take_timer(queue), handle_of(queue.stream)
        before = perf_counter_ns()
        refusal = timer is not None and shared.runtime.record(timer[0], handle)
        called, succeeded = perf_counter_ns(), False
        if "Memcpy" in function and "Async" not in function:
            shared.under_way[get_ident()] = called, place, queue
        try:
            result = call()
            returned, succeeded = perf_counter_ns(), not result[0]
        finally:
            shared.under_way.pop(get_ident(), None)
            if not succeeded and timer is not None:
                queue.gpu.timers.release(timer)
        if not succeeded:  # any further call would hide the error from hipGetLastError
            return result, None
        if timer is not None and (refusal or (refusal := shared.runtime.record(timer[1], handle))):
            timer = self._refused(queue, timer, refusal)
        marked = perf_counter_ns()
        if timer is not None and not held.was_alone(before):
            timer = self._mixed(queue, timer)
        work = self._work(function, arguments)
        blocks = self._blocks(work, returned - called, max(called - before, marked - returned))
        if blocks is not Blocks.NEVER:  # so that a command that blocked has ended by then
            returned = marked
        site = self._site(queue, place, work)
        shared.records.extend(
            (queue, site, current_region(), work.size, blocks, timer, before, called, returned)
        )
        if "Graph" in function:
            shared.add(Recorder.note, _GRAPHS)
        if arguments.get("stopEvent") is not None:
            shared.add(Recorder.record_event, queue, shared.calls.address(arguments["stopEvent"]))
        return result, (queue, site)

    def _blocks(self, work: Work, call_ns: int, record_ns: int) -> Blocks:
        if work.blocks is not Blocks.ALWAYS and work.kind in self._shared.serialised_kinds:
            return Blocks.SERIALISED
        # A call about as slow as the records around it was waiting for the GIL, as they were.
        if work.blocks is Blocks.MAYBE and call_ns <= max(_LEAST_BLOCK_NS, 2 * record_ns):
            return Blocks.NEVER
        return work.blocks

    def _work(self, function: str, arguments: Arguments) -> Work:
        try:
            return self._shared.calls.work(self._shared.runtime, function, arguments)
        except Exception as error:  # a release of hip-python whose arguments are not the expected ones
            self._shared.report(f"The arguments of {function} could not be read", error)
            return Work(function, "other")

    def _site(self, queue: QueueState, place: Place, work: Work) -> int:
        site = place.site(get_ident(), work.name, work.kind, "amd", queue.gpu.label, queue.number)
        return self._sites.code(site._replace(global_size=work.global_size, local_size=work.local_size))

    def _take_timer(self, queue: QueueState) -> Timer | None:
        try:
            return queue.gpu.timers.acquire()
        except PoolExhaustedError:
            self._shared.add(Recorder.note, _TOO_MANY)
        except Exception as error:
            self._shared.report("Some HIP commands have NA times", error)
        return None

    def _mixed(self, queue: QueueState, timer: Timer) -> Timer | None:
        queue.gpu.timers.release(timer)
        self._shared.add(Recorder.note, _MIXED)
        return None

    def _refused(self, queue: QueueState, timer: Timer, status: int) -> Timer | None:
        """Most likely another library destroyed the stream, and its handle is now on another device."""
        queue.gpu.timers.release(timer)
        self._shared.forget_stream(queue.stream)
        self._shared.add(Recorder.note, _UNRECORDED.format(status))
        return None

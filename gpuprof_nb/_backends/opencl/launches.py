"""The wrapper for kernel launches, which must cost next to nothing."""

import sys
from collections.abc import Hashable
from functools import partial, wraps
from threading import get_ident
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.fast_path import FastPath, plan
from gpuprof_nb._backends.opencl.native import END, Between
from gpuprof_nb._backends.opencl.outbox import Outbox
from gpuprof_nb._backends.opencl.queues import Queues, TracedQueue
from gpuprof_nb._backends.opencl.recorder import Enqueued, Recorder
from gpuprof_nb._backends.opencl.waits import Function, addresses, as_list
from gpuprof_nb._capture.callsite import file_of, is_users, user_place
from gpuprof_nb._capture.points.calls import current_region
from gpuprof_nb._model.records import Site, Sizes
from gpuprof_nb._store.batch import Codes

# A launch that may well be repeated: its site, its `plan`, and the objects whose id() is in its key.
_Recent = tuple[int, bytes, TracedQueue, cl.Kernel, CodeType]


def _work_sizes(global_size: Any, local_size: Any, in_groups: bool) -> tuple[Sizes, Sizes]:
    """In work items, as the device sees them."""
    outer = tuple(map(int, global_size))
    inner = None if local_size is None else tuple(map(int, local_size))
    if in_groups and inner:
        rank = max(len(outer), len(inner))
        outer, inner = ((*size, *[1] * (rank - len(size))) for size in (outer, inner))
        outer = tuple(groups * items for groups, items in zip(outer, inner, strict=True))
    return outer or None, inner or None


def _launch_on_shadow(original: Function, traced: TracedQueue, arguments: tuple[Any, ...]) -> Any:
    __tracebackhide__ = True
    assert traced.shadow is not None
    _, *first, wait_for, in_groups, allow_empty = arguments
    return traced.shadow.run(lambda on, after: original(on, *first, after, in_groups, allow_empty), wait_for)


class Launches:
    def __init__(self, outbox: Outbox, sites: Codes[Site], recorder: Recorder, queues: Queues) -> None:
        self._outbox = outbox
        self._sites = sites
        self._recorder = recorder
        self._queues = queues
        self._recent: dict[Hashable, _Recent] = {}
        self.active = True

    def forget_recent(self) -> None:
        """Called at every pass of the consumer, so that no kernel or queue is held for long."""
        self._recent.clear()

    def wrappers(self, original: Function, fast: FastPath | None) -> tuple[Function, Function]:
        """One for the user to call, and one for the function that pyopencl generates for each kernel."""
        # The C calls the driver itself, which would pass over another tool's patch.
        if fast is None or type(original).__module__ != "nanobind":
            return self._in_python(original, user_depth=1), self._in_python(original, user_depth=2)

        @wraps(original)
        def enqueue_nd_range_kernel(
            queue: cl.CommandQueue,
            kernel: cl.Kernel,
            global_work_size: Any,
            local_work_size: Any,
            global_work_offset: Any = None,
            wait_for: Any = None,
            g_times_l: bool = False,
            allow_empty_ndrange: bool = False,
        ) -> Any:
            __tracebackhide__ = True
            outer, inner, offset = global_work_size, local_work_size, global_work_offset
            return log.launch(queue, kernel, outer, inner, offset, wait_for, g_times_l, allow_empty_ndrange)

        self._outbox.log = log = fast.new_log(
            recent=self._recent,
            slowly=partial(self._launch, original),
            normalised=enqueue_nd_range_kernel,
            sink=self._outbox.add_later,
            handler=self._recorder.on_logged,
        )
        return enqueue_nd_range_kernel, log.launch

    def _in_python(self, original: Function, user_depth: int) -> Function:
        """`user_depth` is where in the stack the user's frame usually is."""
        recent, outbox, launches = self._recent.get, self._outbox, self._outbox.launches
        get_frame = sys._getframe

        @wraps(original)
        def enqueue_nd_range_kernel(
            queue: cl.CommandQueue,
            kernel: cl.Kernel,
            global_work_size: Any,
            local_work_size: Any,
            global_work_offset: Any = None,
            wait_for: Any = None,
            g_times_l: bool = False,
            allow_empty_ndrange: bool = False,
        ) -> Any:
            __tracebackhide__ = True
            outer, inner, offset = global_work_size, local_work_size, global_work_offset
            try:
                frame = get_frame(user_depth)
                code = frame.f_code
                key = (id(queue), id(kernel), id(code), frame.f_lasti, get_ident(), outer, inner, g_times_l)
                repeated = recent(key)
            except (TypeError, ValueError):  # sizes in a list or an array, or a stack that is not so deep
                arguments = (queue, kernel, outer, inner, offset, wait_for, g_times_l, allow_empty_ndrange)
                return self._launch(original, arguments, None)
            if repeated is None or wait_for is not None or not self.active:
                arguments = (queue, kernel, outer, inner, offset, wait_for, g_times_l, allow_empty_ndrange)
                return self._launch(original, arguments, (key, frame))
            site, _, traced, _, _ = repeated
            before = perf_counter_ns()
            if traced.shadow is None:
                event = original(queue, kernel, outer, inner, offset, None, g_times_l, allow_empty_ndrange)
                result = event
            else:
                arguments = (queue, kernel, outer, inner, offset, None, g_times_l, allow_empty_ndrange)
                event, result = _launch_on_shadow(original, traced, arguments)
            launches.extend((event, site, result.int_ptr, before, perf_counter_ns(), current_region()))
            if len(launches) >= outbox.settle_at:
                outbox.settle()
            return result

        return enqueue_nd_range_kernel

    def _launch(
        self, original: Function, arguments: tuple[Any, ...], usual: tuple[Hashable, FrameType] | None
    ) -> Any:
        """Any launch. If it is of the plain kind, the next one like it can skip all this."""
        __tracebackhide__ = True
        queue, kernel, outer, inner, offset, wait_for, in_groups, allow_empty = arguments
        if not self.active or (traced := self._queues.find(queue)) is None:
            return original(*arguments)
        wait_for = as_list(wait_for)
        arguments = (queue, kernel, outer, inner, offset, wait_for, in_groups, allow_empty)
        before = perf_counter_ns()
        if traced.shadow is None:
            result = event = original(*arguments)
        else:
            event, result = _launch_on_shadow(original, traced, arguments)
        after = perf_counter_ns()

        lane, (outer, inner) = traced.lane, _work_sizes(outer, inner, in_groups)
        empty = 0 in (*(outer or ()), *(inner or ()))  # pyopencl enqueues a marker instead
        place, kind = user_place(sys._getframe(1)), "other" if empty else "kernel"
        site = self._sites.code(lane.site(get_ident(), place, kernel.function_name, kind, outer, inner))
        timing = (
            Between(event, event, END) if empty else event,
            result.int_ptr,
            before,
            after,
            current_region(),
        )
        self._outbox.add(
            Enqueued(
                self._recorder.on_command, traced, site, *timing, addresses(wait_for) if wait_for else None
            )
        )
        if usual is not None and outer and not empty and lane.in_order and not traced.why_untimed:
            key, frame = usual
            if is_users(frame) and place == (file_of(frame), frame.f_lineno):
                self._recorder.lane_of_site[site] = lane
                shadow = 0 if traced.shadow is None else traced.shadow.handle
                packed = plan(traced.handle.int_ptr, shadow, kernel.int_ptr, outer, inner)
                self._recent[key] = (site, packed, traced, kernel, frame.f_code)
        return result

"""Timing commands for a queue that was made without PROFILING_ENABLE, which cannot be turned on later."""

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.native import START, Between, Native

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
PROFILING = cl.command_queue_properties.PROFILING_ENABLE

# Enqueues the user's command on a queue, after some events.
Enqueue = Callable[[cl.CommandQueue, list[cl.Event]], Any]


class Shadow:
    """A profiling queue beside the user's. Fences on the user's queue keep each command in its place."""

    def __init__(self, user: cl.CommandQueue) -> None:
        if user._get_cl_version() < (1, 2):
            raise NotImplementedError("fences need OpenCL 1.2")
        self._user = user
        self._out_of_order = bool(user.properties & OUT_OF_ORDER)
        properties: Any = PROFILING | (user.properties & OUT_OF_ORDER)
        self._queue = cl.CommandQueue(user.context, user.device, properties)
        self._scratch = cl.Buffer(user.context, cl.mem_flags.READ_WRITE, 1)
        self.handle = self._queue.int_ptr

    def run(
        self, enqueue: Enqueue, wait_for: Sequence[cl.Event] | None, blocking: bool = False
    ) -> tuple[cl.Event, cl.Event]:
        """The command's own event, and one on the user's queue that completes right after it."""
        after = [*(wait_for or ()), self._enter()]
        if blocking:
            self._user.flush()
        try:
            event = enqueue(self._queue, after)
            fence = self._leave(event)
        except KeyboardInterrupt:
            # The command may be on its way, and what the user enqueues next must still follow it.
            self._leave(Native.marker(self._queue))
            raise
        finally:
            # An event that another queue waits for must be flushed.
            self._queue.flush()
            self._user.flush()
        return event, fence

    def bracket(self, enqueue: Enqueue, wait_for: Sequence[cl.Event] | None) -> tuple[Any, Between]:
        """Time a map that runs on the user's own queue, from the gap between two one-byte fills.

        A mapping remembers its queue and unmaps there when it is dropped, which no fence would cover.
        """
        opening = self._touch(self._queue, [*(wait_for or ()), self._enter()])
        self._user.flush()
        self._queue.flush()
        # The closing fill is enqueued after the map returns, so the map must not block.
        result = enqueue(self._user, [opening])
        closing = self._touch(self._queue, [result[1]])
        self._user.flush()
        self._queue.flush()
        return result, Between(opening, closing, START)

    def echo(self, event: cl.Event) -> cl.Event:
        """A timed marker that completes right after `event` of the user's queue."""
        marker: cl.Event = Native.marker(self._queue, [event])
        self._user.flush()
        self._queue.flush()
        return marker

    def _enter(self) -> cl.Event:
        # Out of order, runtimes disagree on what a marker waits for. A fill waits for barriers alone.
        event: cl.Event = self._touch(self._user, None) if self._out_of_order else Native.marker(self._user)
        return event

    def _leave(self, event: cl.Event) -> cl.Event:
        fence: cl.Event = (self._touch if self._out_of_order else Native.barrier)(self._user, [event])
        return fence

    def _touch(self, queue: cl.CommandQueue, wait_for: list[cl.Event] | None) -> cl.Event:
        event: cl.Event = Native.fill(queue, self._scratch, b"\0", 0, 1, wait_for)
        return event

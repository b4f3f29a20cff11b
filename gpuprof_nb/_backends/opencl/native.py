"""pyopencl's own functions, out of the patches' reach, so that the tracer never traces itself.

Patches rebind module-level names, hence the class.
"""

from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl import _cl

STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
COMPLETE = cl.command_execution_status.COMPLETE  # errors are below this, and the other states above
QUEUED, START, END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END


class Native:
    marker: Any = _cl._enqueue_marker_with_wait_list
    barrier: Any = _cl._enqueue_barrier_with_wait_list
    fill: Any = _cl._enqueue_fill_buffer
    event_info: Any = cl.Event.get_info
    wait: Any = cl.Event.wait


def own_handle(event: cl.Event) -> cl.Event:
    """An event that is safe to keep.

    A host copy's event waits for the copy when it is dropped, and programs rely on that without knowing.
    """
    return cl.Event.from_int_ptr(event.int_ptr) if type(event) is cl.NannyEvent else event


class Between(NamedTuple):
    """Stands in for an event: from the end of one command to a timestamp of another."""

    opening: cl.Event
    closing: cl.Event
    closing_stamp: Any

    def get_profiling_info(self, stamp: Any) -> Any:
        if stamp == QUEUED:
            return 0  # as runtimes say "unknown"
        if stamp == START:
            return self.opening.get_profiling_info(END)
        return self.closing.get_profiling_info(self.closing_stamp)


Timer = cl.Event | Between


def status(timer: Timer) -> int:
    return int(Native.event_info(timer.closing if isinstance(timer, Between) else timer, STATUS))

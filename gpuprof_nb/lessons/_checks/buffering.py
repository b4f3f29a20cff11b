"""Lesson 3: double buffering. A race may not show in a result, so it checks the order of events."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import require
from gpuprof_nb.lessons._checks._watching import followed, profiled

_CHUNKS = 6
_SOURCE = "kernel void keep(global const uint *chunk, global uint *kept, int n) { kept[n] = chunk[0]; }"


def _events(wait_for: Any) -> list[cl.Event]:
    require(wait_for is not ..., "Replace each `...` with a list of events, such as `uploads[-1:]`.")
    events = [wait_for] if isinstance(wait_for, cl.Event) else list(wait_for or ())
    require(all(isinstance(event, cl.Event) for event in events), "`wait_for` takes a flat list of events.")
    return events


def verify(double_buffered: Callable[..., object]) -> str:
    queue, copy_queue, keep = _device.queue(), _device.queue(), _device.build(_SOURCE).keep
    chunks = [np.full(1024, 100 + number, np.uint32) for number in range(_CHUNKS)]
    buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, chunks[0].nbytes) for _ in range(2)]
    kept, held = cla.zeros(queue, _CHUNKS, np.uint32), []

    def upload(buffer: cl.Buffer, chunk: np.ndarray, wait_for: Any = None) -> cl.Event:
        held.append(cl.enqueue_copy(copy_queue, buffer, chunk, wait_for=_events(wait_for), is_blocking=False))
        copy_queue.flush()
        return held[-1]

    def process(number: int, buffer: cl.Buffer, wait_for: Any = None) -> cl.Event:
        require(number in range(_CHUNKS), "Give `process` the chunk's number.")
        event: cl.Event = keep(
            queue, (1,), None, buffer, kept.data, np.int32(number), wait_for=_events(wait_for)
        )
        queue.flush()
        return event

    _, profile = profiled(lambda: double_buffered(chunks, buffers, upload, process))
    commands, after = profile.commands, followed(profile)
    uploads, kernels = (commands["id"][commands["kind"] == kind].tolist() for kind in ("copy", "kernel"))
    require(len(uploads) == len(kernels) == _CHUNKS, "Upload each chunk once, and process it once.")
    for number in range(_CHUNKS):
        require(
            uploads[number] in after[kernels[number]],
            f"Kernel {number} may start before its chunk is there. It must wait for its own upload.",
        )
        require(
            number < 2 or kernels[number - 2] in after[uploads[number]],
            f"Upload {number} may overwrite a buffer that is still being read. Which kernel used it last?",
        )
        require(
            number < 1 or kernels[number - 1] not in after[uploads[number]],
            f"That is safe, but upload {number} waits for kernel {number - 1}, so the two cannot overlap. "
            "That kernel reads the other buffer.",
        )
    require(kept.get().tolist() == [chunk[0] for chunk in chunks], "A kernel read the wrong buffer.")
    return "Each kernel waits for its chunk, no buffer is overwritten early, and the next upload may overlap."

"""Lesson 3: double buffering. A race may not show in a result, so it checks the order of events."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from gpuprof_nb.lessons import _device
from gpuprof_nb.lessons._checks import Hint, require
from gpuprof_nb.lessons._checks._watching import followed, profiled

_CHUNKS = 6
_SOURCE = "kernel void keep(global const uint *chunk, global uint *kept) { *kept = chunk[0]; }"


def _events(wait_for: Any) -> list[cl.Event]:
    require(wait_for is not ..., "Replace each `...` with a list of events, such as `uploads[-1:]`.")
    events = list(wait_for) if isinstance(wait_for, list | tuple) else [wait_for] * (wait_for is not None)
    require(
        not any(isinstance(event, list) for event in events),
        "`wait_for` takes a flat list of events. A slice is a list already, and needs no `[ ]` around it.",
    )
    require(
        all(isinstance(event, cl.Event) for event in events),
        "`wait_for` takes the events that `upload` and `process` return, or `[]` to wait for nothing.",
    )
    return events


def verify(double_buffered: Callable[..., object]) -> str:
    queue, copy_queue, keep = _device.queue(), _device.queue(), _device.build(_SOURCE).keep
    chunks = [np.full(1024, number, np.uint32) for number in range(_CHUNKS)]
    buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, chunks[0].nbytes) for _ in range(2)]
    kept, held = cla.zeros(queue, 1, np.uint32), []
    filled: list[tuple[int, cl.Buffer]] = []
    read: list[tuple[int, cl.Buffer]] = []

    def upload(buffer: cl.Buffer, chunk: np.ndarray, wait_for: Any = None) -> cl.Event:
        held.append(cl.enqueue_copy(copy_queue, buffer, chunk, wait_for=_events(wait_for), is_blocking=False))
        copy_queue.flush()
        filled.append((int(chunk[0]), buffer))
        return held[-1]

    def process(number: int, buffer: cl.Buffer, wait_for: Any = None) -> cl.Event:
        event: cl.Event = keep(queue, (1,), None, buffer, kept.data, wait_for=_events(wait_for))
        queue.flush()
        read.append((number, buffer))
        return event

    try:
        _, profile = profiled(lambda: double_buffered(chunks, buffers, upload, process))
    except IndexError:
        if len(read) > 1:
            raise
        raise Hint(
            f"At chunk {len(read)} you asked a list for an item that it does not have yet. A slice such as "
            "`events[-1:]` is then just empty."
        ) from None
    require(
        [number for number, _ in filled] == [number for number, _ in read] == list(range(_CHUNKS)),
        "Upload each chunk once, and process it once, in their order.",
    )
    require(filled == read, "A kernel reads the wrong buffer. Give it the one that its chunk went into.")
    require(
        all(read[number][1] is not read[number - 1][1] for number in range(1, _CHUNKS)),
        "Two chunks in a row use the same buffer, so nothing can overlap. Let the buffers take turns.",
    )
    commands, after = profile.commands, followed(profile)
    uploads, kernels = (commands["id"][commands["kind"] == kind].tolist() for kind in ("copy", "kernel"))
    _require_safe(uploads, kernels, after)
    for number in range(1, _CHUNKS):
        copy, kernel = (uploads[number], f"upload {number}"), (kernels[number - 1], f"kernel {number - 1}")
        for (later, waiter), (earlier, awaited) in ((copy, kernel), (kernel, copy)):
            require(
                earlier not in after[later],
                f"That is safe, but {waiter} waits for {awaited}, so the two cannot overlap. They use "
                "different buffers.",
            )
    return "Each kernel waits for its chunk, no buffer is overwritten early, and the next upload may overlap."


def _require_safe(uploads: list[int], kernels: list[int], after: dict[int, set[int]]) -> None:
    for number in range(_CHUNKS):
        require(
            uploads[number] in after[kernels[number]],
            f"Kernel {number} may start before its chunk is there. It must wait for its own upload.",
        )
        require(
            number < 2 or kernels[number - 2] in after[uploads[number]],
            f"Upload {number} may overwrite a buffer that is still being read. Which kernel used it last?",
        )

"""The host's side of spin.h: the memory that workers share, and reporting its counts to the profiler."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from threading import Event, Thread
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from gpuprof_nb._capture.points.calls import counter, progress

HEADER = files("gpuprof_nb.lessons").joinpath("spin.h").read_text("utf-8")
MOST = 2**31 - 1

# The words of `spin_state`: three settings, six of counts, four more, and the condition's line.
_SETTINGS, _COUNTS, _WORDS = slice(0, 3), range(3, 9), 13 + 8192
_POLL_S = 0.02


class Counts(NamedTuple):
    """Totals of all workers in one launch."""

    finished: int
    waits: int
    spins: int
    yields: int
    stalls: int


def whole(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if not least <= number <= MOST:
        raise ValueError(f"{name} must be from {least} to {MOST:,}, not {number:,}")
    return number


def can_watch_live(device: cl.Device) -> bool:
    """Only fine-grained shared memory may be read during a kernel. A GPU would spin on it across the bus."""
    try:
        needed = cl.device_svm_capabilities.FINE_GRAIN_BUFFER | cl.device_svm_capabilities.ATOMICS
        return bool(device.type & cl.device_type.CPU) and device.svm_capabilities & needed == needed
    except (cl.Error, AttributeError):  # before OpenCL 2.0
        return False


def shared_copy(queue: cl.CommandQueue, words: np.ndarray) -> Any:
    """Tied to the queue, so that it is freed only after its kernel, even if it is dropped before."""
    kinds: Any = cl.svm_mem_flags
    flags = kinds.READ_WRITE | kinds.SVM_FINE_GRAIN_BUFFER | kinds.SVM_ATOMICS
    shared = cl.svm_empty(queue.context, flags, words.shape, words.dtype, queue=queue)
    shared[:] = words
    return shared


class State:
    """A `spin_state` for one launch: give the kernel `buffer`, and `watch` its event.

    `patience` is the most spins that one wait makes. With a `yield_every` of 0, waits never yield.
    """

    def __init__(self, queue: cl.CommandQueue, patience: int, tasks: int = 0, yield_every: int = 0) -> None:
        self._queue = queue
        self._words = np.zeros(_WORDS, np.uint32)
        self._words[_SETTINGS] = (
            whole("tasks", tasks, 0),
            whole("patience", patience, 1),
            whole("yield_every", yield_every, 0),
        )
        self._live = can_watch_live(queue.device)
        self._reported = Counts(0, 0, 0, 0, 0)
        self.buffer: Any
        if self._live:
            self._words = shared_copy(queue, self._words)
            self.buffer = cl.SVM(self._words)
        else:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            self.buffer = cl.Buffer(queue.context, flags, hostbuf=self._words)
        self._report()

    def watch(self, event: cl.Event) -> Counts:
        """Wait for the launch, and report its counts: as it runs on a CPU device, else at its end."""
        if not isinstance(event, cl.Event):
            raise TypeError(f"watch needs the event that the launch returned, not {type(event).__name__}")
        if self._live:
            with self._reporting():
                event.wait()
        else:
            event.wait()
            cl.enqueue_copy(self._queue, self._words[: _COUNTS.stop], self.buffer)
        self._report()
        return self._reported

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """On another thread, since Intel's CPU runtime counts the waiting one among its compute units."""
        ended = Event()

        def poll() -> None:
            while not ended.wait(_POLL_S):
                self._report()

        thread = Thread(target=poll, name="gpuprof-spin", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _report(self) -> None:
        finished, waits, yields, stalls, high, low = (int(self._words[word]) for word in _COUNTS)
        # The high word is raised last and read first, so a reading during a carry can only be too low.
        spins = max(high << 32 | low, self._reported.spins)
        progress("tasks", finished - self._reported.finished)
        self._reported = Counts(finished, waits, spins, yields, stalls)
        for name in ("waits", "spins", "yields", "stalls"):
            counter(f"spin.{name}", getattr(self._reported, name))

"""The user's streams and devices, found at their first use, so that those of earlier cells work too."""

import threading
from dataclasses import dataclass, field
from itertools import count

from gpuprof_nb._backends.amd.hip.runtime import (
    LEGACY_STREAM,
    NULL_STREAM,
    PER_THREAD_STREAM,
    Handle,
    Runtime,
)
from gpuprof_nb._backends.amd.hip.stream_locks import HeldLocks, StreamLock, StreamLocks
from gpuprof_nb._backends.amd.inventory import identify
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.pool import Pool

# The events before and after a command.
Timer = tuple[Handle, Handle]
MOST_TIMERS = 65_536
_TIMERS_A_BATCH = 32


class Gpu:
    def __init__(self, runtime: Runtime, ordinal: int) -> None:
        self.ordinal, addresses = ordinal, runtime.pci_addresses()
        self.label, self.name = identify(ordinal, addresses, runtime.device_name(ordinal))
        self.locks = StreamLocks()

        def switch_and_create() -> Timer:
            if (current := runtime.current_device()) == ordinal:
                return runtime.create_events()
            runtime.set_device(ordinal)
            try:
                return runtime.create_events()
            finally:
                runtime.set_device(current)

        def destroy(timer: Timer) -> None:
            for event in timer:
                runtime.destroy_event(event)

        self.timers = Pool(
            runtime.create_events if len(addresses) == 1 else switch_and_create,
            batch=_TIMERS_A_BATCH,
            limit=MOST_TIMERS,
            destroy=destroy,
        )


@dataclass(eq=False)
class QueueState:
    """One stream."""

    gpu: Gpu
    stream: int
    number: int  # 0 is the null stream
    follows_null: bool
    lock: StreamLock = field(default_factory=StreamLock)
    last_end_ns: int = 0  # the consumer's

    def acquire(self, held: HeldLocks, blocks: bool = False) -> None:
        self.gpu.locks.take(self.lock, self.follows_null, blocks, held)


class Streams:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.RLock()
        self._numbers = count(1)
        self._is_only_device = runtime.device_count() == 1
        self.gpus: dict[int, Gpu] = {}
        # By handle. The streams that have no handle of their own are by device too, and by thread.
        self._queues: dict[int | tuple[int, int | None], QueueState] = {}

    def current_gpu(self) -> Gpu:
        return self._gpu(0 if self._is_only_device else self._runtime.current_device())

    def only_gpu(self) -> Gpu | None:
        return self._gpu(0) if self._is_only_device else None

    def is_constant(self, stream: int) -> bool:
        """Whether the handle means one queue for a thread, whichever device is current."""
        return stream > PER_THREAD_STREAM or self._is_only_device

    def queue(self, stream: int) -> QueueState:
        if stream > PER_THREAD_STREAM:
            return self._queues.get(stream) or self._adopt(stream)
        gpu, is_null = self.current_gpu(), stream in (NULL_STREAM, LEGACY_STREAM)
        key = (gpu.ordinal, None if is_null else threading.get_ident())
        if key not in self._queues:
            handle, number = (NULL_STREAM, 0) if is_null else (stream, next(self._numbers))
            lock = gpu.locks.null if is_null else StreamLock()
            self._queues.setdefault(key, QueueState(gpu, handle, number, follows_null=not is_null, lock=lock))
        return self._queues[key]

    def forget(self, stream: int) -> QueueState | None:
        """HIP may give its handle to the next stream."""
        if (queue := self._queues.pop(stream, None)) is not None:
            queue.gpu.locks.forget(queue.lock)
        return queue

    def forget_gpu(self, gpu: Gpu) -> None:
        with self._lock:
            self.gpus.pop(gpu.ordinal, None)
            for key, queue in self._queues.copy().items():
                if queue.gpu is gpu:
                    del self._queues[key]

    def _adopt(self, stream: int) -> QueueState:
        if (ordinal := self._runtime.device_of(stream)) < 0:
            raise UnavailableError("HIP does not know the stream.")
        follows_null = self._runtime.follows_null_stream(stream)
        queue = QueueState(self._gpu(ordinal), stream, next(self._numbers), follows_null)
        return self._queues.setdefault(stream, queue)

    def _gpu(self, ordinal: int) -> Gpu:
        with self._lock:
            if ordinal not in self.gpus:
                self.gpus[ordinal] = Gpu(self._runtime, ordinal)
            return self.gpus[ordinal]

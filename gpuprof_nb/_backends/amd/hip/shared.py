"""What the wrappers have in common: the runtime, the streams, and the records on their way to the ring."""

import inspect
import threading
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from functools import cache
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.amd.hip.calls import Arguments, Calls
from gpuprof_nb._backends.amd.hip.columns import WIDTH
from gpuprof_nb._backends.amd.hip.recorder import Recorder
from gpuprof_nb._backends.amd.hip.runtime import LEGACY_STREAM, Runtime
from gpuprof_nb._backends.amd.hip.streams import QueueState, Streams
from gpuprof_nb._backends.protocols import UnavailableError, explain
from gpuprof_nb._capture.stacks import Place, Stacks, current_stack

Function = Callable[..., Any]
_PADDING = (None,) * (WIDTH - 3)


@cache
def parameters_of(function: Function) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class Shared:
    runtime: Runtime
    streams: Streams
    serialised_kinds: frozenset[str]

    def __init__(self, module: ModuleType, recorder: Recorder, stacks: Stacks) -> None:
        self.stacks, self.stack_number = stacks, current_stack()
        self._module = module
        self._recorder = recorder
        self._lock = threading.RLock()
        self.is_loaded = False
        self.failure: str | None = None
        self.active = True
        self.calls = Calls(module)
        self.records: list[Any] = []  # flat; see `Recorder.take`
        self.recent: dict[Any, tuple[Any, ...]] = {}  # launches that may well be repeated
        # By thread: since when it has waited, where, and the queue if that is for a blocking copy.
        self.under_way: dict[int, tuple[int, Place, QueueState | None]] = {}

    def is_ready(self) -> bool:
        """Only for a call that is about to initialise HIP anyway."""
        if self.active and not self.is_loaded and self.failure is None:
            with self._lock:
                self._load()
        return self.active and self.is_loaded

    def add(self, method: Function, *arguments: Any) -> None:
        """Have the consumer call a method of `Recorder`."""
        self.records.extend((None, method, arguments, *_PADDING))

    def report(self, what: str, error: Exception) -> None:
        self.add(Recorder.note, f"{what}: {explain(error)}")

    def remember(self, key: Any, launch: tuple[Any, ...]) -> None:
        self.recent[key] = launch
        if not self.active:  # the profile ended meanwhile, on another thread
            self.recent.clear()

    def forget_stream(self, stream: int) -> None:
        self.recent.clear()
        if (queue := self.streams.forget(stream)) is not None:
            self.add(Recorder.forget_queue, queue)

    def queue_for(self, function: str, arguments: Arguments) -> QueueState | None:
        """None while the stream is being captured, and for arguments that the call itself will refuse."""
        try:
            stream, capturing = self.calls.stream(function, arguments), c_int()
        except Exception:
            return None
        # The null stream cannot be captured, and asking about it fails while another one is.
        if stream > LEGACY_STREAM and (
            self.runtime.is_capturing(c_void_p(stream), byref(capturing)) or capturing.value
        ):
            return None
        try:
            return self.streams.queue(stream)
        except UnavailableError as error:
            self.report("Calls on a stream were not traced", error)
            return None

    def _load(self) -> None:
        if self.is_loaded:
            return
        try:
            self.runtime = Runtime(self._module)
            self.streams = Streams(self.runtime)
            self.serialised_kinds = self.runtime.serialised_kinds()
        except Exception as error:
            self.failure = f"hip-python's calls were not traced: {explain(error)}"
            self.add(Recorder.note_unseen, self.failure)
        else:
            self._recorder.timing.elapsed = self.runtime.elapsed
            self.is_loaded = True

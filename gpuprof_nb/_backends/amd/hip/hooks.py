"""Putting the wrappers into hip-python, and taking them out again."""

import sys
import threading
import time
from functools import partial, wraps
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.amd.hip.calls import ENQUEUES, UNTRACEABLE
from gpuprof_nb._backends.amd.hip.columns import WIDTH, Columns
from gpuprof_nb._backends.amd.hip.commands import Commands
from gpuprof_nb._backends.amd.hip.observers import Observers
from gpuprof_nb._backends.amd.hip.recorder import Recorder
from gpuprof_nb._backends.amd.hip.shared import Function, Shared
from gpuprof_nb._capture.interpreter import share_frames
from gpuprof_nb._capture.patching import OnImport, Patches
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._capture.stacks import Stacks
from gpuprof_nb._model.records import Unfinished
from gpuprof_nb._store.batch import Batch, Catalog, Handler, Record

_FLUSH_TIMEOUT_S = 5.0
# hip-python's modules for libraries that launch from C, where no wrapper sees it.
_LIBRARIES = (
    *("hipblas", "hipblaslt", "hipfft", "hiprand", "hipsolver"),
    *("hipsparse", "hipsparselt", "hiptensor", "rccl"),
)
_UNSEEN = "The kernels that {} launches are not traced. To see them, import a trace of rocprofv3."


def _commands_in(handed: Record) -> int:
    return sum(queue is not None for queue in handed[1][::WIDTH])


def _functions_of(module: ModuleType) -> dict[str, Function]:
    return {
        name: value
        for name, value in vars(module).items()
        if name.startswith(("hip", "nccl")) and callable(value) and not isinstance(value, type)
    }


class Hooks:
    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog, module: ModuleType) -> None:
        self._ring = ring
        self._lock = threading.RLock()
        self._patches = Patches()
        self._recorder = Recorder(catalog)
        self.shared = Shared(module, self._recorder, Stacks(catalog.frames))
        for note in share_frames():
            self._recorder.note(note)
        self._commands = Commands(self.shared, catalog.sites)
        self._observers = Observers(self.shared, lambda: ring.flush(_FLUSH_TIMEOUT_S))
        self._on_records = catalog.handlers.code(
            Handler(self._recorder.take, "amd", "commands", _commands_in)
        )
        package = module.__name__.rpartition(".")[0]
        names = [f"{package}.{library}" for library in _LIBRARIES]
        self._imports = [OnImport(name, partial(self._notice_calls, name)) for name in names]
        for watch in self._imports:
            watch.start()

    def _notice_calls(self, name: str) -> None:
        is_told = False

        def wrap(original: Function) -> Function:
            @wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                nonlocal is_told
                if self.shared.active and not is_told:
                    is_told = True
                    self.shared.add(Recorder.note_unseen, _UNSEEN.format(name.rpartition(".")[2]))
                return original(*args, **kwargs)

            return call

        functions = _functions_of(sys.modules[name]).values()
        self._patches.replace_functions([(function, wrap(function)) for function in functions])

    def install(self, module: ModuleType) -> None:
        observers, swaps = self._observers.by_name(), []
        for name, original in _functions_of(module).items():
            if name in observers:
                swaps.append((original, self._observers.wrap(original, observers[name])))
            elif ENQUEUES.fullmatch(name):
                swaps.append((original, self._commands.wrap(original)))
            elif UNTRACEABLE.fullmatch(name):
                swaps.append((original, self._commands.wrap_untraceable(original)))
        self._patches.replace_functions(list(swaps))

    def unpatch(self) -> None:
        # A wrapper that a closure still holds passes its calls straight on from here.
        self.shared.active = False
        self.shared.recent.clear()
        for watch in self._imports:
            watch.cancel()
        self._patches.undo()

    def remove(self) -> None:
        self.unpatch()
        if self.shared.is_loaded:
            # On the user's thread, these calls would replace what hipGetLastError has yet to tell.
            thread = threading.Thread(target=self._destroy_events, name="gpuprof-hip")
            thread.start()
            thread.join()

    def hand_over(self) -> None:
        with self._lock:
            if records := self.shared.records[:]:
                del self.shared.records[: len(records)]
                self._ring.add_later((self._on_records, records))

    def poll(self) -> Batch:
        self.shared.recent.clear()  # so that none of the user's objects is held for long
        batch = self._recorder.poll(time.perf_counter_ns())
        for thread, (since_ns, place, queue) in self.shared.under_way.copy().items():
            batch.unfinished.append(Unfinished(place.site(thread), since_ns))
            # A blocking copy has no record until it returns, but the device may be at work on it.
            if queue is not None and not self._recorder.timing.is_busy(queue):
                site = place.site(thread, "copy", "copy", "amd", queue.gpu.label, queue.number)
                batch.unfinished.append(Unfinished(site, max(since_ns, queue.last_end_ns)))
        return batch

    def stats(self) -> dict[str, Any]:
        gpus = list(self.shared.streams.gpus.values()) if self.shared.is_loaded else []
        return {"event_pools": {gpu.label: gpu.timers.usage() for gpu in gpus}} if gpus else {}

    def _destroy_events(self) -> None:
        late = Columns.of(self.shared.records)
        for queue, timer in zip(late.ids, late.timers, strict=True):
            if timer is not None:
                queue.gpu.timers.release(timer)
        self.shared.records.clear()
        for gpu in list(self.shared.streams.gpus.values()):
            self._recorder.timing.let_go(gpu, Batch())

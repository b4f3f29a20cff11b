"""Noticing that the user's code is about to start a profiler of its own."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, NamedTuple

from gpuprof_nb._capture.collector import Collector
from gpuprof_nb._capture.patching import OnImport, Patches


class OtherProfiler(NamedTuple):
    name: str
    module: str
    function: str  # the first that reaches the vendor's library


TORCH_PROFILER = OtherProfiler("torch.profiler", "torch.autograd.profiler", "_prepare_profiler")
JAX_PROFILER = OtherProfiler("jax.profiler", "jax._src.profiler", "start_trace")
PROTON = OtherProfiler("Proton", "triton.profiler.profile", "start")


class _Watch:
    """One wrapper for all listeners, since wrappers of wrappers could not be undone in any order."""

    def __init__(self, other: OtherProfiler) -> None:
        self._other = other
        self._import = OnImport(other.module, self._wrap)
        self._patches = Patches()
        self.listeners: list[Callable[[str], None]] = []

    def start(self) -> None:
        self._import.start()

    def stop(self) -> None:
        self._import.cancel()
        self._patches.undo()

    def _wrap(self) -> None:
        original = getattr(sys.modules[self._other.module], self._other.function, None)
        if original is None:
            return

        @wraps(original)
        def announced(*arguments: Any, **options: Any) -> Any:
            for listener in list(self.listeners):
                with suppress(Exception):  # the user's profiler starts in any case
                    listener(self._other.name)
            return original(*arguments, **options)

        self._patches.replace_functions([(original, announced)])


_watches = {other: Collector(partial(_Watch, other)) for other in (TORCH_PROFILER, JAX_PROFILER, PROTON)}


class OnOtherProfiler:
    def __init__(self, others: Iterable[OtherProfiler], callback: Callable[[str], None]) -> None:
        self._watches = [_watches[other] for other in others]
        self._callback = callback

    def start(self) -> None:
        for watch in self._watches:
            watch.acquire(self).listeners.append(self._callback)

    def cancel(self) -> None:
        for watch in self._watches:
            if watch.running is not None and self._callback in watch.running.listeners:
                watch.running.listeners.remove(self._callback)
            watch.release(self)

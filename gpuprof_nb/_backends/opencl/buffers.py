"""Counting the bytes in live buffers.

pyopencl offers no hook on creation, so a buffer counts from its first use, when most runtimes allocate it.
"""

import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyopencl as cl

from gpuprof_nb._backends.opencl.devices import label
from gpuprof_nb._capture.callsite import Place, user_place
from gpuprof_nb._model.metrics import BUFFER_BYTES
from gpuprof_nb._model.records import Site
from gpuprof_nb._store.batch import Batch, Catalog

_TAG = "_gpuprof_buffer"


class _Tag:
    """Dies with the buffer that carries it. Buffers take no weak references."""

    __slots__ = ("_on_death",)

    def __init__(self, on_death: Callable[[], None]) -> None:
        self._on_death = on_death

    def __del__(self) -> None:
        self._on_death()


class BufferLedger:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.known: set[int] = set()  # id() of each tagged object
        # time, +1 or -1, device, handle, size, place. A deque, because finalisers cannot take locks.
        self._changes: deque[tuple[int, int, str, int, int, Place]] = deque()
        self._holders: Counter[int] = Counter()
        self._live_bytes: Counter[str] = Counter()

    def adopt(self, buffer: Any) -> None:
        with suppress(cl.Error, TypeError):  # TypeError: an object without a __dict__
            attributes = vars(buffer)
            whole = buffer.associated_memobject or buffer  # a sub-buffer keeps all of its parent alive
            identity = (
                label(whole.context.devices[0]),
                whole.int_ptr,
                whole.size,
                user_place(sys._getframe(1)),
            )
            key, known, changes, clock = id(buffer), self.known, self._changes, time.perf_counter_ns

            def on_death() -> None:
                if key in known:
                    known.discard(key)
                    changes.append((clock(), -1, *identity))

            if key not in known:
                known.add(key)
                changes.append((clock(), 1, *identity))
                attributes[_TAG] = _Tag(on_death)

    @staticmethod
    def forget(buffer: cl.MemoryObjectHolder) -> None:
        getattr(buffer, "__dict__", {}).pop(_TAG, None)

    def report(self, batch: Batch, now_ns: int) -> None:
        """Each change since the last call, and each device's live bytes now."""
        series, sites = self._catalog.series.code, self._catalog.sites.code
        while self._changes and self._changes[0][0] <= now_ns:
            time_ns, step, device, handle, size, place = self._changes.popleft()
            self._holders[handle] += step
            if self._holders[handle] == (step > 0):  # the first holder came, or the last one went
                self._live_bytes[device] += step * size
                batch.levels.add(time_ns, series((device, BUFFER_BYTES.name)), self._live_bytes[device])
                batch.allocations.add(sites(Site(0, *place, device=device)), time_ns, step * size)
            if not self._holders[handle]:
                del self._holders[handle]
        for device, live_bytes in self._live_bytes.items():
            batch.levels.add(now_ns, series((device, BUFFER_BYTES.name)), live_bytes)

    def close(self) -> None:
        """Tags cannot be reached from here, so they stay on their buffers, inert."""
        self.known.clear()
        self._changes.clear()

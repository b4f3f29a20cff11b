"""A bounded pool of objects that are costly to make."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Generic, TypeVar

T = TypeVar("T")


class PoolExhaustedError(RuntimeError):
    """Every object is in use, and the pool may not grow."""


class Pool(Generic[T]):
    """A FIFO free list that grows by batches, up to `limit` objects."""

    def __init__(
        self,
        create: Callable[[], T],
        *,
        batch: int,
        limit: int,
        reset: Callable[[T], None] | None = None,
        destroy: Callable[[T], None] | None = None,
    ) -> None:
        self._create = create
        self._batch = batch
        self._limit = limit
        self._reset = reset
        self._destroy = destroy
        self._lock = threading.RLock()  # a finaliser may ask for an object at any moment
        self._free: deque[tuple[T, bool]] = deque()  # with whether it was used before
        self._in_use: dict[int, T] = {}
        self._reused = self._released = self._batches = 0

    def acquire(self) -> T:
        with self._lock:
            if not self._free:
                self._grow()
            item, used_before = self._free.popleft()
            if self._reset is not None:
                self._reset(item)
            self._reused += used_before
            self._in_use[id(item)] = item
            return item

    def release(self, item: T) -> None:
        self.release_all((item,))

    def release_all(self, items: Iterable[T]) -> None:
        with self._lock:
            held = len(self._in_use)
            try:
                self._free.extend(zip(map(self._in_use.pop, map(id, items)), repeat(True)))
            except KeyError:
                raise ValueError("this object was already released, or is not from this pool") from None
            finally:
                self._released += held - len(self._in_use)

    def clear(self) -> None:
        """Destroy the free objects. Those in use stay valid, and can still be released."""
        with self._lock:
            while self._free:
                item, _ = self._free.popleft()
                if self._destroy is not None:
                    self._destroy(item)

    def usage(self) -> dict[str, int]:
        with self._lock:
            return {
                "size": len(self._free) + len(self._in_use),
                "available": len(self._free),
                "reused": self._reused,
                "released": self._released,
                "batches": self._batches,
            }

    def _grow(self) -> None:
        room = min(self._batch, self._limit - len(self._in_use))
        if room <= 0:
            raise PoolExhaustedError(f"all {self._limit} objects are in use")
        self._batches += 1
        for _ in range(room):
            self._free.append((self._create(), False))

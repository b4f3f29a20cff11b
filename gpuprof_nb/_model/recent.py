"""Keeping the newest of some large things."""

import threading
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """At most `most` items and `most_bytes` in all, but always the newest one."""

    def __init__(self, most: int, most_bytes: int) -> None:
        self._most = most
        self._most_bytes = most_bytes
        self._items: deque[tuple[T, int]] = deque()
        self._lock = threading.Lock()

    def add(self, item: T, size: int) -> list[T]:
        """Returns the items that had to go."""
        with self._lock:
            self._items.append((item, size))
            gone = []
            while len(self._items) > self._most or (
                len(self._items) > 1 and sum(size for _, size in self._items) > self._most_bytes
            ):
                gone.append(self._items.popleft()[0])
            return gone

    def newest_first(self) -> list[T]:
        with self._lock:
            return [item for item, _ in reversed(self._items)]

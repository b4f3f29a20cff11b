"""Sharing one running thing between sessions."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Startable(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None:
        """Must also undo a `start` that failed half way."""


T = TypeVar("T", bound=Startable)


class Collector(Generic[T]):
    """Reference-counted: the first user starts a new instance, and the last one stops it."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._lock = threading.RLock()
        self._users: set[object] = set()
        self.running: T | None = None

    def acquire(self, user: object) -> T:
        with self._lock:
            self._users.add(user)
            try:
                if self.running is None:
                    self.running = self._create()
                    self.running.start()
            except BaseException:
                self.release(user)
                raise
            return self.running

    def release(self, user: object) -> None:
        """Harmless for a user that holds nothing, so that clean-up need not know how far a start got."""
        with self._lock:
            self._users.discard(user)
            if not self._users and self.running is not None:
                try:
                    self.running.stop()
                finally:
                    self.running = None

"""Keeping other threads' work from between a command and its two events.

A thread waits only briefly for a lock, since the one that has it may be blocked in HIP on something that
the first has yet to do. After that it cuts in, and neither command is timed.
"""

import math
from threading import Lock, RLock, get_ident
from time import perf_counter_ns

_PATIENCE_S = 0.002


class StreamLock:
    """Held to put work on one stream."""

    def __init__(self) -> None:
        self.mutex = Lock()
        self.cut_in_ns: float = 0  # when a thread was last at work here without it
        self.companions: tuple[StreamLock, ...] = ()  # those to take with it
        self.threads: set[int] = set()
        self._cutting_in = 0
        self._counting = RLock()
        self._is_blocked = False
        self.is_overdue = False  # its holder has been waited for in vain, and is not waited for again

    def take(self, blocks: bool) -> bool:
        """False where it cuts in. A call that does not block is not made to wait for one that does."""
        patience_s = 0 if self.is_overdue or (self._is_blocked and not blocks) else _PATIENCE_S
        if self.mutex.acquire(timeout=patience_s):
            self._is_blocked, self.is_overdue = blocks, False
            return True
        with self._counting:
            self._cutting_in += 1
            self.is_overdue, self.cut_in_ns = True, math.inf
        return False

    def leave(self, was_taken: bool) -> None:
        if was_taken:
            self._is_blocked = self.is_overdue = False
            self.mutex.release()
            return
        with self._counting:
            self._cutting_in -= 1
            if not self._cutting_in:
                self.cut_in_ns = perf_counter_ns()


class HeldLocks(list[tuple[StreamLock, bool]]):
    """The locks of one call, with whether it had each or cut in."""

    def take(self, lock: StreamLock, blocks: bool) -> bool:
        self.append((lock, was_taken := lock.take(blocks)))
        return was_taken

    def was_alone(self, since_ns: int) -> bool:
        return all(lock.cut_in_ns < since_ns for lock, _ in self)

    def leave(self) -> None:
        while self:
            lock, was_taken = self.pop()
            lock.leave(was_taken)


class StreamLocks:
    """Of one device. Its null stream and its blocking streams wait for each other's work too."""

    def __init__(self) -> None:
        self.null = StreamLock()
        self._blocking: dict[StreamLock, None] = {}
        self._threads: set[int] = set()
        self._lock = RLock()

    def take(self, lock: StreamLock, follows_null: bool, blocks: bool, held: HeldLocks) -> None:
        if (lock is self.null or follows_null) and get_ident() not in lock.threads:
            self._join(lock, held)
        held.take(lock, blocks)
        for companion in lock.companions:
            held.take(companion, blocks)

    def forget(self, lock: StreamLock) -> None:
        with self._lock:
            self._blocking.pop(lock, None)
            self._find_companions()

    def _find_companions(self) -> None:
        self.null.companions = tuple(self._blocking) if len(self._threads) > 1 else ()

    def _join(self, lock: StreamLock, held: HeldLocks) -> None:
        with self._lock:
            self._threads.add(get_ident())
            if lock is not self.null:
                self._blocking[lock] = None
            self._find_companions()
        # A command that is under way on the null stream does not hold this lock. Until it is over,
        # each call here takes the null stream's lock too.
        if lock not in self.null.companions or held.take(self.null, blocks=False):
            lock.threads.add(get_ident())

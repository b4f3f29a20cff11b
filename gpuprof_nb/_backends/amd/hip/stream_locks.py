"""Keeping other threads' work from between a command and its two events.

A thread waits only briefly for its turn, since the one that has it may be blocked in HIP on something that
the first has yet to do. After that it cuts in, and neither command is timed.
"""

import math
from threading import Lock, RLock, get_ident
from time import perf_counter_ns

_PATIENCE_S = 0.002


class Turn:
    """To put work on one stream."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.cut_in_ns: float = 0  # when a thread was last at work here out of turn
        self.rivals: tuple[Turn, ...] = ()  # those to take with it
        self.threads: set[int] = set()
        self._cutting_in = 0
        self._counting = RLock()
        self._is_blocked = False
        self.is_overdue = False  # its holder has been waited for in vain, and is not waited for again

    def take(self, blocks: bool) -> bool:
        """False where it cuts in. A call that does not block is not made to wait for one that does."""
        patience_s = 0 if self.is_overdue or (self._is_blocked and not blocks) else _PATIENCE_S
        if self.lock.acquire(timeout=patience_s):
            self._is_blocked, self.is_overdue = blocks, False
            return True
        with self._counting:
            self._cutting_in += 1
            self.is_overdue, self.cut_in_ns = True, math.inf
        return False

    def leave(self, was_taken: bool) -> None:
        if was_taken:
            self._is_blocked = self.is_overdue = False
            self.lock.release()
            return
        with self._counting:
            self._cutting_in -= 1
            if not self._cutting_in:
                self.cut_in_ns = perf_counter_ns()


class Held(list[tuple[Turn, bool]]):
    """The turns of one call, with whether it had each or cut in."""

    def take(self, turn: Turn, blocks: bool) -> bool:
        self.append((turn, was_taken := turn.take(blocks)))
        return was_taken

    def was_alone(self, since_ns: int) -> bool:
        return all(turn.cut_in_ns < since_ns for turn, _ in self)

    def leave(self) -> None:
        while self:
            turn, was_taken = self.pop()
            turn.leave(was_taken)


class StreamLocks:
    """Of one device. Its null stream and its blocking streams wait for each other's work too."""

    def __init__(self) -> None:
        self.null = Turn()
        self._blocking: dict[Turn, None] = {}
        self._threads: set[int] = set()
        self._lock = RLock()

    def take(self, turn: Turn, follows_null: bool, blocks: bool, held: Held) -> None:
        if (turn is self.null or follows_null) and get_ident() not in turn.threads:
            self._join(turn, held)
        held.take(turn, blocks)
        for rival in turn.rivals:
            held.take(rival, blocks)

    def forget(self, turn: Turn) -> None:
        with self._lock:
            self._blocking.pop(turn, None)
            self._find_rivals()

    def _find_rivals(self) -> None:
        self.null.rivals = tuple(self._blocking) if len(self._threads) > 1 else ()

    def _join(self, turn: Turn, held: Held) -> None:
        with self._lock:
            self._threads.add(get_ident())
            if turn is not self.null:
                self._blocking[turn] = None
            self._find_rivals()
        # A command that is under way on the null stream knows nothing of this rival. Until that one is over,
        # each call here takes the null stream's turn too.
        if turn not in self.null.rivals or held.take(self.null, blocks=False):
            turn.threads.add(get_ident())

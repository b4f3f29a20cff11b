"""A bounded FIFO between any number of producers and one consumer thread."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import repeat, starmap
from typing import Generic, TypeVar

from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._capture.tickets import TicketCondition

T = TypeVar("T")


class ConsumerRing(Generic[T]):
    """Hands items to `consume` in order, in batches, one call at a time, and loses none.

    The thread consumes once a period, with an empty batch too, so that `consume` can poll. A producer that
    finds the ring full or stopped does the consuming itself. `gather` runs before each pass, for producers
    that hold items back.
    """

    def __init__(
        self,
        consume: Callable[[list[T]], None],
        on_error: Callable[[Exception], None],
        capacity: int = 65_536,
        period_s: float = 0.125,  # a live view flushes sooner, and then causes the only passes
        gather: Callable[[], None] = lambda: None,
    ) -> None:
        self._consume = consume
        self._on_error = on_error
        self._gather = gather
        self._capacity = capacity
        self._period_s = period_s
        self._items: deque[T] = deque()
        # Never consumes, and cannot be interrupted. Finalisers may run while their thread holds any lock.
        self.add_later: Callable[[T], None] = self._items.append
        self._limit = 0  # 0 while stopped, so that `add` needs only one comparison
        self._lifecycle = threading.Lock()
        self._turn = threading.RLock()
        self._consumer_id: int | None = None
        self._wake = threading.Event()
        self._flushes = TicketCondition()
        self._thread: threading.Thread | None = None
        self._consumed = self._peak = self._overflows = self._errors = self._cpu_ns = 0

    def start(self) -> None:
        with self._lifecycle:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="gpuprof-consumer", daemon=True)
                self._thread = thread
                thread.start()
                self._limit = self._capacity

    def stop(self) -> None:
        """End the thread, and consume what is left."""
        with self._lifecycle:
            self._limit = 0
            thread, self._thread = self._thread, None
        self._wake.set()
        if thread is not None and thread.is_alive() and not self._inside_consume():
            thread.join()
        self._drain()

    def add(self, item: T) -> None:
        self._items.append(item)
        if len(self._items) >= self._limit:
            self._overflows += bool(self._limit)
            self._drain()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until every item added before this call has been consumed; False if that did not happen."""
        if self._inside_consume():
            return False
        with Held():  # an interrupt inside a Condition or an Event can leave its lock taken
            ticket = self._flushes.take()
            if self._limit:
                self._wake.set()
            else:
                self._drain()
            return self._flushes.wait(ticket, timeout)

    def paused(self) -> AbstractContextManager[object]:
        """Nothing is consumed on another thread while this is held."""
        return self._turn

    def usage(self) -> dict[str, int]:
        return {
            "capacity": self._capacity,
            "consumed": self._consumed,
            "peak": self._peak,
            "overflows": self._overflows,
            "errors": self._errors,
            "cpu_ns": self._cpu_ns,
        }

    def _inside_consume(self) -> bool:
        return self._consumer_id == threading.get_ident()

    def _run(self) -> None:
        while self._thread is threading.current_thread():
            self._wake.wait(self._period_s)
            self._wake.clear()
            self._drain()

    def _drain(self) -> None:
        if self._inside_consume():
            return  # the pass under way picks the item up
        with Held(), self._turn:
            self._consumer_id = threading.get_ident()
            try:
                self._pass()
                while self._items and len(self._items) >= self._limit:
                    self._pass()
            finally:
                self._consumer_id = None

    def _pass(self) -> None:
        began = time.thread_time_ns()
        flushes = self._flushes.issued
        self._gather()
        batch = list(starmap(self._items.popleft, repeat((), len(self._items))))
        self._consumed += len(batch)
        self._peak = max(self._peak, len(batch))
        try:
            self._consume(batch)
        except Exception as error:
            self._errors += 1
            self._on_error(error)
        finally:
            del batch  # whoever flushed may count on the items being let go
            self._cpu_ns += time.thread_time_ns() - began
            self._flushes.notify_all(flushes)

"""A condition variable whose waiters hold numbered tickets."""

import threading


class TicketCondition:
    """Waiters go on in the order in which they took their tickets.

    A notify that comes between `take` and `wait` is not lost.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._issued = 0
        self._served = 0
        self._abandoned: set[int] = set()

    @property
    def issued(self) -> int:
        return self._issued

    def take(self) -> int:
        with self._changed:
            self._issued += 1
            return self._issued - 1

    def wait(self, ticket: int, timeout: float | None = None) -> bool:
        """Whether the ticket was served in time. If not, it gives up its place in the line."""
        with self._changed:
            try:
                return self._changed.wait_for(lambda: self._served > ticket, timeout)
            finally:
                if self._served <= ticket:
                    self._abandoned.add(ticket)

    def notify_one(self) -> None:
        """Serve the oldest ticket that is still wanted; with none, do nothing."""
        with self._changed:
            ticket = self._served
            while ticket in self._abandoned:
                ticket += 1
            self._serve(ticket + 1)

    def notify_all(self, issued: int | None = None) -> None:
        """Serve every ticket, or only those taken before `issued` was read."""
        with self._changed:
            self._serve(self._issued if issued is None else issued)

    def _serve(self, count: int) -> None:
        self._served = max(self._served, min(count, self._issued))
        self._abandoned = {ticket for ticket in self._abandoned if ticket >= self._served}
        self._changed.notify_all()

"""Commands on their way from the wrappers to the store.

They travel in flat lists, and then in columns: a tuple for each would stir the garbage collector.
"""

from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple


class Columns(NamedTuple):
    ids: list[Any]  # until the consumer has given them, the commands' queues
    sites: list[int]
    regions: list[int]
    sizes: list[int]
    blocks: list[Any]
    timers: list[Any]  # None where there was none to be had
    # The host's clock: before the first event, as the user's call begins, and as it returns.
    before_ns: list[int]
    called_ns: list[int]
    returned_ns: list[int]

    @classmethod
    def of(cls, flat: list[Any]) -> "Columns":
        return cls._make(flat[field::WIDTH] for field in range(WIDTH))

    def extend(self, more: "Columns") -> None:
        for column, values in zip(self, more, strict=True):
            column.extend(values)

    def take(self, count: int) -> "Columns":
        """Remove the first rows."""
        taken = Columns._make(column[:count] for column in self)
        for column in self:
            del column[:count]
        return taken

    def where(self, chosen: Iterable[object]) -> "Columns":
        mask = list(chosen)
        return Columns._make(list(compress(column, mask)) for column in self)


WIDTH = len(Columns._fields)

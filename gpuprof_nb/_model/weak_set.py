"""A weak set that threads may share."""

from collections.abc import Iterator
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")


class WeakSet(Generic[T]):
    """Walking a `WeakSet`, even to copy it, raises if another thread adds to it meanwhile."""

    def __init__(self) -> None:
        self._members: WeakKeyDictionary[T, None] = WeakKeyDictionary()

    def add(self, member: T) -> None:
        self._members[member] = None

    def discard(self, member: T) -> None:
        self._members.pop(member, None)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[T]:
        # keyrefs() copies in one step.
        return (member for ref in self._members.keyrefs() if (member := ref()) is not None)

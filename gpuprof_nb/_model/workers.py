"""How one profile holds several processes: their numbers, their names and the devices that they share."""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

NOTEBOOK = "notebook"
HOST = "host"
# Each process counts its own ids, threads and queues. Its position among the workers keeps them apart.
ID_BITS = 40
STRIDE = 1_000_000
_MOST_NAMED = 4


class Worker(NamedTuple):
    """One process. The first six fields are a row of the `workers` table."""

    name: str
    host: str | None
    threads: int | None  # how many tasks it runs at once
    start_ns: int
    end_ns: int  # what it did is known up to here
    clock_uncertainty_ns: int | None
    settled_ns: int  # and its devices' activity up to here
    is_over: bool


class Numbering:
    """One worker's threads and queues, as numbers that no other worker has."""

    def __init__(self, position: int) -> None:
        self._first = position * STRIDE
        self._threads: dict[int, int] = {}
        self._odd_queues: dict[int, int] = {}

    def thread(self, own: int) -> int:
        return self._first + self._threads.setdefault(own, len(self._threads)) % STRIDE

    def queue(self, own: int) -> int:
        if not 0 <= own < STRIDE:
            own = STRIDE - 1 - self._odd_queues.setdefault(own, len(self._odd_queues))
        return self._first + own


class DeviceLabels:
    """One label for each physical device, whatever each process calls it."""

    def __init__(self) -> None:
        self._labels: dict[Hashable, str] = {}

    def label(self, identity: Hashable, wanted: str) -> str:
        if identity not in self._labels:
            self._labels[identity] = unused(wanted, self._labels.values())
        return self._labels[identity]


def unused(wanted: str, taken: Collection[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        name = f"{wanted} ({(number := number + 1)})"
    return name


def of_worker(device: str, worker: str) -> str:
    """The label of one process's own part of a device."""
    return device if worker == NOTEBOOK else f"{worker}/{device}"


def host_label(worker: str) -> str:
    """The `device` of a process's own CPU and memory."""
    return of_worker(HOST, worker)


def is_host(device: str) -> bool:
    return device.rpartition("/")[2] == HOST


def titled(name: str) -> str:
    """As a sentence names it.

    >>> titled("3"), titled("rank 3"), titled("notebook")
    ('worker 3', 'rank 3', 'the notebook')
    """
    if name == NOTEBOOK:
        return f"the {name}"
    return name if name.lower().startswith(("rank", "worker")) else f"worker {name}"


def listed(names: Sequence[str]) -> str:
    """
    >>> listed(["0", "1", "2"])
    'workers 0, 1 and 2'
    """
    if NOTEBOOK in names[:1] and len(names) > 1:
        return f"{titled(NOTEBOOK)} and {listed(names[1:])}"
    if len(names) == 1:
        return titled(names[0])
    more = len(names) - _MOST_NAMED
    *firsts, last = [*names[:_MOST_NAMED], f"{more:,} more"] if more > 1 else names
    noun = "" if titled(names[0]) == names[0] else "workers "
    return f"{noun}{', '.join(firsts)} and {last}"


def capital(sentence: str) -> str:
    """A device's label, such as `cuda:0`, stays as it is."""
    return sentence if re.match(r"\S+:\d", sentence) else sentence[:1].upper() + sentence[1:]


def attributed(notes: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """From each worker's notes: each sentence once, with those that it holds for unless that is all."""
    whose: dict[str, list[str]] = {}
    for name, sentences in notes:
        for sentence in sentences:
            whose.setdefault(sentence, []).append(name)
    return [
        sentence if len(names) == len(notes) else f"{capital(listed(names))}: {sentence}"
        for sentence, names in whose.items()
    ]

"""What one pass of the consumer has learned, on its way to the stores."""

import threading
from array import array
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, TypeVar

import numpy as np

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import MISSING, Frame, Site, Unfinished
from gpuprof_nb._model.schema import LAYOUT

T = TypeVar("T", bound=Hashable)
Columns = dict[str, np.ndarray]
# An item of the ring. It names its `Handler` by code: a tuple of numbers and handles costs the garbage
# collector nothing, while one reference to a Python object would bring on full collections.
Record = tuple[Any, ...]


class Codes(Generic[T]):
    """Small integers for repeated values. Append-only, so any thread can read `values`."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._codes: dict[T, int] = {}
        self._lock = threading.RLock()

    def code(self, value: T) -> int:
        if value not in self._codes:
            with self._lock:
                if value not in self._codes:
                    self.values.append(value)
                    self._codes[value] = len(self.values) - 1
        return self._codes[value]


@dataclass(frozen=True, eq=False)
class Handler:
    """Takes each run of records that begin with its code, on the consumer."""

    handle: Callable[[list[Record]], object]
    backend: str | None = None
    counts_as: str | None = None  # the key of `dropped` to raise when `handle` fails
    count: Callable[[Record], int] = lambda _: 1


class Handlers:
    """By code. No code is used twice, so a record that outlives its handler reaches no other."""

    def __init__(self) -> None:
        self.by_code: dict[int, Handler] = {}
        self._codes = count()

    def code(self, handler: Handler) -> int:
        self.by_code[code := next(self._codes)] = handler
        return code

    def codes_of(self, backend: str) -> list[int]:
        return [code for code, handler in self.by_code.copy().items() if handler.backend == backend]

    def forget(self, *codes: int) -> None:
        """A handler keeps its owner alive, and the catalog may last all day."""
        for code in codes:
            self.by_code.pop(code, None)


@dataclass
class Catalog:
    """Codes and ids that all producers share."""

    handlers: Handlers = field(default_factory=Handlers)
    sites: Codes[Site] = field(default_factory=Codes)
    frames: Codes[Frame] = field(default_factory=Codes)
    series: Codes[tuple[str, str]] = field(default_factory=Codes)  # device, metric
    points: Codes[str] = field(default_factory=Codes)  # names of marks and regions
    counters: Codes[Metric] = field(default_factory=Codes)
    threads: dict[int, int] = field(default_factory=dict)  # Python's id of a thread, by the system's
    span_ids: Iterator[int] = field(default_factory=count)  # any thread can take the next
    next_id: int = 0

    def take_ids(self, count: int) -> range:
        """Only the consumer takes ids, so they follow the order of the ring."""
        self.next_id += count
        return range(self.next_id - count, self.next_id)


class Rows:
    """One table's columns in the making, in `LAYOUT` order."""

    def __init__(self, dtypes: Mapping[str, type]) -> None:
        self._columns: dict[str, array[Any]] = {
            name: array("d" if dtype is np.float64 else "q") for name, dtype in dtypes.items()
        }

    def add(self, *row: float) -> None:
        for column, value in zip(self._columns.values(), row, strict=True):
            column.append(value)

    def extend(self, *columns: list[int] | np.ndarray) -> None:
        for column, values in zip(self._columns.values(), columns, strict=True):
            column.frombytes(np.ascontiguousarray(values, column.typecode).view(np.uint8).data)

    def __len__(self) -> int:
        return min(map(len, self._columns.values()))

    def columns(self) -> Columns:
        return {name: np.frombuffer(own, own.typecode, len(self)) for name, own in self._columns.items()}


class Batch:
    """One tracer's news, with `Rows` under the name of each table of `LAYOUT`. Times are the host clock's."""

    def __init__(self, late: bool = False) -> None:
        self.late = late  # commands come only once they have ended, so some may be older than a session
        self.unfinished: list[Unfinished] = []
        self.device_names: dict[str, str] = {}
        self.device_uuids: dict[str, str] = {}  # in hexadecimal
        self.host_devices: set[str] = set()  # those that run on the host's own cores
        self.unordered_queues: set[tuple[str, int]] = set()
        self.clock_uncertainty_ns: dict[str, int | None] = {}
        self.notes: list[str] = []
        self.unseen: list[str] = []  # notes that say what work may be missing, uncounted
        self.lost: dict[str, int] = {}

    def __getattr__(self, name: str) -> Rows:
        if name not in LAYOUT:
            raise AttributeError(name)
        rows = vars(self)[name] = Rows(LAYOUT[name])
        return rows

    def columns(self) -> dict[str, Columns]:
        return {name: rows.columns() for name in LAYOUT if (rows := vars(self).get(name))}


def size_of(rows: Columns) -> int:
    return len(next(iter(rows.values())))


def take(rows: Columns, chosen: np.ndarray | slice) -> Columns:
    return {name: column[chosen] for name, column in rows.items()}


def moved(column: np.ndarray, step: int) -> np.ndarray:
    """Times or ids, from another origin."""
    return np.where(column == MISSING, MISSING, column + step)

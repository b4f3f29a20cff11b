"""What every reader fills: columns of integers, with times in nanoseconds on the file's own clock."""

from array import array
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.occupancy import count_or_none
from gpuprof_nb._model.records import KINDS, MISSING
from gpuprof_nb._model.tables import Sampled

LARGEST = 2**62  # so that sums and differences fit int64
KERNEL, COPY, FILL, OTHER = (KINDS.index(kind) for kind in ("kernel", "copy", "fill", "other"))
NOTHING = 0  # the code of None

Columns = dict[str, np.ndarray]


# These columns hold codes of `Trace.codes`.
CODED = ("name", "device", "sizes", "frame", "metric", "type", "shapes", "dtypes")
_DEFAULTS = {"process": 0, **dict.fromkeys(CODED, NOTHING)}


class Rows:
    """A table that grows by whole columns, or by a row at a time where there are few."""

    def __init__(self, fields: str) -> None:
        self._columns = {name: array("q") for name in fields.split()}
        self._added = array("q")
        self.add = self._added.extend  # takes every field, in order

    def __len__(self) -> int:
        return (sum(map(len, self._columns.values())) + len(self._added)) // len(self._columns)

    def extend(self, **given: ArrayLike) -> np.ndarray:
        """Returns the new rows' positions. One number stands for all rows; what is left out is unknown."""
        assert given.keys() <= self._columns.keys(), given.keys() - self._columns.keys()
        before = len(self)
        self._append_added()
        shape = np.broadcast_shapes(*map(np.shape, given.values()))
        self._append(np.full(shape, given.get(n, _DEFAULTS.get(n, MISSING)), np.int64) for n in self._columns)
        return np.arange(before, len(self))

    def columns(self) -> Columns:
        """Views that can be written to. No row can be added while one is alive."""
        self._append_added()
        return {name: np.frombuffer(cells, np.int64) for name, cells in self._columns.items()}

    def _append(self, columns: Iterable[np.ndarray]) -> None:
        for cells, column in zip(self._columns.values(), columns, strict=True):
            cells.frombytes(column.astype(np.int64, copy=False).tobytes())

    def _append_added(self) -> None:
        if self._added:
            self._append(np.frombuffer(self._added, np.int64).reshape(-1, len(self._columns)).T)
            del self._added[:]


class Later(NamedTuple):
    """A value that depends on a part of the file that may not have been read yet."""

    find: Callable[..., Hashable]
    arguments: tuple[Hashable, ...]


class Memo(dict[Any, int]):
    """A function's numbers, each worked out once."""

    def __init__(self, find: Callable[[Any], int]) -> None:
        self._find = find

    def __missing__(self, value: Hashable) -> int:
        self[value] = found = self._find(value)
        return found

    def of(self, values: Iterable[Hashable]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, values), np.int64)


class Codes(Memo):
    """A number for each distinct name, device, frame and size."""

    def __init__(self) -> None:
        self[None] = NOTHING

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return len(self) - 1

    def of_keys(self, value: Callable[..., Hashable], *keys: np.ndarray) -> np.ndarray:
        """Each row's code, where `value` is called once for each distinct row of the columns `keys`."""
        distinct = np.zeros(len(keys[0]), np.int64)
        for key in keys:
            own, values = pd.factorize(key, use_na_sentinel=False)
            distinct = pd.factorize(distinct * len(values) + own)[0]
        rows = np.zeros(distinct.max(initial=-1) + 1, np.int64)
        rows[distinct] = np.arange(len(distinct))
        return np.asarray(self.of(map(value, *(key[rows].tolist() for key in keys)))[distinct])

    def later(self, find: Callable[..., Hashable], *arguments: Hashable) -> int:
        return self[Later(find, arguments)]

    def settle(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and the position among them for each code."""
        final = Codes()
        moved = [final[v.find(*v.arguments) if isinstance(v, Later) else v] for v in self]
        return list(final), np.array(moved)


def with_resources(sizes: tuple[Any, ...] | None, registers: object, shared_bytes: object) -> Hashable:
    """ROCm's traces have no registers, and only the shared memory that the launch itself asked for."""
    known = count_or_none(registers), count_or_none(shared_bytes)
    return (*sizes, *known) if sizes and known[0] is not None else sizes


def correlation_id(process: int, correlation: int) -> int:
    """What ties device work to its host call. Each process counts from 1; 0 means that there is no call."""
    return MISSING if correlation <= 0 else correlation ^ (process << 48)


def correlation_ids(process: ArrayLike, correlations: np.ndarray) -> np.ndarray:
    """`correlation_id` for columns."""
    return np.where(correlations <= 0, MISSING, correlations ^ (np.asarray(process, np.int64) << 48))


# `process` counts from 0. `sizes` is the code of (global, local), which a CUDA kernel's registers and shared
# bytes may follow. `dispatch` is the device's own count of kernels. A copy's name says `Pageable` if one of
# its ends is, as in `Memcpy HtoD (Pageable -> Device)`.
_WORK = "process name kind device queue thread correlation dispatch start end bytes sizes"
_SPANS = "kind name type thread start end forward shapes dtypes flops bytes"


@dataclass
class Trace:
    recorder: str = ""
    backend: str = ""
    codes: Codes = field(default_factory=Codes)
    work: Rows = field(default_factory=lambda: Rows(_WORK))
    # Kernels whose counters were read. `work` may hold the same kernels.
    counted: Rows = field(default_factory=lambda: Rows(_WORK))
    durations: Rows = field(default_factory=lambda: Rows("counted ns"))  # of those that have no start
    readings: Rows = field(default_factory=lambda: Rows("counted metric"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    calls: Rows = field(default_factory=lambda: Rows("process name thread correlation start end bytes sizes"))
    # What a synchronising call waited for: a stream, or the event that the call `record` put on `source`.
    syncs: Rows = field(default_factory=lambda: Rows("correlation device queue source record"))
    regions: Rows = field(default_factory=lambda: Rows("process name thread start end"))
    # A framework's work. `kind` is a code, and `forward` a row of this table.
    spans: Rows = field(default_factory=lambda: Rows(_SPANS))
    frames: Rows = field(default_factory=lambda: Rows("frame thread start end"))
    memory: Rows = field(default_factory=lambda: Rows("device start bytes"))
    # Each change in live bytes. `kind` is a code. `thread` and `made` are of the call that made the block.
    allocations: Rows = field(default_factory=lambda: Rows("device kind thread made start bytes"))
    sampled: list[Sampled] = field(default_factory=list)  # counters that were read in time
    extent: tuple[int, ...] = ()  # times of other events that belong on the timeline
    pauses: list[tuple[int, int]] = field(default_factory=list)  # when the recorder was off
    base_ns: int = 0  # to add to a time to get the recorder's clock
    overflowed: bool = False
    device_names: dict[str, str] = field(default_factory=dict)
    gpus: dict[str, tuple[str | None, int | None]] = field(default_factory=dict)  # NVIDIA's, from `gpu_of`
    metrics: dict[str, Metric] = field(default_factory=dict)  # what the file says of counters and of memory
    versions: dict[str, str] = field(default_factory=dict)
    process: dict[str, Any] = field(default_factory=dict)  # its `rank`, `world_size` and `host`, if known
    pid: int = MISSING  # tells the files of one process from those of others
    notes: list[str] = field(default_factory=list)
    cures: dict[str, str] = field(default_factory=dict)  # how this recorder is told to record more

    def add_reading(self, counted: int, metric: int, value: float) -> None:
        self.readings.add((counted, metric))
        self.values.append(value)

    def add_readings(self, counted: ArrayLike, metric: ArrayLike, values: np.ndarray) -> None:
        self.readings.extend(counted=np.broadcast_to(counted, len(values)), metric=metric)
        self.values.frombytes(values.astype(np.float64).tobytes())

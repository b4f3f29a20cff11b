"""What every reader fills: rows of integers on the file's own clock, 8 bytes to a field."""

from array import array
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._model.records import KINDS, MISSING

LARGEST = 2**62  # so that sums and differences fit int64
KERNEL, COPY, FILL, OTHER = (KINDS.index(kind) for kind in ("kernel", "copy", "fill", "other"))
NOTHING = 0  # the code of None

Columns = dict[str, np.ndarray]


class Rows:
    def __init__(self, fields: str) -> None:
        self._fields = fields.split()
        self._cells = array("q")
        self.add = self._cells.extend

    def __len__(self) -> int:
        return len(self._cells) // len(self._fields)

    def columns(self) -> Columns:
        """Views of the rows, to which none can be added afterwards."""
        cells = np.frombuffer(self._cells, np.int64).reshape(-1, len(self._fields))
        return dict(zip(self._fields, cells.T, strict=True))


class Later(NamedTuple):
    """A value that depends on a part of the file that may not have been read yet."""

    find: Callable[..., Hashable]
    arguments: tuple[Hashable, ...]


class Codes(dict[Hashable, int]):
    """A number for each distinct name, device, frame and size."""

    def __init__(self) -> None:
        super().__init__({None: NOTHING})

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return len(self) - 1

    def later(self, find: Callable[..., Hashable], *arguments: Hashable) -> int:
        return self[Later(find, arguments)]

    def settle(self) -> tuple[list[Any], np.ndarray]:
        """The distinct values, and the position among them for each code."""
        final = Codes()
        moved = [final[v.find(*v.arguments) if isinstance(v, Later) else v] for v in self]
        return list(final), np.array(moved)


def correlation_id(process: int, correlation: int) -> int:
    """What ties device work to its host call. Each process counts from 1; 0 means that there is no call."""
    return MISSING if correlation <= 0 else correlation ^ (process << 48)


# `sizes` is the code of (global, local). `dispatch` is the device's own count of kernels.
_WORK = "process name kind device queue thread correlation dispatch start end bytes sizes"
CODED = ("name", "device", "sizes", "frame", "metric")


@dataclass
class Trace:
    recorder: str = ""
    backend: str = ""
    codes: Codes = field(default_factory=Codes)
    work: Rows = field(default_factory=lambda: Rows(_WORK))
    # Kernels whose counters were read. `work` may hold the same kernels.
    counted: Rows = field(default_factory=lambda: Rows(_WORK))
    readings: Rows = field(default_factory=lambda: Rows("counted metric"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    calls: Rows = field(default_factory=lambda: Rows("process name thread correlation start end bytes sizes"))
    # What a synchronising call waited for: a stream, or the event that the call `record` put on `source`.
    syncs: Rows = field(default_factory=lambda: Rows("correlation device queue source record"))
    regions: Rows = field(default_factory=lambda: Rows("process name thread start end"))
    frames: Rows = field(default_factory=lambda: Rows("frame thread start end"))
    memory: Rows = field(default_factory=lambda: Rows("device start bytes"))
    extent: tuple[int, ...] = ()  # times of other events that belong on the timeline
    base_ns: int = 0  # to add to a time to get the recorder's clock
    overflowed: bool = False
    device_names: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)  # of counters
    versions: dict[str, str] = field(default_factory=dict)
    process: dict[str, Any] = field(default_factory=dict)  # its `rank`, `world_size` and `host`, if known
    notes: list[str] = field(default_factory=list)
    cures: dict[str, str] = field(default_factory=dict)  # how this recorder is told to record more

    def add_reading(self, counted: int, metric: int, value: float) -> None:
        self.readings.add((counted, metric))
        self.values.append(value)

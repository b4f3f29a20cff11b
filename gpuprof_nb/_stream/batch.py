"""What one pass of the consumer has learned, on its way to the stores."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from gpuprof_nb._model.records import Site, Unfinished

T = TypeVar("T", bound=Hashable)
Columns = dict[str, np.ndarray]

# A command is written when it is enqueued and timed when it ends, so no row ever changes.
# A level is a counter's value from that time on.
LAYOUT: dict[str, dict[str, type]] = {
    "commands": {"id": np.int64, "site": np.int32, "enqueued_ns": np.int64, "bytes": np.int64},
    "timings": {"id": np.int64, "start_ns": np.int64, "end_ns": np.int64},
    "waits": {"id": np.int64, "site": np.int32, "start_ns": np.int64, "end_ns": np.int64},
    "dependencies": {"id": np.int64, "after": np.int64},
    "levels": {"time_ns": np.int64, "series": np.uint16, "value": np.float64},
    "samples": {"time_ns": np.int64, "series": np.uint16, "value": np.float64},
}


class Codes(Generic[T]):
    """Small integers for repeated values. Append-only, so other threads can read `values`."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._codes: dict[T, int] = {}

    def code(self, value: T) -> int:
        code = self._codes.get(value)
        if code is None:
            self.values.append(value)
            code = self._codes[value] = len(self.values) - 1
        return code


@dataclass
class Catalog:
    """Codes and ids that all tracers share. Only the consumer writes here."""

    sites: Codes[Site] = field(default_factory=Codes)
    series: Codes[tuple[str, str]] = field(default_factory=Codes)  # device, metric
    next_id: int = 0

    def take_id(self) -> int:
        self.next_id += 1
        return self.next_id - 1


@dataclass
class Batch:
    """One tracer's news. Rows are flat lists of integers in `LAYOUT` order; times are the host clock's."""

    rows: dict[str, list[int]] = field(default_factory=lambda: {name: [] for name in LAYOUT})
    unfinished: list[Unfinished] = field(default_factory=list)
    device_names: dict[str, str] = field(default_factory=dict)
    clock_uncertainty_ns: dict[str, int | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def columns(self) -> dict[str, Columns]:
        return {
            name: dict(
                zip(LAYOUT[name], np.array(flat, np.int64).reshape(-1, len(LAYOUT[name])).T, strict=True)
            )
            for name, flat in self.rows.items()
            if flat
        }

"""On the consumer: turning what the user's code reported into columns."""

from typing import Any

import numpy as np

from gpuprof_nb._capture.nvtx import tool
from gpuprof_nb._capture.nvtx.ranges import Ranges
from gpuprof_nb._capture.points import calls
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._store.batch import Catalog, Columns

MOST_COUNTERS = 256
_TOO_MANY = (
    f"Only the first {MOST_COUNTERS} counters are kept. Give changing numbers as values, not in names."
)
_LEFT_OUT = -1


def _take(flat: list[Any], width: int) -> list[list[Any]]:
    """Remove what is there now, as columns. Other threads may be adding more."""
    taken = flat[:]
    del flat[: len(taken)]
    return [taken[field::width] for field in range(width)]


class PointReader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._inbox = calls.Inbox()
        self._ranges = Ranges(self._inbox) if tool.is_ours else None

    def start(self) -> None:
        if self._ranges is not None:
            self._ranges.start()
        calls.inbox = self._inbox

    def stop(self) -> None:
        if calls.inbox is self._inbox:
            calls.inbox = None
            if self._ranges is not None:
                self._ranges.stop()

    def poll(self) -> tuple[dict[str, Columns], list[str], int]:
        """New rows, notes, and how many values were left out."""
        if self._ranges is not None:
            self._ranges.hand_over()
        inbox, lost = self._inbox, 0
        tables: dict[str, Columns] = {}
        # Departures first, so that none is taken without its arrival.
        for name, width in (("departures", 2), ("arrivals", 5), ("marks", 4)):
            if flat := getattr(inbox, name):
                layout = LAYOUT[name]
                columns: Columns = {}
                for field, values in zip(layout, _take(flat, width), strict=False):
                    if field == "name":
                        columns |= self._declared(values)
                    else:
                        columns[field] = np.array(values, np.int64)
                tables[name] = {
                    field: columns[field].astype(dtype, copy=False) for field, dtype in layout.items()
                }
        if inbox.counters:
            tables["counters"], lost = self._counters(*_take(inbox.counters, 4))
        notes = list(inbox.notes)
        for note in notes:
            del inbox.notes[note]
        return tables, [*notes, _TOO_MANY] if lost else notes, lost

    def _declared(self, values: list[calls.Declared]) -> Columns:
        distinct = {one: row for row, one in enumerate(dict.fromkeys(values))}
        rows = np.fromiter(map(distinct.__getitem__, values), np.int64, len(values))
        names, flops, sizes = zip(
            *((one, np.nan, MISSING) if isinstance(one, str) else one for one in distinct), strict=True
        )
        columns = {"name": list(map(self._catalog.points.code, names)), "flops": flops, "bytes": sizes}
        return {field: np.array(column)[rows] for field, column in columns.items()}

    def _counters(
        self, times: list[int], names: list[str], units: list[str], values: list[float]
    ) -> tuple[Columns, int]:
        codes = {key: self._counter_code(*key) for key in dict.fromkeys(zip(names, units, strict=True))}
        series = np.fromiter(map(codes.__getitem__, zip(names, units, strict=True)), np.int64, len(names))
        kept = series != _LEFT_OUT
        rows = {"time_ns": np.array(times)[kept], "series": series[kept], "value": np.array(values)[kept]}
        return rows, int((~kept).sum())

    def _counter_code(self, name: str, unit: str) -> int:
        known = self._catalog.counters
        if any(metric.name == name and metric.unit != unit for metric in known.values):
            name = f"{name} ({unit or 'no unit'})"
        metric = Metric(name, unit, "Given to gp.counter")
        return (
            known.code(metric) if len(known.values) < MOST_COUNTERS or metric in known.values else _LEFT_OUT
        )

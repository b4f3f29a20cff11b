"""What is new in a store since a reader's last look."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from gpuprof_nb._model.records import Site
from gpuprof_nb._store.batch import size_of, take
from gpuprof_nb._store.codec import Part
from gpuprof_nb._store.store import Snapshot

GROWING = ("series_keys", "point_names", "counters")  # a snapshot's lists that only grow
_CHANGING = (
    *("polled", "device_names", "counter_devices", "clock_uncertainty_ns"),
    *("dropped", "notes", "missing"),
)


class Cursor:
    def __init__(self) -> None:
        self.rows_read: Counter[str] = Counter()
        self._items_read: Counter[str] = Counter()
        self._state: dict[str, Any] = {}
        self._sites: set[int] = set()

    def parts(self, snapshot: Snapshot, room: int = sys.maxsize) -> list[Part]:
        """At most `room` rows. They are in the layout's order, so none comes before one that it refers to."""
        parts = []
        for name, table in snapshot.tables.items():
            unread = table.parts(self.rows_read[name])
            while room and self.rows_read[name] < table.size:
                parts.append((name, rows := take(next(unread), slice(room))))
                self.rows_read[name] += size_of(rows)
                room -= size_of(rows)
        return parts

    def sites(self, snapshot: Snapshot, parts: list[Part]) -> list[tuple[int, Site]]:
        """Only those that the rows use: other sessions share the codes, and their cells are private."""
        used = {code for _, rows in parts if "site" in rows for code in np.unique(rows["site"]).tolist()}
        new = sorted(used - self._sites)
        self._sites |= used
        return [(code, snapshot.sites[code]) for code in new]

    def grown(self, snapshot: Snapshot) -> dict[str, list[Any]]:
        grown = {field: getattr(snapshot, field)[self._items_read[field] :] for field in GROWING}
        self._items_read.update({field: len(more) for field, more in grown.items()})
        return {field: more for field, more in grown.items() if more}

    def changed(self, snapshot: Snapshot, **more: Any) -> dict[str, Any]:
        """Of the snapshot's other facts, and of the reader's own."""
        state = {field: getattr(snapshot, field) for field in _CHANGING}
        state |= {field: sorted(getattr(snapshot, field)) for field in ("host_devices", "unordered_queues")}
        before, self._state = self._state, state | more
        return {key: value for key, value in self._state.items() if key not in before or before[key] != value}

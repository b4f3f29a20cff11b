"""What is new in a store since a reader's last look."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from gpuprof_nb._model.records import with_callers
from gpuprof_nb._store.batch import size_of, take
from gpuprof_nb._store.codec import Part
from gpuprof_nb._store.store import Snapshot

GROWING = ("series_keys", "point_names", "counters")  # a snapshot's lists that only grow
_CHANGING = (
    *("polled", "device_names", "counter_devices", "clock_uncertainty_ns"),
    *("dropped", "notes", "missing", "host_period_ns"),
)


class Cursor:
    def __init__(self) -> None:
        self.rows_read: Counter[str] = Counter()
        self._items_read: Counter[str] = Counter()
        self._state: dict[str, Any] = {}
        self._sites: set[int] = set()
        self._frames: set[int] = set()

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

    def used(self, snapshot: Snapshot, parts: list[Part]) -> dict[str, list[tuple[int, Any]]]:
        """Only the sites and frames in use: other sessions share the codes, and their cells are private."""

        def codes(field: str) -> set[int]:
            return {code for _, rows in parts if field in rows for code in np.unique(rows[field]).tolist()}

        sites = {code: snapshot.sites[code] for code in sorted(codes("site") - self._sites)}
        self._sites.update(sites)
        callers = [*sites.values(), *(item.site for item in snapshot.unfinished)]
        frames = with_callers(
            snapshot.frames, [*codes("stack"), *(one.stack for one in callers)], self._frames
        )
        used: dict[str, list[tuple[int, Any]]] = {"sites": list(sites.items())}
        used["frames"] = [(code, snapshot.frames[code]) for code in frames]
        return {field: new for field, new in used.items() if new}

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

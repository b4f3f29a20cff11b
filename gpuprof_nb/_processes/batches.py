"""What is new in one process's store, as batches: a line of JSON, then each table's columns as they are."""

import json
import os
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from gpuprof_nb._analysis.assemble import Run
from gpuprof_nb._backends import device_keys as device_keys
from gpuprof_nb._backends.machine import device_identity
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._model.workers import HOST
from gpuprof_nb._store.batch import Columns
from gpuprof_nb._store.store import Snapshot

# Raise it with any change to the messages, the batches or the store's layout.
VERSION = 2
_MOST_KEY_FIELDS = 3_000_000
_TOO_MANY_KEYS = "Tasks ran for long while the notebook took no batches, so some count as plain regions."
_STATE = ("polled", "device_names", "counter_devices", "clock_uncertainty_ns", "dropped", "missing")
_GROWING = ("series_keys", "point_names", "counters")
_COUNTED = ("commands", "waits", "samples")


class TaskKeys:
    """Which key each task's region made, and which it took."""

    # By process and session. Workers that are threads of one process share its recording.
    of_recordings: ClassVar["WeakValueDictionary[tuple[int, str], TaskKeys]"] = WeakValueDictionary()

    def __init__(self, session: str) -> None:
        self._fields = array("q")
        self.notes: list[str] = []
        self.of_recordings[os.getpid(), session] = self

    def add(self, region: int, key: object, inputs: Iterable[object]) -> None:
        if len(self._fields) > _MOST_KEY_FIELDS:
            self.notes = [_TOO_MANY_KEYS]
            return
        fields = [region, _digest(key), 0]
        for one in inputs:
            fields += (region, _digest(one), 1)
        self._fields.fromlist(fields)

    def take(self) -> Columns:
        taken = self._fields[:]  # another thread may be adding more
        del self._fields[: len(taken)]
        return dict(zip(LAYOUT["task_keys"], np.array(taken).reshape(-1, 3).T, strict=True))


def _digest(key: object) -> int:
    """The same in every process, as `hash` is not."""
    return int.from_bytes(blake2b(ascii(key).encode(), digest_size=8).digest(), signed=True)


def _size(rows: Columns) -> int:
    return len(next(iter(rows.values())))


def encode(facts: dict[str, Any], tables: list[tuple[str, Columns]]) -> bytes:
    line = json.dumps([facts, [(name, _size(rows)) for name, rows in tables]], default=np.generic.item)
    columns = (
        rows[field].astype(dtype, copy=False).tobytes()
        for name, rows in tables
        for field, dtype in LAYOUT[name].items()
    )
    return b"".join([line.encode(), b"\n", *columns])


def decode(batch: bytes) -> tuple[dict[str, Any], list[tuple[str, Columns]]]:
    offset = batch.index(b"\n") + 1
    (facts, sizes), tables = json.loads(batch[:offset]), []
    for name, size in sizes:
        rows: Columns = {}
        for field, dtype in LAYOUT[name].items():
            rows[field] = np.frombuffer(batch, dtype, size, offset)
            offset += rows[field].nbytes
        tables.append((name, rows))
    return facts, tables


class Batcher:
    """It reads by cursor, so the store is the buffer: bounded in memory, and counting what it cannot keep."""

    def __init__(self, task_keys: TaskKeys) -> None:
        self._task_keys = task_keys
        self._rows_sent: Counter[str] = Counter()
        self._items_sent: Counter[str] = Counter()
        self._state: dict[str, Any] = {}
        self._sites: set[int] = set()
        self._devices: set[str | None] = {None, HOST}

    def batches(
        self, snapshot: Snapshot, run: Run, empty_reasons: list[str], most_rows: int
    ) -> Iterator[bytes]:
        """In the layout's order, so no row comes before one that it refers to. The last has `as_of_ns`."""
        facts, room = self._news(snapshot, run, empty_reasons), most_rows
        tables: list[tuple[str, Columns]] = []
        for name, rows in self._unsent(snapshot):
            while size := _size(rows):
                if not room:
                    behind = {what: snapshot.tables[what].size - self._rows_sent[what] for what in _COUNTED}
                    yield self._batch(facts | {"behind": behind}, tables, snapshot)
                    facts, tables, room = {}, [], most_rows
                taken = min(size, room)
                tables.append((name, {field: column[:taken] for field, column in rows.items()}))
                rows = {field: column[taken:] for field, column in rows.items()}
                self._rows_sent[name] += taken
                room -= taken
        facts |= {"as_of_ns": snapshot.as_of_ns, "unfinished": snapshot.unfinished}
        yield self._batch(facts, tables, snapshot)

    def _unsent(self, snapshot: Snapshot) -> Iterator[tuple[str, Columns]]:
        for name, table in snapshot.tables.items():
            if table.size > self._rows_sent[name]:
                yield from ((name, rows) for rows in table.parts(self._rows_sent[name]))
        yield "task_keys", self._task_keys.take()

    def _batch(self, facts: dict[str, Any], tables: list[tuple[str, Columns]], snapshot: Snapshot) -> bytes:
        used = {code for _, rows in tables if "site" in rows for code in np.unique(rows["site"]).tolist()}
        if new := sorted(used - self._sites):
            self._sites |= used
            facts = facts | {"sites": [(code, snapshot.sites[code]) for code in new]}
        return encode(facts, tables)

    def _news(self, snapshot: Snapshot, run: Run, empty_reasons: list[str]) -> dict[str, Any]:
        state = {
            **{field: getattr(snapshot, field) for field in _STATE},
            "host_devices": sorted(snapshot.host_devices),
            "unordered_queues": sorted(snapshot.unordered_queues),
            "notes": [
                note for note in (*snapshot.notes, *self._task_keys.notes) if note not in empty_reasons
            ],
            "empty_reasons": empty_reasons,
            "metrics": run.metrics,
            "why_absent": run.why_absent,
            "metric_groups": run.about.get("metric_groups", {}),
        }
        before, self._state = self._state, state
        news = {key: value for key, value in state.items() if before.get(key) != value}
        for field in _GROWING:
            if more := getattr(snapshot, field)[self._items_sent[field] :]:
                news[field] = more
                self._items_sent[field] += len(more)
        labels = {*snapshot.device_names, *(series.device for series in snapshot.polled)} - self._devices
        if labels:
            self._devices |= labels
            news["devices"] = {label: _identify(label) for label in sorted(filter(None, labels))}
        return news


def _identify(label: str) -> tuple[str, str | None]:
    """What tells the device from others, and the key of its ceilings."""
    key = None
    with suppress(Exception):
        key = device_keys.local_device(label).key
    return device_identity(label), key

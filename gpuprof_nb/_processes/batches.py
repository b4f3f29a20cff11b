"""What is new in one process's store, as batches for another."""

import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from gpuprof_nb._backends import device_keys as device_keys
from gpuprof_nb._backends.machine import device_identity
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._model.workers import HOST
from gpuprof_nb._store.batch import Columns, size_of
from gpuprof_nb._store.codec import encode
from gpuprof_nb._store.cursor import Cursor
from gpuprof_nb._store.store import Snapshot

_MOST_KEY_FIELDS = 3_000_000
_TOO_MANY_KEYS = "Tasks ran for long while the notebook took no batches, so some count as plain regions."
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

    def take(self, most: int) -> Columns:
        taken = self._fields[: 3 * most]  # another thread may be adding more
        del self._fields[: len(taken)]
        return dict(zip(LAYOUT["task_keys"], np.array(taken).reshape(-1, 3).T, strict=True))


def _digest(key: object) -> int:
    """The same in every process, as `hash` is not."""
    return int.from_bytes(blake2b(ascii(key).encode(), digest_size=8).digest(), signed=True)


class Batcher:
    """It reads by cursor, so the store is the buffer: bounded in memory, and counting what it cannot keep."""

    def __init__(self, task_keys: TaskKeys) -> None:
        self._task_keys = task_keys
        self._cursor = Cursor()
        self._devices: set[str | None] = {None, HOST}

    def batches(
        self, snapshot: Snapshot, run: Run, empty_reasons: list[str], most_rows: int
    ) -> Iterator[bytes]:
        """The last has `as_of_ns`."""
        facts, cursor = self._news(snapshot, run, empty_reasons), self._cursor
        while True:
            parts = cursor.parts(snapshot, most_rows)
            room = most_rows - sum(size_of(rows) for _, rows in parts)
            if count := size_of(keys := self._task_keys.take(room)):
                parts.append(("task_keys", keys))
            facts |= cursor.used(snapshot, parts)
            if count < room:
                break
            behind = {what: snapshot.tables[what].size - cursor.rows_read[what] for what in _COUNTED}
            yield encode(facts | {"behind": behind}, parts)
            facts = {}
        yield encode(facts | {"as_of_ns": snapshot.as_of_ns, "unfinished": snapshot.unfinished}, parts)

    def _news(self, snapshot: Snapshot, run: Run, empty_reasons: list[str]) -> dict[str, Any]:
        news = self._cursor.grown(snapshot) | self._cursor.changed(
            snapshot,
            notes=[note for note in (*snapshot.notes, *self._task_keys.notes) if note not in empty_reasons],
            empty_reasons=empty_reasons,
            metrics=run.metrics,
            why_absent=run.why_absent,
            metric_groups=run.about.get("metric_groups", {}),
        )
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

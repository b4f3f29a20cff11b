"""Appending what is new in a store to a journal. It reads by cursor, as the live view does."""

import os
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gpuprof_nb._analysis.assemble import Run
from gpuprof_nb._formats.journal.frames import (
    CLUSTER_FIRST_LINE,
    FIRST_LINE,
    Entry,
    encode,
    fingerprint,
    journal_of,
)
from gpuprof_nb._formats.journal.sharing import Sharing
from gpuprof_nb._formats.neighbours import journal_names
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.codec import pack
from gpuprof_nb._store.spill import write_all
from gpuprof_nb._store.store import Snapshot

# Fields of a snapshot: those that are written again when they change, and the lists that only grow.
_CHANGING = (
    *("polled", "unfinished", "as_of_ns", "device_names", "counter_devices", "clock_uncertainty_ns"),
    *("dropped", "notes", "missing", "cut_ns"),
)
GROWING = ("series_keys", "point_names", "counters")
_SYNC_PERIOD_S = 5.0


class Journal:
    """It is as open to others as the file `like`, or as a new file. With none, it is the user's alone."""

    def __init__(self, target: Path, sources: bool, about: dict[str, Any], like: Path | None) -> None:
        self.path = journal_of(target)
        self._target, self._sources, self._about, self._like = target, sources, about, like
        self._synced_s = 0.0
        self._is_listed = False
        self._file: FileIO | None = None
        self._identity: os.stat_result | None = None
        self._is_whole = False
        self._rewind()

    def _rewind(self) -> None:
        self._rows_written: Counter[str] = Counter()
        self._items_written: Counter[str] = Counter()
        self._state: dict[str, Any] = {}
        self._sites: set[int] = set()
        self._sharing = Sharing(self._sources)

    @property
    def is_in_place(self) -> bool:
        try:
            return self._identity is not None and os.path.samestat(self._identity, self.path.stat())
        except OSError:
            return False

    def open(self, snapshot: Snapshot, run: Run) -> None:
        """It takes the place of no other file."""
        self._rewind()
        first = self._entry(snapshot, run)
        first.facts["process"] = [os.getpid(), psutil.Process().create_time()]
        start = (CLUSTER_FIRST_LINE if isinstance(snapshot, ClusterSnapshot) else FIRST_LINE) + encode(first)
        self.close()
        self._is_whole = self._is_listed = False
        self._file = self._create()
        self._identity = os.fstat(self._file.fileno())
        write_all(self._file, start)
        self._is_whole, self._synced_s = True, time.monotonic()

    def _create(self) -> FileIO:
        mode = 0o666 if self._like is not None and not self._like.exists() else 0o600
        for path in journal_names(self._target):
            with suppress(FileExistsError):
                file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags, mode))
                break
        self.path = path
        if self._like is not None:
            with suppress(OSError):
                shutil.copymode(self._like, path)
        return file

    def append(self, snapshot: Snapshot, run: Run, is_last: bool = False) -> None:
        if not self._is_whole:  # nothing after a failed write could be read
            return
        # The cell may have emptied the folder, or a session on another machine took this one for dead.
        if not self.is_in_place and self.path.parent.is_dir():
            self.open(snapshot, run)
        assert self._file is not None
        self._is_whole = False
        entry = self._entry(snapshot, run, is_last)
        if is_last:
            entry.facts.setdefault("state", {})["has_stopped"] = True
        write_all(self._file, encode(entry))
        self._is_whole = True
        if not is_last and time.monotonic() - self._synced_s >= _SYNC_PERIOD_S:
            self._sync(self._file)

    def _sync(self, file: FileIO) -> None:
        """So that it outlasts the machine too. Not every file system can do this."""
        with suppress(OSError):
            os.fsync(file.fileno())
            if not self._is_listed:
                self._is_listed = True
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
        self._synced_s = time.monotonic()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def discard(self) -> None:
        with suppress(OSError):
            if self.is_in_place:
                self.path.unlink()

    def _entry(self, snapshot: Snapshot, run: Run, is_last: bool = False) -> Entry:
        rows = []
        sites: set[int] = set()
        for name, table in snapshot.tables.items():
            for part in table.parts(self._rows_written[name]):
                if len(next(iter(part.values()))):
                    rows.append((name, pack(part)))
                    sites.update(np.unique(part["site"]).tolist() if "site" in part else ())
            self._rows_written[name] = table.size
        grown = {field: getattr(snapshot, field)[self._items_written[field] :] for field in GROWING}
        self._items_written.update({field: len(more) for field, more in grown.items()})
        # Only this session's: the codes are shared with others, whose cells are none of this file's business.
        sites -= self._sites
        self._sites |= sites
        facts = {
            "state": self._changes(snapshot, run),
            "sites": [(code, snapshot.sites[code]) for code in sites],
            **grown,
        }
        facts = self._sharing.facts(facts, run.file, is_last)
        return Entry({key: value for key, value in facts.items() if value}, rows)

    def _changes(self, snapshot: Snapshot, run: Run) -> dict[str, Any]:
        run = replace(run, about=run.about | self._about)
        state = {
            **{field: getattr(snapshot, field) for field in _CHANGING},
            "host_devices": sorted(snapshot.host_devices),
            "unordered_queues": sorted(snapshot.unordered_queues),
            **{field: value for field, value in asdict(run).items() if field not in ("duration_ns", "stats")},
            "earlier": fingerprint(self._target),
        }
        if isinstance(snapshot, ClusterSnapshot):
            state["workers"] = snapshot.workers
        before, self._state = self._state, state
        return {key: value for key, value in state.items() if key not in before or before[key] != value}

"""Appending what is new in a store to a journal. It reads by cursor, as the live view does."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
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
    is_journal,
    journal_of,
)
from gpuprof_nb._formats.journal.sharing import Sharing
from gpuprof_nb._formats.writing import atomically
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.codec import pack
from gpuprof_nb._store.spill import write_all
from gpuprof_nb._store.store import Snapshot

# Fields of a snapshot: those that are written again when they change, and the lists that only grow.
_CHANGING = (
    *("polled", "unfinished", "as_of_ns", "device_names", "counter_devices", "clock_uncertainty_ns"),
    *("dropped", "notes", "cut_ns"),
)
GROWING = ("series_keys", "point_names", "counters")


class Journal:
    def __init__(self, target: Path, sources: bool = False) -> None:
        self.path = journal_of(target)
        self._target = target
        self._sources = sources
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

    def open(self, snapshot: Snapshot, run: Run) -> None:
        """It takes the place of an earlier run's journal, but of no other file."""
        if self.path.exists() and not is_journal(self.path):
            raise FileExistsError(f"{self.path} is there already, and is no journal")
        self._rewind()
        first = self._entry(snapshot, run)
        first.facts["process"] = [os.getpid(), psutil.Process().create_time()]
        with atomically(self.path, durable=False) as file:
            file.write(CLUSTER_FIRST_LINE if isinstance(snapshot, ClusterSnapshot) else FIRST_LINE)
            file.write(encode(first))
        self.close()
        self._file = FileIO(self.path, "a")
        self._identity, self._is_whole = os.fstat(self._file.fileno()), True
        with suppress(OSError):  # it is as private as the profile
            shutil.copymode(self._target, self.path)

    def append(self, snapshot: Snapshot, run: Run, is_last: bool = False) -> None:
        if not self._is_whole:  # nothing after a failed write could be read
            return
        # The cell may have emptied the folder, or another session may have come and gone.
        if not self.path.exists() and self.path.parent.is_dir():
            self.open(snapshot, run)
        assert self._file is not None
        self._is_whole = False
        entry = self._entry(snapshot, run, is_last)
        if is_last:
            entry.facts.setdefault("state", {})["has_stopped"] = True
        write_all(self._file, encode(entry))
        self._is_whole = True

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def discard(self) -> None:
        """Unless a later session with the same path has put its own there."""
        with suppress(OSError):
            if self._identity is not None and os.path.samestat(self._identity, self.path.stat()):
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

"""Appending what is new in a store to a journal. It reads by cursor, as the live view does."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, replace
from io import FileIO
from pathlib import Path
from typing import Any

import psutil

from gpuprof_nb._formats.journal.frames import FIRST_LINE, fingerprint, framed, journal_of
from gpuprof_nb._formats.journal.sharing import Sharing
from gpuprof_nb._formats.journal.tail import drop_tail, keep_tail
from gpuprof_nb._formats.neighbours import journal_names
from gpuprof_nb._model.run import Run
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.codec import encode
from gpuprof_nb._store.cursor import Cursor
from gpuprof_nb._store.spill import write_all
from gpuprof_nb._store.store import Snapshot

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
        self._is_whole = self._is_of_several = False
        self._rewind()

    def _rewind(self) -> None:
        self._cursor = Cursor()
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
        start = FIRST_LINE + self._entry(snapshot, run, process=[os.getpid(), psutil.Process().create_time()])
        self.close()
        self._is_whole = self._is_listed = False
        self.discard()  # only now that all of its rows are ready to be written again
        self._file = self._create()
        self._identity = os.fstat(self._file.fileno())
        write_all(self._file, start)
        self._is_of_several = isinstance(snapshot, ClusterSnapshot)
        self._is_whole, self._synced_s = True, time.monotonic()

    def _create(self) -> FileIO:
        mode = 0o666 if self._like is not None and not self._like.exists() else 0o600
        for path in journal_names(self._target):
            with suppress(FileExistsError):
                file = FileIO(path, "x", opener=lambda name, flags: os.open(name, flags | os.O_APPEND, mode))
                break
        self.path = path
        if self._like is not None:
            with suppress(OSError):
                shutil.copymode(self._like, path)
        return file

    def append(self, snapshot: Snapshot, run: Run, is_last: bool = False) -> None:
        if not self._is_whole:  # nothing after a failed write could be read
            return
        # Once a child joins, all rows have new ids and codes.
        is_stale = isinstance(snapshot, ClusterSnapshot) != self._is_of_several
        # The cell may have emptied the folder, or a session on another machine took this one for dead.
        if (is_stale or not self.is_in_place) and self.path.parent.is_dir():
            self.open(snapshot, run)
        assert self._file is not None
        self._is_whole = False
        write_all(self._file, self._entry(snapshot, run, is_last))
        self._is_whole = True
        if not is_last and time.monotonic() - self._synced_s >= _SYNC_PERIOD_S:
            self._sync(self._file)

    def keep_tail(self, origin_ns: int, written_ns: int) -> None:
        """Have C append the commands after `written_ns`, whenever this call is overdue."""
        if self._file is not None and self._is_whole:
            keep_tail(self._file.fileno(), origin_ns, written_ns)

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
        if self._file is not None and not self._file.closed:
            drop_tail(self._file.fileno())
            self._file.close()

    def discard(self) -> None:
        with suppress(OSError):
            if self.is_in_place:
                self.path.unlink()

    def _entry(self, snapshot: Snapshot, run: Run, is_last: bool = False, **more: Any) -> bytes:
        cursor, run = self._cursor, replace(run, about=run.about | self._about)
        state = {
            field: value for field, value in asdict(run).items() if field not in ("duration_ns", "stats")
        }
        state |= {field: getattr(snapshot, field) for field in ("unfinished", "as_of_ns", "cut_ns")}
        if isinstance(snapshot, ClusterSnapshot):
            state["workers"] = snapshot.workers
        parts = cursor.parts(snapshot)
        facts = {
            "state": cursor.changed(
                snapshot, **state, earlier=fingerprint(self._target), has_stopped=is_last
            ),
            **cursor.used(snapshot, parts),
            **cursor.grown(snapshot),
        }
        facts = self._sharing.facts(facts, run.file, is_last) | more
        return framed(encode({key: value for key, value in facts.items() if value}, parts, packs_all=True))

"""A recording from a journal, as far as that goes."""

import struct
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gpuprof_nb._analysis.assemble import with_sources
from gpuprof_nb._analysis.cluster.assemble import assemble_any
from gpuprof_nb._capture.outlines import Outlines
from gpuprof_nb._formats import file
from gpuprof_nb._formats.journal import tail
from gpuprof_nb._formats.journal.frames import ChecksumError, entries, fingerprint, read_version
from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._model.migrations import added_since
from gpuprof_nb._model.missing import ENDS_EARLY
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.records import MISSING, Frame, Site, Source, Unfinished, read_site
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.schema import LAYOUT, TABLES, Role
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.text import encodable
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import Worker
from gpuprof_nb._store.batch import size_of
from gpuprof_nb._store.cluster import CLUSTER_LAYOUT, ClusterSnapshot
from gpuprof_nb._store.codec import decode, facts_of
from gpuprof_nb._store.cursor import GROWING
from gpuprof_nb._store.spill import BlockStore
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._store.table import Table

# What an entry that passes its checksum, and was not written by us, can bring about.
_NONSENSE = (
    *file.DAMAGE,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    AssertionError,
    struct.error,
)
_MOST_VALUES = file.LARGEST_UNPACKED // 8
_MOST_SITES = 10**7
_NO_FRAME = Frame(None, "", "", None, False)
_MOST_NAMED = 3
_CLOCK_SLACK_S = 2


class Journalled:
    """Opening it reads the facts; `recording` unpacks the rows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state: dict[str, Any] = {}
        self._lists: defaultdict[str, list[Any]] = defaultdict(list)
        self._sources: dict[str, Source] = {}
        self._outlines: dict[str, list[str]] = {}
        self._entries: list[bytes] = []
        self._tail: list[bytes] = []
        self._is_damaged = False
        with path.open("rb") as opened:
            try:
                self._version = read_version(opened)
                for entry in entries(opened):
                    self._take(entry)
            except ChecksumError:
                self._is_damaged = True
            except _NONSENSE as error:
                raise self._refusal(error) from None
        if not self._state:
            raise self._refusal("it is cut off or damaged before its first entry ends")

    def _refusal(self, cause: object) -> ValueError:
        if not isinstance(cause, str | ValueError):
            cause = f"it is damaged ({type(cause).__name__}: {cause})"
        return ValueError(f"cannot load the journal {self.path}: {cause}")

    def _take(self, entry: bytes) -> None:
        if entry.startswith(tail.SIGNATURE):
            self._tail.append(entry)
            return
        facts = encodable(facts_of(entry))
        self._state |= facts.get("state", {})
        self._sources |= {name: Source(*one) for name, one in facts.get("sources", {}).items()}
        self._outlines |= facts.get("outlines", {})
        for field in ("process", "sites", "frames", *GROWING):
            self._lists[field] += facts.get(field, ())
        self._entries.append(entry)
        self._tail = [own for own in self._tail if tail.reaches_ns(own) > self._state["as_of_ns"]]

    def is_being_written(self) -> bool:
        if self._state.get("has_stopped"):
            return False
        with suppress(psutil.Error, *_NONSENSE):
            pid, created = self._lists["process"]
            process = psutil.Process(pid)
            if abs(process.create_time() - created) < _CLOCK_SLACK_S:
                return process.status() != psutil.STATUS_ZOMBIE
        return False

    def follows(self, target: Path) -> bool:
        """Whether nothing has been saved there since its last entry."""
        return fingerprint(target) in (None, self._state.get("earlier"))

    def recording(self) -> Recording:
        try:
            snapshot, state = self._snapshot(), self._state
            metrics = [Metric(*metric) for metric in state["metrics"]]
            known = {field: state[field] for field in ("why_absent", "about", "main_thread", "file")}
            run = Run(state["interval_ns"], snapshot.as_of_ns, metrics, stats={}, **known)
            self._check_span(snapshot, run)
            recording = with_sources(assemble_any(snapshot, run), run, self._source_of)
            recording = recording.with_tables(**recording.tables)  # so that bad rows are refused now
            file.check_fields(recording)
            return replace(recording, notes=[*self._notes(recording, snapshot), *recording.notes])
        except _NONSENSE as error:
            raise self._refusal(error) from None

    def _source_of(self, file: str) -> Source:
        return self._sources.get(file) or Source(file, None)

    def _tables(self) -> dict[str, Table]:
        block_store, values = BlockStore(), 0
        layout = CLUSTER_LAYOUT if "workers" in self._state else LAYOUT
        tables = {name: Table(dtypes, block_store) for name, dtypes in layout.items()}
        later = added_since(self._version)
        for name, rows in (part for entry in self._entries for part in decode(entry, self._version)[1]):
            for field, dtype in layout[name].items():
                if f"{name}.{field}" in later:
                    rows[field] = np.full(size_of(rows), np.nan if dtype is np.float64 else MISSING)
            if {field: column.dtype for field, column in rows.items()} != layout[name]:
                raise ValueError(f"its table {name} has other columns than a journal's")
            if (values := values + sum(map(len, rows.values()))) > _MOST_VALUES:
                raise ValueError(f"it holds more than the limit of {_MOST_VALUES:,} values")
            tables[name].append(rows)
        return tables

    def _snapshot(self) -> Snapshot:
        state, lists = self._state, self._lists
        sites = {code: read_site(fields) for code, fields in lists["sites"]}
        frames = {code: Frame(*fields) for code, fields in lists["frames"]}
        if max([0, *sites, *frames]) > _MOST_SITES:
            raise ValueError(f"it holds more than the limit of {_MOST_SITES:,} call sites")
        as_they_are = (
            "as_of_ns",
            "device_names",
            "counter_devices",
            "clock_uncertainty_ns",
            "dropped",
            "notes",
        )
        tables = self._tables()
        snapshot = Snapshot(
            tables={name: table.frozen() for name, table in tables.items()},
            sites=[sites.get(code, Site(None, None, None)) for code in range(max(sites, default=-1) + 1)],
            frames=[frames.get(code, _NO_FRAME) for code in range(max(frames, default=-1) + 1)],
            host_period_ns=state.get("host_period_ns"),
            series_keys=[(device, metric) for device, metric in lists["series_keys"]],
            point_names=lists["point_names"],
            counters=[Metric(*metric) for metric in lists["counters"]],
            polled=[Series(device, Metric(*metric), *rest) for device, metric, *rest in state["polled"]],
            unfinished=[Unfinished(read_site(site), *rest) for site, *rest in state["unfinished"]],
            host_devices=set(state["host_devices"]),
            unordered_queues={(device, queue) for device, queue in state["unordered_queues"]},
            cells=[],
            cut_ns=state["cut_ns"],
            memory={},
            missing=[ENDS_EARLY, *map(str, state.get("missing", ()))],
            **{field: state[field] for field in as_they_are},
        )
        if "workers" not in state:
            if not self._tail or snapshot.cut_ns is not None:
                return snapshot
            return tail.with_tail(snapshot, tables, self._tail, [*self._sources], Outlines(self._outlines))
        return ClusterSnapshot(**vars(snapshot), workers=[Worker(*worker) for worker in state["workers"]])

    @staticmethod
    def _check_span(snapshot: Snapshot, run: Run) -> None:
        """Each interval up to the latest time becomes samples, however few rows there are."""
        times = (
            rows[field]
            for name, rows in snapshot.tables.items()
            for field in TABLES[name].having(Role.TIME, [*rows])
        )
        latest = max(run.duration_ns, *(int(np.max(column, initial=0)) for column in times))
        if latest // run.interval_ns > _MOST_VALUES // 10:
            raise ValueError(f"it spans {format_duration(latest)}, which is over the limit at its interval")

    def _notes(self, recording: Recording, snapshot: Snapshot) -> list[str]:
        ending = "is damaged after" if self._is_damaged else "ends at"
        notes = [
            f"This profile is partial: its session did not finish saving, and its journal, {self.path.name}, "
            f"{ending} {format_duration(recording.duration_ns)}."
        ]
        if under_way := [item.site for item in snapshot.unfinished]:
            named = [
                f"{shorten(site.name or ('a command' if site.device else 'a wait'))} "
                f"({recording.place_text(site.file, site.line) or 'line unknown'})"
                for site in under_way[:_MOST_NAMED]
            ]
            more = [format_count(len(under_way) - _MOST_NAMED, "other")] * (len(under_way) > _MOST_NAMED)
            notes.append(f"Under way at that moment: {', '.join([*named, *more])}.")
        return notes

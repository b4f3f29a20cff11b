"""One session's data: append-only columns that any thread can read."""

import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._model.records import MISSING, Frame, Site, Unfinished
from gpuprof_nb._model.schema import CALLS, LAYOUT, TABLES, Role
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._store.batch import Batch, Catalog, Columns, moved, size_of, take
from gpuprof_nb._store.spill import BUDGET_VARIABLE, BlockStore, machine_memory
from gpuprof_nb._store.table import Frozen, Table

UNTRACED = "some work was not traced"
_STACK_SAMPLES = ("host_samples", "loader_samples")
_TOO_MANY_HOST_SAMPLES = (
    "The samples of the host's stacks used up their share of memory, so later host time has no lines. "
    "Use one session for each part of the work."
)
# While the public tables and their view are being made. A command has a row of timings too.
_PEAK_BYTES_A_ROW, _PEAK_BYTES_A_COMMAND = 90, 180


def _call_ids(name: str, rows: Columns) -> list[np.ndarray]:
    """The columns that name a command or a wait in every row."""
    table = TABLES[name]
    return [rows[field] for field in table.with_ids(CALLS, rows) if table.columns[field].dtype == "int64"]


class CellSpan(NamedTuple):
    execution_count: int | None
    start_ns: int
    end_ns: int | None  # None while it runs


@dataclass(frozen=True)
class Snapshot:
    """The store at one instant. It costs no copy: rows never change once written."""

    tables: dict[str, Frozen]
    sites: list[Site]
    series_keys: list[tuple[str, str]]
    point_names: list[str]
    counters: list[Metric]
    polled: list[Series]
    unfinished: list[Unfinished]
    as_of_ns: int
    device_names: dict[str, str]
    counter_devices: dict[str, list[str]]  # for a device with commands: its hardware's labels with counters
    host_devices: set[str]
    unordered_queues: set[tuple[str, int]]
    clock_uncertainty_ns: dict[str, int | None]
    dropped: dict[str, int]
    notes: list[str]
    cells: list[CellSpan]
    cut_ns: int | None  # from then on, there was no room for new rows
    memory: dict[str, int]
    missing: list[str] = field(default_factory=list, kw_only=True)  # in a few words each
    # By the code in `Site.stack`, in `Frame.parent`, and in the `stack` column of `tables["host_samples"]`,
    # whose rows are in order of time for each process. Other sessions' frames are among them.
    frames: list[Frame] = field(default_factory=list, kw_only=True)
    host_period_ns: int | None = field(default=None, kw_only=True)  # None where stacks are not sampled


class Store:
    """Keeps the rows that belong to its session, with ids and times counted from the session's start."""

    def __init__(self, catalog: Catalog) -> None:
        self.origin_ns = time.perf_counter_ns()
        self._catalog, self.frames = catalog, catalog.frames
        self._lock = threading.RLock()
        self._block_store = BlockStore()
        self._tables = {name: Table(dtypes, self._block_store) for name, dtypes in LAYOUT.items()}
        self._room_bytes = machine_memory() // 2
        self._next_id = 0
        self._cut_ns: int | None = None
        self._first_id = self._end_id = np.iinfo(np.int64).max
        self._first_late_id: dict[str, int] = {}  # by back end
        self._polled: dict[tuple[str | None, str], Series] = {}
        self._unfinished: dict[str, list[Unfinished]] = {}
        self._as_of_ns = 0
        self._closed = False
        self._device_names: dict[str, str] = {}
        self._device_uuids: dict[str, str] = {}
        self._counter_uuids: dict[str, Sequence[str]] = {}
        self._host_devices: set[str] = set()
        self._unordered_queues: set[tuple[str, int]] = set()
        self._clock_uncertainty_ns: dict[str, int | None] = {}
        self._dropped = {"samples": 0, "commands": 0, "waits": 0}
        self._notes: dict[str, None] = {}
        self._missing: dict[str, None] = {}
        self._cells: list[CellSpan] = []
        self.host_period_ns: int | None = None  # it takes host samples once this is set
        self.host_until_ns = np.iinfo(np.int64).max
        self._most_host_samples = self._room_bytes // 4 // _PEAK_BYTES_A_ROW

    def open(self) -> None:
        """Start the clock, and take new commands and waits. Call it from the consumer, like `close`."""
        self.origin_ns = time.perf_counter_ns()
        self._first_id = self._catalog.next_id

    def restart_clock(self) -> None:
        """Leave out the time since `open`, unless another thread has used it. The consumer must be paused."""
        with self._lock:
            if not any(table.size for table in self._tables.values()):
                self.origin_ns = time.perf_counter_ns()

    def close(self) -> None:
        """Take no new commands, waits or points, but still the times of commands in flight."""
        self._closed = True
        self._end_id = self._catalog.next_id

    @property
    def in_flight(self) -> int:
        with self._lock:
            return self._tables["commands"].size - self._tables["timings"].size

    def add_batch(self, backend: str, batch: Batch, tables: dict[str, Columns]) -> None:
        """Append all of a batch at once, so that no reader sees a part of it."""
        if batch.late:
            tables = self._without_older(backend, tables)
        self._append(backend, batch, {name: self._own(name, columns) for name, columns in tables.items()})

    def add_finished(self, backend: str, batch: Batch) -> None:
        """After the end: a whole recording of the same time, with ids of its own."""
        first = self._next_id
        self._append(
            backend, batch, {name: self._moved(name, rows, -first) for name, rows in batch.columns().items()}
        )

    def _append(self, backend: str, batch: Batch, own: dict[str, Columns]) -> None:
        with self._lock:
            for what, count in batch.lost.items():
                self._dropped[what] += count
            self._keep(own)
            self._unfinished[backend] = [
                item._replace(since_ns=item.since_ns - self.origin_ns) for item in batch.unfinished
            ]
            self._host_devices |= batch.host_devices
            self._unordered_queues |= batch.unordered_queues
            self._device_names.update(batch.device_names)
            self._device_uuids.update(batch.device_uuids)
            self._clock_uncertainty_ns.update(batch.clock_uncertainty_ns)
            self._notes.update(dict.fromkeys(batch.notes))
            for sentence in batch.unseen:
                self.note_unseen(sentence)

    def add_points(self, tables: dict[str, Columns], notes: list[str], lost: int) -> None:
        """What the user's code reported."""
        if self._closed:
            return
        with self._lock:
            own = {name: self._own(name, columns) for name, columns in tables.items()}
            self._keep({name: take(rows, rows["time_ns"] >= 0) for name, rows in own.items()})
            self._notes.update(dict.fromkeys(notes))
            self._dropped["samples"] += lost

    def add_host_samples(self, rows: Columns) -> None:
        if self.host_period_ns is not None and not self._closed:
            self._add_stack_samples("host_samples", rows)

    def add_loader_samples(self, rows: Columns) -> None:
        """They come from other processes, and so also after the close."""
        self._add_stack_samples("loader_samples", rows)

    def _add_stack_samples(self, name: str, rows: Columns) -> None:
        times = rows["time_ns"] - self.origin_ns
        with self._lock:
            self._keep({name: take(rows | {"time_ns": times}, (times >= 0) & (times <= self.host_until_ns))})

    def reach(self, as_of_ns: int) -> None:
        """All that was reported before this time of the host's clock is here."""
        self._as_of_ns = as_of_ns - self.origin_ns
        self.cut_if_full(self._as_of_ns)

    def add_samples(self, device: str, metric: str, times: np.ndarray, values: np.ndarray) -> None:
        series = np.full(len(times), self._catalog.series.code((device, metric)))
        with self._lock:
            self._keep({"samples": {"time_ns": times - self.origin_ns, "series": series, "value": values}})

    def add_block(self, keys: Sequence[tuple[str, str]], times: np.ndarray, values: np.ndarray) -> None:
        """A row of `values` for each device and metric. In few steps, since each may give up the GIL."""
        codes = np.array([self._catalog.series.code(key) for key in keys], np.uint16)
        rows: Columns = {
            "time_ns": np.tile(times - self.origin_ns, len(keys)),
            "series": codes.repeat(len(times)),
            "value": values.ravel(),
        }
        if not (measured := np.isfinite(rows["value"])).all():
            rows = take(rows, measured)
        with self._lock:
            self._keep({"samples": rows})

    def identify(self, device: str, uuids: Sequence[str]) -> None:
        """The counters of `device` speak for the commands of any device with one of these UUIDs."""
        with self._lock:
            self._counter_uuids[device] = uuids

    def describe(self, series: Series) -> None:
        with self._lock:
            self._polled[series.device, series.metric.name] = series

    def note(self, sentence: str) -> None:
        with self._lock:
            self._notes[sentence] = None

    def note_unseen(self, sentence: str, in_short: str = UNTRACED) -> None:
        """A note that some work may be missing, and is not counted as lost. It makes the profile partial."""
        with self._lock:
            self._notes[sentence] = self._missing[in_short] = None

    def begin_cell(self, execution_count: int | None) -> None:
        with self._lock:
            self._cells.append(CellSpan(execution_count, time.perf_counter_ns() - self.origin_ns, None))

    def end_cell(self, execution_count: int | None) -> None:
        with self._lock:
            if self._cells and self._cells[-1].end_ns is None:
                end_ns = time.perf_counter_ns() - self.origin_ns
                self._cells[-1] = CellSpan(execution_count, self._cells[-1].start_ns, end_ns)

    def count_lost(self, what: str, count: int) -> None:
        with self._lock:
            self._dropped[what] += count

    def unlock_after_fork(self) -> None:
        """The thread that held the lock may not exist in the child."""
        self._lock = threading.RLock()

    def snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(
                tables={name: table.frozen() for name, table in self._tables.items()},
                sites=self._catalog.sites.values,
                frames=self._catalog.frames.values,
                host_period_ns=self.host_period_ns,
                series_keys=self._catalog.series.values,
                point_names=self._catalog.points.values,
                counters=self._catalog.counters.values,
                polled=list(self._polled.values()),
                unfinished=[item for items in self._unfinished.values() for item in items],
                as_of_ns=self._as_of_ns if self._cut_ns is None else self._cut_ns,
                device_names=dict(self._device_names),
                counter_devices={
                    device: same
                    for device, uuid in self._device_uuids.items()
                    if (same := [other for other, uuids in self._counter_uuids.items() if uuid in uuids])
                },
                host_devices=set(self._host_devices),
                unordered_queues=set(self._unordered_queues),
                clock_uncertainty_ns=dict(self._clock_uncertainty_ns),
                dropped=dict(self._dropped),
                notes=list(self._notes),
                missing=list(self._missing),
                cells=list(self._cells),
                cut_ns=self._cut_ns,
                memory={"memory_bytes": self._block_store.in_memory, "disk_bytes": self._block_store.on_disk},
            )

    def _keep(self, tables: dict[str, Columns]) -> None:
        if self._cut_ns is not None:
            self._turn_away(tables)
            return
        for name, rows in tables.items():
            # Many threads must not use up the room of the commands.
            if name in _STACK_SAMPLES and self._tables[name].size >= self._most_host_samples:
                self._notes[_TOO_MANY_HOST_SAMPLES] = None
                continue
            self._tables[name].append(rows)
            each = _PEAK_BYTES_A_COMMAND if name == "commands" else _PEAK_BYTES_A_ROW
            self._room_bytes -= each * size_of(rows)
            if name in ("commands", "waits"):
                self._next_id = max(self._next_id, 1 + int(rows["id"].max(initial=-1)))

    def cut_if_full(self, at_ns: int) -> None:
        """Call it between passes, so that all tables end together."""
        if self._cut_ns is not None:
            return
        if self._block_store.failure is not None:
            self._cut(
                at_ns,
                f"its memory was used up, and {tempfile.tempdir or 'the temporary folder'} took no more "
                f"({self._block_store.failure})",
                f"Free that disk, set TMPDIR to another, or raise {BUDGET_VARIABLE}.",
            )
        elif self._room_bytes < 0:
            self._cut(
                at_ns,
                "making the tables of a longer run would take over half of this machine's memory",
                "Use a longer interval, or one session for each part of the work.",
            )

    def _cut(self, at_ns: int, cause: str, cure: str) -> None:
        with self._lock:
            self._cut_ns = max(1, at_ns)
            self.note_unseen(
                f"Recording stopped at {format_duration(self._cut_ns)}: {cause}. "
                f"Later commands, waits and samples are counted as lost. {cure}",
                "recording stopped early",
            )

    def _turn_away(self, tables: dict[str, Columns]) -> None:
        """All but the times of the commands that are here already."""
        for name, rows in tables.items():
            if name == "timings":
                self._tables[name].append(take(rows, rows["id"] < self._next_id))
            elif what := TABLES[name].lost_as:
                self._dropped[what] += size_of(rows)

    def _without_older(self, backend: str, tables: dict[str, Columns]) -> dict[str, Columns]:
        """Leaves out what was enqueued before this session began, and all that refers to it."""
        first = self._first_late_id.get(backend, 0)
        for name, when in (("commands", "enqueued_ns"), ("waits", "end_ns")):
            if rows := tables.get(name):
                older = (rows[when] < self.origin_ns) & (rows[when] != MISSING)
                first = max(first, 1 + int(rows["id"][older].max(initial=-1)))
        self._first_late_id[backend] = first
        kept = dict(tables)
        for name, rows in tables.items():
            if ids := _call_ids(name, rows):
                kept[name] = take(rows, np.minimum.reduce(ids) >= first)
            elif times := TABLES[name].having(Role.TIME, rows):
                kept[name] = take(rows, rows[times[-1]] >= self.origin_ns)
        return kept

    def _own(self, name: str, rows: Columns) -> Columns:
        if ids := _call_ids(name, rows):
            mine = np.logical_and.reduce([(own >= self._first_id) & (own < self._end_id) for own in ids])
            if not mine.all():
                rows = take(rows, mine)
        elif name in ("spans", "marks"):
            rows = take(rows, rows[TABLES[name].when or ""] >= self.origin_ns)
        return self._moved(name, rows, self._first_id)

    def _moved(self, name: str, rows: Columns, first_id: int) -> Columns:
        table = TABLES[name]
        ids = {field: moved(rows[field], -first_id) for field in table.with_ids(CALLS, rows)}
        times = {field: moved(rows[field], -self.origin_ns) for field in table.having(Role.TIME, rows)}
        return rows | ids | times

"""The SQLite file that `nsys export` writes. Releases differ in their tables and columns."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from gpuprof_nb._importers.database import TIMED, Database, text
from gpuprof_nb._importers.nsight import common, levels, nvtx
from gpuprof_nb._importers.nsight.identities import PROCESS, Identities
from gpuprof_nb._importers.trace import (
    COPY,
    FILL,
    KERNEL,
    NOTHING,
    Columns,
    Trace,
    correlation_ids,
    with_resources,
)
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_count

_KERNELS, _COPIES, _FILLS, _GRAPHS, _CALLS, _SYNCS, _EVENTS = (
    f"CUPTI_ACTIVITY_KIND_{name}"
    for name in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME", "SYNCHRONIZATION", "CUDA_EVENT")
)
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed")))
_NONE = 2**32 - 1  # in place of a stream or an event
_VERSION = re.compile(r"_v\d{4,5}$")


def read_export(database: Database, trace: Trace) -> None:
    common.claim(trace)
    reader = _Reader(database, trace)
    reader.read_commands()
    reader.read_calls()
    reader.read_syncs()
    nvtx.read_ranges(database, trace, reader.ids)
    levels.read_memory(database, trace, reader.ids)
    levels.read_metrics(database, trace, reader.ids)
    _describe(database, trace)


def _describe(database: Database, trace: Trace) -> None:
    for (start_ns,) in database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
        trace.base_ns = max(0, start_ns)
    for table in ("EXPORT_META_DATA", "META_DATA_EXPORT"):
        for (version,) in database.rows(table, text("value"), where="name = 'EXPORT_PRODUCT_VERSION'"):
            trace.versions["nsys"] = str(version)
    if len(ranks := set(database.rows("MPI_RANKS", "rank"))) == 1:
        (trace.process["rank"],) = ranks.pop()
    doubt = "Not all CUDA events might have been collected"
    if database.has("DIAGNOSTIC_EVENT", "text") and database.rows(
        "DIAGNOSTIC_EVENT", "1", where=f"text LIKE '{doubt}%'"
    ):
        trace.notes.append(f'Nsight Systems warned: "{doubt}." It often says so of a whole recording too.')


def _sizes(grid_x: int, grid_yz: int, block: int, registers: int, shared_bytes: int) -> Hashable:
    grid, local = (grid_x, *divmod(grid_yz, 2**20)), (block >> 40, *divmod(block % 2**40, 2**20))
    sizes = None if min(grid + local) <= 0 else (tuple(map(int.__mul__, grid, local)), local)
    return with_resources(sizes, registers, shared_bytes)


def _copy_name(kind: int, source: int, destination: int) -> str:
    direction = common.DIRECTIONS.get(kind, ("", ""))[1]
    return common.copy_name(direction, _MEMORIES.get(source), _MEMORIES.get(destination))


class _Reader:
    def __init__(self, database: Database, trace: Trace) -> None:
        self._database, self._trace, self._codes = database, trace, trace.codes
        self.ids = Identities(database, trace)
        self._devices: dict[tuple[int, int], int] = {}  # by process and context

    def _on_device(self, table: str, **columns: str) -> Columns:
        """With the columns that place a row on a stream, and that tie it to a call."""
        process = self._database.either(table, "globalPid")
        rows = self._database.read(
            table,
            process=f"{process} {PROCESS}",
            context=self._database.either(table, "contextId"),
            queue="streamId",
            correlation=self._database.either(table, "correlationId"),
            **columns,
        )
        rows["process"] = self.ids.processes(rows["process"])
        rows["correlation"] = correlation_ids(rows["process"], rows["correlation"])
        rows["queue"][rows["queue"] == _NONE] = MISSING
        return rows

    def _commands(self, table: str, **columns: str) -> Columns:
        rows = self._on_device(table, start="start", end="end", device="deviceId", **columns)
        keys = rows["process"], rows.pop("context"), rows["device"]
        rows["device"] = self._codes.of_keys(self._note_device, *keys)
        return rows

    def _note_device(self, process: int, context: int, number: int) -> object:
        device = self.ids.device(process, number)
        self._devices[process, context] = self._codes[device]
        return device

    def read_commands(self) -> None:
        database, codes, work = self._database, self._codes, self._trace.work
        sizes = dict.fromkeys(("x", "yz", "block"), "NULL")
        if database.has(_KERNELS, *(f"{size}{axis}" for size in ("grid", "block") for axis in "XYZ")):
            # Fewer columns are read faster.
            sizes = {
                "x": "gridX",
                "yz": "(gridY << 20) | gridZ",
                "block": "(blockX << 40) | (blockY << 20) | blockZ",
            }
        shared = (database.either(_KERNELS, f"{kind}SharedMemory") for kind in ("static", "dynamic"))
        sizes |= {"registers": database.either(_KERNELS, "registersPerThread"), "shared": " + ".join(shared)}
        rows = self._commands(
            _KERNELS, name=database.either(_KERNELS, "demangledName", "shortName", "mangledName"), **sizes
        )
        names = self.ids.strings(rows["name"])
        rows["name"] = codes.of_keys(lambda name: names.get(name) or f"kernel {name}", rows["name"])
        rows["sizes"] = codes.of_keys(_sizes, *map(rows.pop, sizes))
        work.extend(kind=KERNEL, **rows)

        kinds = {column: database.either(_COPIES, column) for column in ("copyKind", "srcKind", "dstKind")}
        rows = self._commands(_COPIES, bytes="bytes", **kinds)
        name = codes.of_keys(_copy_name, *map(rows.pop, kinds))
        work.extend(kind=COPY, name=name, **rows)
        work.extend(kind=FILL, name=codes[common.FILL_NAME], **self._commands(_FILLS, bytes="bytes"))

        rows = self._commands(_GRAPHS, name=database.either(_GRAPHS, "graphId"))
        rows["name"] = codes.of_keys(lambda graph: f"graph {graph}", rows["name"])
        if count := len(work.extend(kind=KERNEL, **rows)):
            self._trace.notes.append(
                f"Each of {format_count(count, 'CUDA graph run')} was timed as a whole, and counts as one "
                "kernel. To see the kernels within, run nsys profile with --cuda-graph-trace=node."
            )

    def read_calls(self) -> None:
        rows = self._database.read(
            _CALLS,
            TIMED,
            start="start",
            end="end",
            thread="globalTid",
            correlation="correlationId",
            name="nameId",
        )
        rows["process"], rows["thread"] = self.ids.threads(rows["thread"])
        tie = rows["correlation"] = correlation_ids(rows["process"], rows["correlation"])
        names = {key: _VERSION.sub("", name) for key, name in self.ids.strings(rows["name"]).items()}
        rows["name"] = self._codes.of_keys(lambda name: names.get(name, ""), rows["name"])
        # A call with a backtrace has a second row around it.
        order = np.argsort(rows["start"], kind="stable")
        kept = order[(tie[order] == MISSING) | ~pd.Index(tie[order]).duplicated()]
        self._trace.calls.extend(**{name: column[kept] for name, column in rows.items()})

    def read_syncs(self) -> None:
        """Neither their deviceId nor their syncType is right in every release."""
        syncs = self._on_device(_SYNCS, event=self._database.either(_SYNCS, "eventId"))
        events = self._on_device(_EVENTS, event="eventId")
        # A wait is for the latest call that recorded its event.
        waits, records = (
            pd.DataFrame(rows).query("correlation >= 0").sort_values("correlation")
            for rows in (syncs, events)
        )
        records = records.assign(record=records["correlation"].astype("Int64"), source=records["queue"])
        joined = pd.merge_asof(
            waits, records.drop(columns=["context", "queue"]), on="correlation", by=["process", "event"]
        )
        # Without its record, a wait for an event is left to be told by its timing.
        is_blind = joined["record"].isna() & joined["event"].between(1, _NONE - 1)
        if is_blind.any() and records.empty:
            self._trace.notes.append(
                "To see what each wait for an event was for, run nsys profile with --cuda-event-trace=true."
            )
        joined = joined[~is_blind]
        found = {name: column.fillna(MISSING).to_numpy(np.int64) for name, column in joined.items()}
        contexts = zip(found["process"].tolist(), found["context"].tolist(), strict=True)
        self._trace.syncs.extend(
            correlation=found["correlation"],
            device=np.array([self._devices.get(context, NOTHING) for context in contexts], np.int64),
            queue=found["queue"],
            source=found["source"],
            record=found["record"],
        )

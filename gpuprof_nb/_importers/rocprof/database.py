"""A rocpd database, through the joined views that stay the same as its tables change."""

from functools import partial

import numpy as np
import pandas as pd

from gpuprof_nb._importers.allocations import add_allocations
from gpuprof_nb._importers.database import AGAIN, TIMED, Database, real, text
from gpuprof_nb._importers.joining import rows_of, take
from gpuprof_nb._importers.rocprof import common
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._importers.trace import COPY, KERNEL, Columns, Trace, correlation_ids
from gpuprof_nb._model.records import MISSING

_MESSAGE = "coalesce(CASE WHEN json_valid(extdata) THEN json_extract(extdata, '$.message') END, name)"
_MARKERS = "category LIKE 'MARKER_CORE%'"


def read_rocpd(database: Database, trace: Trace, first_process: int, seen: set[tuple[int, int]]) -> int:
    """Returns how many processes it holds. `seen` has those of the other databases, and gets these."""
    common.claim(trace)
    for view, table in (("kernels", "rocpd_kernel_dispatch"), ("memory_copies", "rocpd_memory_copy")):
        if (listed := database.size(view)) < (stored := database.size(table)):
            raise Fault(f"its view {view} has {listed:,} of the {stored:,} rows of {table}; {AGAIN}")
    reader = _Reader(database, trace, first_process)
    reader.read_kernels()
    reader.read_copies()
    reader.read_host()
    reader.read_memory()
    for number, name in database.rows(
        "rocpd_info_agent", "type_index", text("product_name"), where="type = 'GPU'"
    ):
        if name:
            trace.device_names[f"hip:{number}"] = name
    if not seen.isdisjoint(reader.processes):
        raise Fault("another database holds the same process, as a copy or a merged one does; load one alone")
    seen.update(reader.processes)
    return max(1, len(reader.processes))


def _sizes(*counts: int) -> tuple[tuple[int, ...], ...]:
    return counts[:3], counts[3:]


def _label(kind: str | None, number: int) -> str:
    return f"{'cpu' if kind == 'CPU' else 'hip'}:{number}"


class _Reader:
    def __init__(self, database: Database, trace: Trace, first_process: int) -> None:
        self._database, self._trace, self._codes = database, trace, trace.codes
        self._first = first_process
        self.processes: dict[tuple[int, int], int] = {}  # a merged database has several

    def _read(self, view: str, where: str = "1", /, **columns: str) -> Columns:
        """`stack_id` ties device work to its call. `corr_id` is the user's own number."""
        either = self._database.either
        own = {"node": "nid", "process": "pid", "thread": "tid", "correlation": "stack_id"}
        shared = {name: either(view, column) for name, column in own.items()}
        rows = self._database.read(view, where, **{"start": "start", "end": "end", **shared, **columns})
        which, distinct = pd.MultiIndex.from_arrays([rows.pop("node"), rows["process"]]).factorize()
        numbers = [self.processes.setdefault(one, self._first + len(self.processes)) for one in distinct]
        rows["process"] = np.array(numbers, np.int64)[which]
        rows["correlation"] = correlation_ids(rows["process"], rows["correlation"])
        return rows

    def read_kernels(self) -> None:
        either, codes = self._database.either, self._codes
        sizes = [f"{size}_{axis}" for size in ("grid", "workgroup") for axis in "xyz"]
        rows = self._read(
            "kernels",
            name=text("name"),
            device="agent_type_index",
            queue=either("kernels", "stream_id", "queue_id"),
            dispatch=either("kernels", "dispatch_id"),
            **{size: either("kernels", size) for size in sizes},
        )
        rows["name"] = codes.of_keys(lambda name: str(name or "unnamed").removesuffix(".kd"), rows["name"])
        rows["device"] = codes.of_keys(partial(_label, "GPU"), rows["device"])
        rows["sizes"] = codes.of_keys(_sizes, *map(rows.pop, sizes))
        self._trace.work.extend(kind=KERNEL, **rows)
        self._read_counters(rows)

    def _read_counters(self, kernels: Columns) -> None:
        rows = self._read(
            "counters_collection",
            "value IS NOT NULL AND counter_name IS NOT NULL",
            dispatch="dispatch_id",
            name=text("counter_name"),
            value=real("value"),
        )
        keys = (correlation_ids(one["process"], one["dispatch"] + 1) for one in (kernels, rows))
        found = rows_of(*keys)
        rows = take(rows, found != MISSING)
        distinct, which = np.unique(found[found != MISSING], return_inverse=True)
        counted = self._trace.counted.extend(kind=KERNEL, **take(kernels, distinct))
        self._trace.add_readings(counted[which], self._codes.of(rows["name"]), rows["value"])

    def read_copies(self) -> None:
        rows = self._read(
            "memory_copies",
            name=text("ifnull(name, '')"),
            queue=self._database.either("memory_copies", "stream_id"),
            bytes="size",
            source=text("src_agent_type"),
            source_number="src_agent_type_index",
            destination=text("dst_agent_type"),
            destination_number="dst_agent_type_index",
        )
        source, destination = (
            self._codes.of_keys(_label, rows.pop(end), rows.pop(f"{end}_number"))
            for end in ("source", "destination")
        )
        inward = np.fromiter(map(common.runs_on_destination, rows["name"]), bool)
        rows["name"] = self._codes.of_keys(common.copy_name, rows["name"])
        self._trace.work.extend(kind=COPY, device=np.where(inward, destination, source), **rows)

    def read_memory(self) -> None:
        rows = self._read(
            "memory_allocations",
            "level = 'REAL' AND (type = 'FREE' OR type = 'ALLOC' AND agent_type = 'GPU')",
            device="agent_type_index",
            address="address",
            bytes="size",
            is_freed="type = 'FREE'",
        )
        rows["device"] = self._codes.of_keys(partial(_label, "GPU"), rows["device"])
        add_allocations(self._trace, rows)

    def read_host(self) -> None:
        calls = self._read(
            "regions", f"{TIMED} AND category NOT LIKE 'MARKER%'", name=text("ifnull(name, '')")
        )
        self._trace.calls.extend(**calls | {"name": self._codes.of(calls["name"])})
        # What has no length is a sample.
        for view, times in (("regions", {}), ("samples", {"start": "timestamp", "end": "timestamp"})):
            label = _MESSAGE if self._database.has(view, "extdata") else "name"
            rows = self._read(
                view, f"{_MARKERS} AND name IS NOT 'roctxGetThreadId'", name=text(label), **times
            )
            del rows["correlation"]
            rows = take(rows, rows["start"] != MISSING)
            rows["thread"][rows["thread"] == 0] = MISSING  # a range of the whole process
            self._trace.regions.extend(**rows | {"name": self._codes.of(rows["name"])})

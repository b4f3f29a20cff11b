"""The CSV reports of `nsys stats` that list each event."""

import re
from fractions import Fraction

import numpy as np

from gpuprof_nb._importers.csvtable import ORIGINAL, CsvTable
from gpuprof_nb._importers.nsight import common, nvtx
from gpuprof_nb._importers.nsight.units import in_base_unit
from gpuprof_nb._importers.text import Fault, shown
from gpuprof_nb._importers.trace import COPY, FILL, KERNEL, LARGEST, NOTHING, Trace, correlation_id
from gpuprof_nb._model.missing import KERNELS_ALONE
from gpuprof_nb._model.records import MISSING

_DEVICE = re.compile(r"(.*?) ?\((\d{1,9})\)", re.DOTALL)
_COPY = re.compile(r"\[CUDA (?:memcpy|(Unified) Memory memcpy) (.*)\]")
_DIRECTIONS = dict(common.DIRECTIONS.values())
_ROUNDED = {
    "ns": "The report gives times in {unit}, so they are rounded. Its default of ns is exact.",
    "B": "The report gives sizes in {unit}, so `bytes` is rounded. The SQLite export has exact sizes.",
}


class ReportReader:
    """The reports of one run, in any order."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._codes = trace, trace.codes
        self._processes: dict[int, int] = {}

    def read(self, table: CsvTable) -> None:
        common.claim(self._trace)
        readers = {
            "nsys commands": self._read_commands,
            "nsys calls": self._read_calls,
            "nsys launches": self._read_launches,
            "nsys ranges": self._read_ranges,
            "nsys projected ranges": self._read_ranges,
        }
        readers[table.header.kind](table)

    def _amount(self, table: CsvTable, column: str, base: str = "ns") -> int:
        unit = table.header.units.get(column) or base
        own, scale = in_base_unit(unit)
        if own != base:
            raise Fault(f"its header has {shown(unit)} where a unit such as {base} belongs; {ORIGINAL}")
        if scale != 1 and (note := _ROUNDED[base].format(unit=unit)) not in self._trace.notes:
            self._trace.notes.append(note)
        if abs(amount := Fraction(table.decimal(column, whole=scale == 1)) * scale) >= LARGEST // 2:
            raise table.bad(column, "which is too large")
        return round(amount)

    def _span(self, table: CsvTable, start: str = "start", duration: str = "duration") -> tuple[int, int]:
        start_ns, duration_ns = self._amount(table, start), self._amount(table, duration)
        if duration_ns < 0:
            raise table.bad(duration, "which is negative")
        return start_ns, start_ns + duration_ns

    def _process(self, table: CsvTable) -> int:
        return self._processes.setdefault(table.optional("pid"), len(self._processes))

    def _sizes(self, grid: list[int], block: list[int]) -> int:
        return self._codes[tuple(map(int.__mul__, grid, block)), tuple(block)]

    def _device(self, table: CsvTable) -> int:
        found = _DEVICE.fullmatch(table.text("device")[-1000:])
        if found is None:
            raise table.bad("device", "which has no number")
        if found[1]:
            self._trace.device_names[f"cuda:{found[2]}"] = found[1]
        return self._codes[f"cuda:{found[2]}"]

    def _read_commands(self, table: CsvTable) -> None:
        """It does not say which process a command is of."""
        for _ in table:
            name, kind, size, sizes = table.text("name"), KERNEL, MISSING, NOTHING
            if table.text_or_none("grdx"):
                grid, block = ([table.whole(size + axis) for axis in "xyz"] for size in ("grd", "blk"))
                sizes = self._sizes(grid, block)
            elif copy := _COPY.fullmatch(name):
                direction = " ".join(filter(None, (copy[1], _DIRECTIONS.get(copy[2], copy[2]))))
                ends = table.text_or_none("srcmemkd"), table.text_or_none("dstmemkd")
                name, kind = common.copy_name(direction, *ends), COPY
            elif name == "[CUDA memset]":
                name, kind = common.FILL_NAME, FILL
            if table.text_or_none("bytes"):
                size = self._amount(table, "bytes", "B") or MISSING  # a small copy is rounded to 0
            place = self._device(table), table.whole_if_given("strm"), MISSING
            tie = correlation_id(0, table.whole_if_given("corrid")), MISSING
            self._trace.work.add((0, self._codes[name], kind, *place, *tie, *self._span(table), size, sizes))

    def _read_calls(self, table: CsvTable) -> None:
        seen = set()
        for _ in table:
            thread, tie = table.whole("tid"), correlation_id(0, table.whole_if_given("corrid"))
            if tie == MISSING or (thread, tie) not in seen:  # a call with a backtrace has two rows
                seen.add((thread, tie))
                name = self._codes[table.text("name")]
                self._trace.calls.add((0, name, thread, tie, *self._span(table), MISSING, NOTHING))

    def _read_launches(self, table: CsvTable) -> None:
        """A row for each kernel, with its launch call. A graph's kernels share one."""
        trace, ties = self._trace, dict[tuple[int, ...], int]()
        for _ in table:
            process, thread = self._process(table), table.whole("tid")
            if (call := (process, thread, *self._span(table, "api_start", "api_dur"))) not in ties:
                tie = ties[call] = correlation_id(process, len(ties) + 1)
                function = self._codes[table.text("api_function")]
                trace.calls.add((process, function, thread, tie, *call[2:], MISSING, NOTHING))
            grid, block = (common.axes(table.text(column)) for column in ("gridxyz", "blockxyz"))
            name, device = self._codes[table.text("kernel_name")], self._codes[f"cuda:{table.whole('devid')}"]
            span = self._span(table, "kernel_start", "kernel_dur")
            sizes = self._sizes(grid, block) if grid and block else NOTHING
            trace.work.add(
                (process, name, KERNEL, device, MISSING, thread, ties[call], MISSING, *span, MISSING, sizes)
            )
        trace.notes.append(KERNELS_ALONE)

    def _read_ranges(self, table: CsvTable) -> None:
        columns = ("orig_start", "orig_duration") if "orig_start" in table else ()
        labels, rows = [], []
        for _ in table:
            # Newer releases put the domain, which is empty by default, and a colon in front.
            labels.append((table.text_or_none("name") or "").removeprefix(":"))
            rows.append((self._process(table), table.whole("tid"), *self._span(table, *columns)))
        cells = np.array(rows, np.int64).reshape(-1, 4).T
        found = dict(zip(("process", "thread", "start", "end"), cells, strict=True))
        nvtx.add_ranges(self._trace, found | {"label": np.array(labels, object)})

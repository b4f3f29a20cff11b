"""Nsight Compute's CSV: counters for each kernel, which it ran alone and which have no start."""

import re
from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

from gpuprof_nb._importers.csvtable import CsvTable
from gpuprof_nb._importers.nsight import common
from gpuprof_nb._importers.nsight.units import in_base_unit
from gpuprof_nb._importers.trace import KERNEL, LARGEST, Trace, with_resources
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.occupancy import gpu_of
from gpuprof_nb._model.records import MISSING

_TIMELINE = "Nsight Compute records no timeline; for one, run nsys profile."
_CURES = {
    **dict.fromkeys(("calls", "memory", "syncs", "bytes"), _TIMELINE),
    "work": "ncu profiled no kernel; see its messages.",
}
_DURATIONS = ("duration", "gpu__time_duration.sum")
_MOST_RULES = 3
# By the names of the details page, and of the raw one.
*_, _MULTIPROCESSORS = _LAUNCH = (
    ("Registers Per Thread", "launch__registers_per_thread"),
    ("Static Shared Memory Per Block", "launch__shared_mem_per_block_static"),
    ("Dynamic Shared Memory Per Block", "launch__shared_mem_per_block_dynamic"),
    ("# SMs", "launch__sm_count"),
)


class ComputeReader:
    """Its details page has a row for each metric, and its raw page a column."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._codes = trace, trace.codes
        self._kernels: dict[tuple[int, int], int] = {}  # rows of `counted`, by process and id
        self._processes: dict[int, int] = {}
        self._names: dict[tuple[str, str, str], str] = {}
        self._readings: dict[tuple[int, str], float] = {}
        self._durations: dict[int, int] = {}
        self._launches: dict[tuple[int, tuple[str, str]], int] = {}  # by kernel and metric
        self._capabilities: dict[int, tuple[str, list[int]]] = {}  # by kernel, with its device
        self._rules: list[tuple[int, str, str, float, str]] = []

    def read(self, table: CsvTable) -> None:
        trace = self._trace
        trace.recorder, trace.backend, trace.cures = "Nsight Compute", "nvidia", _CURES
        (self._read_details if "metric_name" in table else self._read_raw)(table)
        for (kernel, name), value in self._readings.items():
            trace.add_reading(kernel, self._codes[name], value)
        for kernel in self._kernels.values():
            trace.durations.add((kernel, self._durations.get(kernel, MISSING)))
        for kernel, (device, (major, minor)) in self._capabilities.items():
            if (count := self._launches.get((kernel, _MULTIPROCESSORS))) or device not in trace.gpus:
                trace.gpus[device] = gpu_of(major, minor, count)
        trace.extent = 0, min(sum(self._durations.values()), LARGEST)
        trace.notes += self._advice()
        trace.notes.append(
            "Nsight Compute runs each kernel alone, and records how long it took but not when. So this "
            "profile is as long as its kernels together, and has no timeline and no idle time. For those, "
            "run nsys profile. The counters are in command_counters and by_kernel()."
        )

    def _kernel(self, table: CsvTable) -> int:
        key = table.whole_if_given("process_id"), table.whole("id")
        if key not in self._kernels:
            row = self._kernels[key] = len(self._trace.counted)
            process = self._processes.setdefault(key[0], len(self._processes))
            grid, block = (
                common.axes(table.text_or_none(size) or "") for size in ("grid_size", "block_size")
            )
            sizes = (tuple(map(int.__mul__, grid, block)), tuple(block)) if grid and block else None
            # Older releases do not say which device it was.
            device = f"cuda:{table.whole('device')}" if table.is_number("device") else "cuda"
            if name := table.text_or_none("device__attribute_display_name"):
                self._trace.device_names[device] = name
            if found := re.fullmatch(r"([0-9]{1,3})\.([0-9])", table.text_or_none("cc") or ""):
                self._capabilities[row] = device, list(map(int, found.groups()))
            queue = table.whole("stream") if table.is_number("stream") else MISSING
            what = self._codes[table.text("kernel_name")], KERNEL, self._codes[device], queue
            # With no end, the start only gives the order.
            code = self._codes.later(self._with_resources, row, sizes)
            self._trace.counted.add((process, *what, MISSING, MISSING, MISSING, row, MISSING, MISSING, code))
        return self._kernels[key]

    def _with_resources(self, kernel: int, sizes: tuple[Any, ...] | None) -> Hashable:
        registers, static, dynamic, _ = (self._launches.get((kernel, one)) for one in _LAUNCH)
        shared_bytes = None if static is None or dynamic is None else static + dynamic
        return with_resources(sizes, registers, shared_bytes)

    def _read_details(self, table: CsvTable) -> None:
        for _ in table.rows(last="metric_value"):
            kernel = self._kernel(table)
            if name := table.text_or_none("metric_name"):
                parts = map(table.text_or_none, ("section_name", "body_item_label"))
                section, unit = ", ".join(filter(None, parts)), table.text_or_none("metric_unit")
                self._add(table, "metric_value", kernel, section, name, unit or "")
            elif table.text_or_none("estimated_speedup_type") == "global" and table.is_number(
                "estimated_speedup"
            ):
                rule = table.text("rule_name"), table.real("estimated_speedup")
                said = table.text_or_none("rule_description") or ""
                self._rules.append((kernel, table.text("kernel_name"), *rule, said))

    def _read_raw(self, table: CsvTable) -> None:
        header = table.header
        names = {
            column: name
            for column, name in zip(header.columns, header.names, strict=True)
            if "__" in name and not name.startswith("device__attribute")
        }
        units: dict[str, str | None] = {}
        for _ in table:
            if not units and not table.text_or_none("id"):
                units = {column: table.text_or_none(column) for column in names}
                continue
            kernel = self._kernel(table)
            for column, name in names.items():
                self._add(table, column, kernel, "", name, units.get(column) or "")

    def _add(self, table: CsvTable, column: str, kernel: int, section: str, name: str, unit: str) -> None:
        if not table.is_number(column):  # such as a cache's configuration, or n/a
            return
        unit, scale = in_base_unit(unit)
        if abs(value := Fraction(table.decimal(column)) * scale) > 10**100:
            raise table.bad(column, "which is too large")
        self._readings[kernel, self._name(section, name, unit)] = float(value)
        if of_launch := next((names for names in _LAUNCH if name in names), None):
            # 32,768 bytes are written as 32.77 Kbyte, and two bytes more could halve the occupancy.
            is_rounded = scale > 1 and abs(value - 128 * round(value / 128)) <= scale / 200
            self._launches[kernel, of_launch] = 128 * round(value / 128) if is_rounded else round(value)
        if name.lower() in _DURATIONS and unit == "ns" and 0 <= value < LARGEST:
            self._durations[kernel] = round(value)

    def _name(self, section: str, name: str, unit: str) -> str:
        """A label may mean something else in a later section. The hardware's own names do not."""
        key = "" if "__" in name else section, name, unit
        if key not in self._names:
            choices = name, f"{section}: {name}", f"{section}: {name} ({unit})"
            chosen = self._names[key] = next(
                (c for c in choices if c not in self._trace.metrics), choices[-1]
            )
            self._trace.metrics[chosen] = Metric(chosen, unit, f"Nsight Compute: {section or name}")
        return self._names[key]

    def _advice(self) -> list[str]:
        """The rules to which it ascribes the most time, over all launches of a kernel."""
        gains, worst = defaultdict[tuple[str, str], float](float), {}
        for kernel, name, rule, percent, said in sorted(self._rules, key=lambda one: one[3]):
            worst[name, rule, kernel] = percent, said
        for (name, rule, kernel), (percent, _) in worst.items():
            gains[name, rule] += percent * self._durations.get(kernel, 1)
        told = {(name, rule): one for (name, rule, _), one in sorted(worst.items(), key=lambda pair: pair[1])}
        return [
            f"Nsight Compute estimates a gain of up to {told[name, rule][0]:.0f}% in {shorten(name)}: "
            + told[name, rule][1].split(". ")[0].removesuffix(".")[:250]
            + "."
            for name, rule in sorted(gains, key=gains.__getitem__, reverse=True)[:_MOST_RULES]
        ]

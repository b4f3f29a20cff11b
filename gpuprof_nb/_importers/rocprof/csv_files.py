"""rocprofv3's CSV files, known by their headers."""

import re

from gpuprof_nb._importers.csvtable import CsvTable
from gpuprof_nb._importers.rocprof import common
from gpuprof_nb._importers.trace import COPY, KERNEL, NOTHING, Rows, Trace, correlation_id
from gpuprof_nb._model.records import MISSING

TIMELINES = ("counters", "kernels", "copies", "calls")
_AGENT = re.compile(r"(Agent|GPU|CPU|)\s*(\d{1,20})(?:[.,]0+)?")


class CsvReader:
    """The files of one process, in any order."""

    def __init__(self, trace: Trace, process: int) -> None:
        self._trace, self._codes, self._process = trace, trace.codes, process
        self._devices: dict[tuple[str, int], str] = {}
        self._agents: dict[str, int] = {}

    def read(self, table: CsvTable) -> None:
        common.claim(self._trace)
        readers = {
            "counters": self._read_counters,
            "kernels": self._read_kernels,
            "copies": self._read_copies,
            "calls": self._read_calls,
            "agents": self._read_agents,
        }
        readers[table.header.kind](table)
        if doubt := table.doubt_about_times():
            self._trace.notes.append(doubt)

    def _read_agents(self, table: CsvTable) -> None:
        gpus = [
            (table.whole("node_id"), table.optional("logical_node_id"), table.text_or_none("product_name"))
            for _ in table
            if table.text("agent_type") == "GPU"
        ]
        gpus.sort(key=lambda gpu: gpu[0])
        for number, (node, logical, name) in enumerate(gpus):
            label = f"hip:{number}"
            # A bare number is the node. `Agent N` is the logical node, unless --agent-index says otherwise.
            self._devices["", node] = self._devices["Agent", logical] = label
            self._devices.setdefault(("Agent", node), label)
            if name:
                self._trace.device_names[label] = name

    def _device(self, table: CsvTable, column: str) -> int:
        cell = table.text(column)
        if cell not in self._agents:
            agent = _AGENT.fullmatch(cell)
            if agent is None:
                raise table.bad(column, "which is no agent")
            self._agents[cell] = self._codes.later(self._label, agent[1], int(agent[2]))
        return self._agents[cell]

    def _label(self, style: str, number: int) -> str:
        if style in ("GPU", "CPU"):
            return f"{'hip' if style == 'GPU' else 'cpu'}:{number}"
        # Agents count CPUs too, so without agent_info the GPU's own number is unknown.
        return self._devices.get((style, number), f"agent:{number}")

    def _correlation_id(self, table: CsvTable) -> int:
        return correlation_id(self._process, table.optional("correlation_id"))

    def _add_kernel(self, rows: Rows, table: CsvTable, span: tuple[int, int]) -> None:
        name, device = self._codes[table.text("kernel_name")], self._device(table, "agent_id")
        queue = table.optional("stream_id" if "stream_id" in table else "queue_id")
        host = table.optional("thread_id"), self._correlation_id(table), table.optional("dispatch_id")
        axes = ("_x", "_y", "_z") if "grid_size_x" in table else ("",) if "grid_size" in table else ()
        grid, group = (
            tuple(table.whole(size + axis) for axis in axes) for size in ("grid_size", "workgroup_size")
        )
        sizes = self._codes[grid, group] if axes else NOTHING
        rows.add((self._process, name, KERNEL, device, queue, *host, *span, MISSING, sizes))

    def _read_kernels(self, table: CsvTable) -> None:
        for _ in table:
            self._add_kernel(self._trace.work, table, table.span())
        if "stream_id" not in table:
            self._trace.notes.append(common.QUEUES_NOTE)

    def _read_counters(self, table: CsvTable) -> None:
        """A row for each counter of each dispatch."""
        counted, rows = self._trace.counted, dict[tuple[int, int, int], int]()
        for _ in table:
            dispatch = (
                table.optional("process_id"),
                self._device(table, "agent_id"),
                table.whole("dispatch_id"),
            )
            if dispatch not in rows:
                rows[dispatch] = len(counted)
                self._add_kernel(
                    counted, table, table.span() if "start_timestamp" in table else (MISSING, MISSING)
                )
            metric = self._codes[table.text("counter_name")]
            self._trace.add_reading(rows[dispatch], metric, table.real("counter_value"))

    def _read_copies(self, table: CsvTable) -> None:
        for _ in table:
            direction = table.text("direction")
            inward = common.runs_on_destination(direction)
            device = self._device(table, "destination_agent_id" if inward else "source_agent_id")
            name = self._codes[common.copy_name(direction)]
            host = table.optional("stream_id"), table.optional("thread_id"), self._correlation_id(table)
            self._trace.work.add(
                (self._process, name, COPY, device, *host, MISSING, *table.span(), MISSING, NOTHING)
            )

    def _read_calls(self, table: CsvTable) -> None:
        for _ in table:
            domain, thread = table.text("domain"), table.optional("thread_id")
            name = self._codes[table.text_or_none("function") or ""]
            if domain.startswith("MARKER_CORE"):
                # Thread 0 stands for a range of the whole process.
                self._trace.regions.add((self._process, name, thread or MISSING, *table.span()))
            elif not domain.startswith("MARKER"):
                self._trace.calls.add(
                    (
                        self._process,
                        name,
                        thread,
                        self._correlation_id(table),
                        *table.span(),
                        MISSING,
                        NOTHING,
                    )
                )

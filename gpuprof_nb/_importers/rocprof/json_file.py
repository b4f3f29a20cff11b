"""rocprofv3's JSON output, whose records name kernels, agents and calls by number."""

from collections.abc import Callable
from typing import Any

from gpuprof_nb._importers.fields import Record, as_record, label, listed, optional, part, real, whole
from gpuprof_nb._importers.jsonstream import JsonStream
from gpuprof_nb._importers.rocprof import common
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._importers.trace import COPY, KERNEL, NOTHING, Rows, Trace, correlation_id
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import MISSING

_GPU = 2


def _handle(record: Record, key: str) -> Any:
    """An identity, which may use all 64 bits."""
    holder = part(record, key)
    return holder["handle"] if type(holder.get("handle")) is int else whole(holder, "handle")


def _stream(record: Record) -> int:
    return whole(part(record, "stream_id"), "handle") if "stream_id" in record else MISSING


def _correlation(record: Record) -> int:
    return whole(part(record, "correlation_id"), "internal")


def _span(record: Record) -> tuple[int, int]:
    return whole(record, "start_timestamp"), whole(record, "end_timestamp")


def _size(info: Record, key: str) -> tuple[int, int, int]:
    size = part(info, key)
    return whole(size, "x"), whole(size, "y"), whole(size, "z")


class ProcessReader:
    """One entry of the `rocprofiler-sdk-tool` list."""

    def __init__(self, trace: Trace, process: int) -> None:
        self._trace, self._codes, self._process = trace, trace.codes, process
        self._agents: dict[int, Record] = {}
        self._devices: dict[int, str] = {}
        self._kernels: dict[int, str] = {}
        self._counters: dict[int, str] = {}
        self._messages: dict[int, str] = {}
        self._operations: list[list[str]] = []
        self._has_queues = False
        self._readers: dict[str, Callable[[Record], None]] = {
            "agents": self._agent,
            "counters": self._counter,
            "kernel_symbols": self._symbol,
            "strings.buffer_records": self._domain,
            "strings.marker_api": self._message,
            "callback_records.counter_collection": self._collection,
            "buffer_records.kernel_dispatch": self._dispatch,
            "buffer_records.memory_copy": self._copy,
            "buffer_records.marker_api": self._marker,
            "buffer_records.hip_api": self._call,
            "buffer_records.hsa_api": self._call,
        }

    def read(self, stream: JsonStream) -> None:
        for key in stream.members():
            if key in ("strings", "callback_records", "buffer_records"):
                for inner in stream.members():
                    self._read_list(stream, f"{key}.{inner}")
            else:
                self._read_list(stream, key)
        gpus = sorted((a["node_id"], handle) for handle, a in self._agents.items() if a.get("type") == _GPU)
        for number, (_, handle) in enumerate(gpus):
            self._devices[handle] = f"hip:{number}"
            if name := self._agents[handle].get("product_name") or self._agents[handle].get("name"):
                self._trace.device_names[f"hip:{number}"] = str(name)
        if self._has_queues:
            self._trace.notes.append(common.QUEUES_NOTE)

    def _read_list(self, stream: JsonStream, name: str) -> None:
        if name not in self._readers:
            stream.skip()
            return
        for number in stream.items():
            record = stream.value()
            try:
                self._readers[name](as_record(record))
            except Fault as fault:
                raise Fault(f"record {number:,} of {name} {fault}; run rocprofv3 again") from None

    def _agent(self, record: Record) -> None:
        self._agents[_handle(record, "id")] = {**record, "node_id": whole(record, "node_id")}

    def _counter(self, record: Record) -> None:
        name = self._counters[_handle(record, "id")] = label(record, "name")
        if record.get("description"):
            self._trace.metrics[name] = Metric(name, "", label(record, "description"))

    def _symbol(self, record: Record) -> None:
        key = "formatted_kernel_name" if record.get("formatted_kernel_name") else "kernel_name"
        self._kernels[whole(record, "kernel_id")] = label(record, key).removesuffix(".kd")

    def _domain(self, record: Record) -> None:
        self._operations.append([str(name) for name in listed(record, "operations")])

    def _message(self, record: Record) -> None:
        self._messages[whole(record, "key")] = label(record, "value")

    def _dispatch(self, record: Record) -> None:
        self._add_kernel(self._trace.work, record, record, _span(record))

    def _collection(self, record: Record) -> None:
        row, dispatch = len(self._trace.counted), part(record, "dispatch_data")
        span = _span(dispatch) if "start_timestamp" in dispatch else (MISSING, MISSING)
        self._add_kernel(self._trace.counted, record, dispatch, span)
        totals: dict[int, float] = {}  # over the hardware's instances, as in the CSV output
        for reading in map(as_record, listed(record, "records")):
            counter = _handle(reading, "counter_id")
            totals[counter] = totals.get(counter, 0) + real(reading, "value")
        for counter, total in totals.items():
            self._trace.add_reading(row, self._codes.later(self._counter_name, counter), total)

    def _add_kernel(self, rows: Rows, record: Record, dispatch: Record, span: tuple[int, int]) -> None:
        info, codes = part(dispatch, "dispatch_info"), self._codes
        name = codes.later(self._kernel_name, whole(info, "kernel_id"))
        device = codes.later(self._device, _handle(info, "agent_id"))
        if (queue := _stream(record)) == MISSING:
            queue, self._has_queues = whole(part(info, "queue_id"), "handle"), True
        ids = correlation_id(self._process, _correlation(dispatch)), optional(info, "dispatch_id")
        sizes = codes[_size(info, "grid_size"), _size(info, "workgroup_size")]
        thread = optional(record, "thread_id")
        rows.add((self._process, name, KERNEL, device, queue, thread, *ids, *span, MISSING, sizes))

    def _copy(self, record: Record) -> None:
        operation = whole(record, "kind"), whole(record, "operation")
        ends = _handle(record, "src_agent_id"), _handle(record, "dst_agent_id")
        name = self._codes.later(self._copy_name, *operation)
        device = self._codes.later(self._copy_device, *operation, *ends)
        host = (
            _stream(record),
            optional(record, "thread_id"),
            correlation_id(self._process, _correlation(record)),
        )
        amount = optional(record, "bytes"), NOTHING
        self._trace.work.add((self._process, name, COPY, device, *host, MISSING, *_span(record), *amount))

    def _call(self, record: Record) -> None:
        name = self._codes.later(self._operation, whole(record, "kind"), whole(record, "operation"))
        correlation, thread = (
            correlation_id(self._process, _correlation(record)),
            optional(record, "thread_id"),
        )
        self._trace.calls.add((self._process, name, thread, correlation, *_span(record), MISSING, NOTHING))
        if "stream_id" in record:
            self._trace.syncs.add((correlation, NOTHING, _stream(record), MISSING, MISSING))

    def _marker(self, record: Record) -> None:
        operation = whole(record, "kind"), whole(record, "operation")
        name = self._codes.later(self._marker_name, _correlation(record), *operation)
        self._trace.regions.add(
            (self._process, name, optional(record, "thread_id") or MISSING, *_span(record))
        )

    def _kernel_name(self, kernel: int) -> str:
        return self._kernels.get(kernel) or f"kernel {kernel}"

    def _counter_name(self, counter: int) -> str:
        return self._counters.get(counter) or f"counter {counter}"

    def _device(self, handle: int) -> str:
        return self._devices.get(handle) or f"agent:{self._agents.get(handle, {}).get('node_id', handle)}"

    def _operation(self, kind: int, operation: int) -> str:
        known = 0 <= kind < len(self._operations) and 0 <= operation < len(self._operations[kind])
        return self._operations[kind][operation] if known else f"operation {kind}.{operation}"

    def _copy_name(self, kind: int, operation: int) -> str:
        return common.copy_name(self._operation(kind, operation))

    def _copy_device(self, kind: int, operation: int, source: int, destination: int) -> str:
        inward = common.runs_on_destination(self._operation(kind, operation))
        return self._device(destination if inward else source)

    def _marker_name(self, correlation: int, kind: int, operation: int) -> str | None:
        """None for a call that only names a thread or pauses the profiler."""
        name = self._operation(kind, operation)
        return self._messages.get(correlation, name if "Range" in name or "Mark" in name else None)

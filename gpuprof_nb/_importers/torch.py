"""The Chrome traces that torch.profiler writes through Kineto, on CUDA and ROCm."""

import re
from collections.abc import Callable
from decimal import Context, Decimal
from functools import partial
from typing import Any

from gpuprof_nb._importers.call_kinds import LAUNCH, role_of
from gpuprof_nb._importers.fields import (
    Record,
    as_record,
    bad_field,
    label,
    optional,
    part,
    real,
    whole,
)
from gpuprof_nb._importers.frames import read_frame
from gpuprof_nb._importers.jsonstream import JsonStream
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._importers.trace import COPY, FILL, KERNEL, LARGEST, NOTHING, OTHER, Trace, correlation_id
from gpuprof_nb._model.records import MISSING

HEADER_KEYS = (
    *("schemaVersion", "deviceProperties", "baseTimeNanoseconds", "distributedInfo", "host_name"),
    *("INFO", "WARNING", "ERROR"),
)
_EXACT = Context(prec=40)  # the user may have lowered the thread's own precision
_LARGEST_US = LARGEST // 1000
# These two take a grid in work items, and Kineto writes it down as it came.
_GRID_IN_ITEMS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")
_OVERFLOW = re.compile(r"Exceeded max GPU buffer count|stopped early\? = 1")
_CURES = {
    "work": "Add ProfilerActivity.CUDA to the profiler's activities.",
    "calls": "Profile with both ProfilerActivity.CPU and ProfilerActivity.CUDA.",
    "lines": "Profile with with_stack=True.",
    "memory": "Profile with profile_memory=True.",
    "syncs": "On CUDA, profile with experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True).",
    "bytes": "A newer torch may record them.",
}


def _ns(event: Record, key: str) -> int:
    value: Any = event.get(key)
    if type(value) not in (int, Decimal) or not -_LARGEST_US < value < _LARGEST_US:
        raise bad_field(event, key, "a time in microseconds")
    return round(_EXACT.multiply(value, 1000))


def _span(event: Record) -> tuple[int, int]:
    start = _ns(event, "ts")
    return start, start + _ns(event, "dur")


def _thread(event: Record) -> int:
    tid = event.get("tid")
    if isinstance(tid, str):  # before torch 1.10
        return int(tid) if re.fullmatch(r"-?\d{1,18}", tid) else MISSING
    return optional(event, "tid")


def _arguments(event: Record) -> Record:
    return {} if event.get("args") is None else part(event, "args")


def _stream(arguments: Record, key: str) -> int:
    stream = optional(arguments, key)
    return MISSING if stream in (-1, 2**32 - 1) else stream


def _sizes(arguments: Record, in_items: bool = False) -> tuple[tuple[int, ...], ...] | None:
    grid, block = arguments.get("grid"), arguments.get("block")
    if type(grid) is not list or type(block) is not list or len(grid) != len(block):
        return None
    if not all(type(count) in (int, Decimal) and 0 < count < 2**32 for count in grid + block):
        return None
    grid, block = list(map(int, grid)), list(map(int, block))
    return tuple(grid if in_items else map(int.__mul__, grid, block)), tuple(block)


class TorchReader:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._codes = trace, trace.codes
        self._frames: dict[str, int] = {}
        self._ranges: list[tuple[int, int, int, int, int]] = []
        self._vendor = "gpu"
        self._first, self._last = LARGEST, -LARGEST
        self._fault: Fault | None = None
        self.recognised = False
        self._readers: dict[str, Callable[[Record], None]] = {
            **dict.fromkeys(("kernel", "Kernel"), partial(self._work, KERNEL)),
            **dict.fromkeys(("gpu_memcpy", "Memcpy"), partial(self._work, COPY)),
            **dict.fromkeys(("gpu_memset", "Memset"), partial(self._work, FILL)),
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "xpu_runtime", "Runtime"), self._call),
            **dict.fromkeys(("cpu_op", "Operator"), self._operator),
            "cuda_sync": self._sync,
            "cuda_profiler_range": self._range,
            "user_annotation": self._annotation,
            "python_function": self._frame,
        }

    def read_events(self, stream: JsonStream) -> None:
        for number in stream.items():
            event = stream.value()
            try:
                category = as_record(event).get("cat")
                if event.get("ph") == "X" and type(category) is str and category in self._readers:
                    self.recognised = True
                    self._readers[category](event)
                elif event.get("name") == "[memory]":
                    self._memory(event)
            except Fault as fault:
                # Kept for later: the rest of the file may show that it is no torch trace at all.
                self._fault = self._fault or Fault(f"event {number:,} {fault}; export the trace again")

    def finish(self, header: Record) -> None:
        if self._fault is not None:
            raise self._fault
        trace = self._trace
        trace.recorder, trace.backend, trace.cures = "torch.profiler", "torch", _CURES
        trace.extent = (self._first, self._last) if self._first <= self._last else ()
        base = header.get("baseTimeNanoseconds")
        trace.base_ns = base if type(base) is int and 0 < base < LARGEST else 0
        trace.versions = {
            key.removesuffix("_version"): str(value)
            for key, value in header.items()
            if key.endswith("_version") and isinstance(value, str | int | Decimal)
        }
        trace.overflowed = any(_OVERFLOW.search(str(header.get(log))) for log in ("INFO", "WARNING", "ERROR"))
        job = job if isinstance(job := header.get("distributedInfo"), dict) else {}
        trace.process = {key: job[key] for key in ("rank", "world_size") if type(job.get(key)) is int}
        trace.process |= {"host": host} if isinstance(host := header.get("host_name"), str) else {}
        self._name_devices(header.get("deviceProperties"))
        self._add_ranges()
        if len(trace.frames):
            trace.notes.append(
                "torch records where a function begins, not the line that launches: `line` is the first line "
                "of your innermost function or, for one that was already running, the line it was on when "
                "profiling began."
            )

    def _name_devices(self, properties: Any) -> None:
        described = properties if isinstance(properties, list) else []
        names = {str(p.get("id")): str(p["name"]) for p in described if isinstance(p, dict) and "name" in p}
        signs = " ".join([*names.values(), *self._trace.versions])
        if self._vendor == "gpu" and (sign := re.search("(AMD|hip_|roctracer)|NVIDIA|Tesla|cupti", signs)):
            self._vendor = "hip" if sign[1] else "cuda"
        self._trace.device_names = {f"{self._vendor}:{number}": name for number, name in names.items()}

    def _label(self, device: int) -> str:
        return f"{self._vendor}:{device}"

    def _device(self, event: Record, arguments: Record) -> int:
        number = whole(arguments, "device") if "device" in arguments else whole(event, "pid")
        return self._codes.later(self._label, number)

    def _work(self, kind: int, event: Record) -> None:
        arguments = _arguments(event)
        name, device = self._codes[label(event, "name")], self._device(event, arguments)
        queue = _stream(arguments, "stream") if "stream" in arguments else _thread(event)
        correlation = correlation_id(0, optional(arguments, "correlation"))
        amount = optional(arguments, "bytes"), self._codes[_sizes(arguments)]
        self._trace.work.add(
            (0, name, kind, device, queue, MISSING, correlation, MISSING, *_span(event), *amount)
        )

    def _call(self, event: Record) -> None:
        arguments, name = _arguments(event), label(event, "name")
        if name.startswith(("hip", "cu")):
            self._vendor = "hip" if name[0] == "h" else "cuda"
        elif event["cat"] == "xpu_runtime":
            self._vendor = "xpu"
        # On ROCm, sizes may stand on the call alone.
        size = optional(arguments, "size" if "size" in arguments else "bytes")
        sizes = self._codes[_sizes(arguments, name in _GRID_IN_ITEMS)]
        correlation = correlation_id(0, optional(arguments, "correlation"))
        self._trace.calls.add((0, self._codes[name], _thread(event), correlation, *_span(event), size, sizes))

    def _sync(self, event: Record) -> None:
        arguments = _arguments(event)
        correlation = correlation_id(0, optional(arguments, "correlation"))
        record = correlation_id(0, optional(arguments, "wait_on_cuda_event_record_corr_id"))
        streams = _stream(arguments, "stream"), _stream(arguments, "wait_on_stream")
        self._trace.syncs.add((correlation, self._device(event, arguments), *streams, record))

    def _operator(self, event: Record) -> None:
        start, end = _span(event)
        self._first, self._last = min(self._first, start), max(self._last, end)

    def _annotation(self, event: Record) -> None:
        self._trace.regions.add((0, self._codes[label(event, "name")], _thread(event), *_span(event)))

    def _frame(self, event: Record) -> None:
        name = label(event, "name")
        if name.startswith("<built-in"):  # these hold an address, so they seldom repeat
            return
        if name not in self._frames:
            self._frames[name] = self._codes[read_frame(name)]
        if self._frames[name] != NOTHING:
            self._trace.frames.add((self._frames[name], _thread(event), *_span(event)))

    def _memory(self, event: Record) -> None:
        arguments = _arguments(event)
        if arguments.get("Device Type") in (1, 6) and "Total Allocated" in arguments:  # CUDA and HIP
            device = self._codes.later(self._label, whole(arguments, "Device Id"))
            self._trace.memory.add((device, _ns(event, "ts"), whole(arguments, "Total Allocated")))

    def _range(self, event: Record) -> None:
        arguments, name = _arguments(event), label(event, "name")
        for key, value in arguments.items():
            if key not in ("correlation", "External id", "device") and type(value) in (int, Decimal):
                self._trace.add_reading(len(self._ranges), self._codes[key], real(arguments, key))
        kind = OTHER if name == "__profile__" else KERNEL  # the one range around a whole trace
        correlation = correlation_id(0, optional(arguments, "correlation"))
        self._ranges.append(
            (_ns(event, "ts"), self._codes[name], kind, self._device(event, arguments), correlation)
        )

    def _add_ranges(self) -> None:
        if not self._ranges:
            return
        trace = self._trace
        ids = [correlation for *_, correlation in self._ranges]
        kinds, devices = ({one[field] for one in self._ranges} for field in (2, 3))
        is_unnumbered = kinds == {KERNEL} and len(devices) == 1 and set(ids) == {MISSING}
        if is_unnumbered and len(launches := self._launches()) == len(ids):
            in_order = sorted(range(len(ids)), key=lambda row: self._ranges[row][0])
            for row, launch in zip(in_order, launches, strict=True):
                ids[row] = launch
            trace.notes.append("Counter ranges were paired with the same number of launches, in order.")
        for (order, name, kind, device, _), correlation in zip(self._ranges, ids, strict=True):
            # With no end, the start only gives the order.
            when = order, MISSING
            trace.counted.add(
                (0, name, kind, device, MISSING, MISSING, correlation, MISSING, *when, MISSING, NOTHING)
            )
        trace.notes.append(
            "Kineto does not time counter ranges: it divides the trace evenly among them, so their times "
            "are left out. Profile once more without counters to get kernel times."
        )

    def _launches(self) -> list[int]:
        codes = {code for name, code in self._codes.items() if type(name) is str and role_of(name) == LAUNCH}
        calls = self._trace.calls.columns()
        rows = zip(*(calls[column].tolist() for column in ("start", "correlation", "name")), strict=True)
        return [correlation for _, correlation, name in sorted(rows) if name in codes]

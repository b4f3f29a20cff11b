"""Handing each kind of event to its reader, and reading the trace's header."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from decimal import Decimal
from functools import partial

from gpuprof_nb._importers.fields import Record
from gpuprof_nb._importers.jsonstream import JsonStream
from gpuprof_nb._importers.text import Fault, shown
from gpuprof_nb._importers.torch.device import DeviceReader
from gpuprof_nb._importers.torch.events import BadEvent, Event, Events, decode_events
from gpuprof_nb._importers.torch.host import HostReader
from gpuprof_nb._importers.torch.memory import MemoryReader
from gpuprof_nb._importers.trace import COPY, FILL, KERNEL, LARGEST, Trace
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_count, format_names

HEADER_KEYS = (
    *("schemaVersion", "deviceProperties", "baseTimeNanoseconds", "distributedInfo", "host_name"),
    *("INFO", "WARNING", "ERROR"),
)
_OVERFLOW = re.compile(r"Exceeded max GPU buffer count|stopped early\? = 1")
# These repeat other events, or are about the profiler itself.
_PASSED_OVER = (
    "Trace",
    "gpu_user_annotation",
    "overhead",
    "external_correlation",
    "cuda_event",
    "enqueue",
    "dequeue",
)
_DEVICE_WORDS = re.compile("mtia|xpu|npu|hpu|privateuse1")
_ACTIVITIES = {"xpu": "XPU", "mtia": "MTIA", "hpu": "HPU", "npu": "NPU"}


def _cures(vendor: str) -> dict[str, str]:
    activity = f"ProfilerActivity.{_ACTIVITIES.get(vendor, 'CUDA')}"
    syncs = "Profile with experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True)."
    return {
        "work": f"Add {activity} to the profiler's activities.",
        "calls": f"Profile with both ProfilerActivity.CPU and {activity}.",
        "lines": "Profile with with_stack=True.",
        "memory": "Profile with profile_memory=True.",
        "syncs": syncs if vendor == "cuda" else "torch records that only on NVIDIA's GPUs.",
        "bytes": "A newer torch may record them.",
    }


class TorchReader:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._device, self._host = device, host = DeviceReader(trace), HostReader(trace)
        self._memory = MemoryReader(trace, device.labelled)
        self._count = 0
        self._fault: Fault | None = None
        self._left_out = Counter[str]()
        self.recognised = False
        complete: dict[str, Callable[[Events], None]] = {
            **dict.fromkeys(("kernel", "Kernel"), partial(device.work, KERNEL)),
            **dict.fromkeys(("gpu_memcpy", "Memcpy"), partial(device.work, COPY)),
            **dict.fromkeys(("gpu_memset", "Memset"), partial(device.work, FILL)),
            **dict.fromkeys(("cpu_op", "Operator"), host.operators),
            "cuda_sync": device.syncs,
            "cuda_profiler_range": device.counter_ranges,
            "user_annotation": host.annotations,
            "python_function": host.frames,
        }
        self._readers: dict[tuple[str | None, str | None], Callable[[Events], None]] = {
            **{("X", category): read for category, read in complete.items()},
            **{
                (phase, category): partial(read, phase == "s")
                for category, read in (
                    ("fwdbwd", host.backward_flows),
                    ("forward_backward", host.backward_flows),
                    ("async_npu", device.launch_flows),
                )
                for phase in "sf"
            },
        }

    def read_events(self, stream: JsonStream) -> None:
        waiting: list[Event] = []
        for batch in stream.batches(decode_events):
            waiting += batch
            if len(waiting) >= 1000:
                self.take(waiting)
                waiting = []
        self.take(waiting)

    def take(self, batch: list[Event]) -> None:
        kinds = defaultdict(list)
        for event in batch:
            kinds[event.cat].append(event)
        kinds.pop("ac2g", None)  # arrows that only repeat the correlation ids
        try:
            for category, events in kinds.items():
                for phase in (phases := dict.fromkeys([event.ph for event in events])):
                    own = events if len(phases) == 1 else [event for event in events if event.ph == phase]
                    self._read(phase, category, Events(own))
        except BadEvent as bad:
            number = self._count + next(n for n, event in enumerate(batch, 1) if event is bad.event)
            # Kept for later: the rest of the file may show that it is no torch trace at all.
            self._fault = self._fault or Fault(f"event {number:,} {bad}; export the trace again")
        self._count += len(batch)

    def _read(self, phase: str | None, category: str | None, events: Events) -> None:
        read = self._readers.get((phase, category))
        if phase == "X" and category and category.endswith(("_runtime", "_driver", "Runtime")):
            read = partial(self._device.calls, category)
        if read is not None:
            self.recognised |= phase == "X"
            read(events)
            if self._trace.pid == MISSING and category in ("cpu_op", "Operator", "cuda_runtime", "Runtime"):
                self._trace.pid = int(events.lanes("pid")[0])
        elif (
            phase in ("i", "I", "X")
            and category in ("cpu_instant_event", "Memory", None, "")
            and (len(memory := events.where([event.name == "[memory]" for event in events.events])))
        ):
            self._memory.read(memory)
        elif phase == "X" and category not in _PASSED_OVER:
            timed = events.where([bytes(event.dur) != b"null" for event in events.events])
            left = len(events) - self._device.other_work(category, timed)
            self._left_out[category or ""] += left if category else 0
        elif phase in ("i", "I", "B") and category and _DEVICE_WORDS.search(category):
            self._left_out[category] += len(events)

    def finish(self, header: Record) -> None:
        if self._fault is not None:
            raise self._fault
        trace = self._trace
        base = header.get("baseTimeNanoseconds")
        trace.base_ns = base if type(base) is int and 0 < base < LARGEST else 0
        trace.versions = {
            key.removesuffix("_version"): str(value)
            for key, value in header.items()
            if key.endswith("_version") and isinstance(value, str | int | Decimal)
        }
        trace.overflowed = any(_OVERFLOW.search(str(header.get(log))) for log in ("INFO", "WARNING", "ERROR"))
        job = job if isinstance(job := header.get("distributedInfo"), dict) else {}
        trace.process |= {key: job[key] for key in ("rank", "world_size") if type(job.get(key)) is int}
        trace.process |= {"host": host} if isinstance(host := header.get("host_name"), str) else {}
        self._device.finish(header.get("deviceProperties"))
        self._host.finish()
        self._memory.finish()
        trace.recorder, trace.backend, trace.cures = "torch.profiler", "torch", _cures(self._device.vendor)
        if left_out := +self._left_out:
            kinds = format_names(list(map(shown, left_out)))
            trace.notes.append(
                f"Left out: {format_count(left_out.total(), 'event')} of {kinds}. "
                "They have no stream or no times, so any device work among them is not in this profile."
            )

"""Calls, operators, steps, annotations and memory, from the host's plane."""

import re
from collections.abc import Iterable

from gpuprof_nb._importers.trace import LARGEST, NOTHING, Trace, correlation_id
from gpuprof_nb._importers.xplane.devices import details
from gpuprof_nb._importers.xplane.messages import Event
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR, STEP

STATS = (
    "hlo_op",
    "is_eager",
    "step_num",
    "group_id",
    "allocator_name",
    "bytes_allocated",
    "_pt",
    "_ct",
    "_r",
)
_ALLOCATOR = re.compile(r"(?:GPU_|device_)([0-9]{1,9})_bfc")
_TF_OPERATION = re.compile(r"[\w./>-]+:([A-Z_]\w*)")  # its name in the graph, and its type
_CALL = re.compile(r"(?:cu|cuda|hip)[A-Z]\w*")
_WAIT = "block_until_ready"
_POOLS = ("tf_", "collective_ops/")  # the runtime's own threads
_STEP_NAMES = ("train", "eval", "generate")


def _call_name(event: Event, prefix: str) -> str:
    """On NVIDIA's GPUs, a call is named after what it enqueued."""
    if call := _CALL.match(event.name):
        return call[0]
    if "memcpy_details" in event.stats:
        return f"{prefix}Memcpy" + "Async" * (details(event.text("memcpy_details")).get("async") != "0")
    if event.name.startswith(("Memcpy", "Memset")):
        return f"{prefix}{event.name[:6]}Async"
    return event.name if event.name.startswith("Memory") else f"{prefix}LaunchKernel"


class HostReader:
    def __init__(self, trace: Trace, vendor: str, launched: dict[int, Event]) -> None:
        """`launched` has the first command of each correlation id."""
        self._trace, self._codes, self._vendor, self._launched = trace, trace.codes, vendor, launched
        self._has_steps = False
        self._groups: dict[int, tuple[int, int, int]] = {}  # start, thread and end

    def read_line(self, thread: int, title: str, events: Iterable[Event]) -> None:
        launches, waiting_until = [], 0
        inside_until = LARGEST if title.startswith(_POOLS) else 0
        for event in sorted(events, key=lambda one: (one.start, -one.end)):
            name, stats = event.name, event.stats
            if (group := event.number("group_id", MISSING)) != MISSING:
                start, first, end = self._groups.get(group, (event.start, thread, event.end))
                self._groups[group] = *min((start, first), (event.start, thread)), max(end, event.end)
            if name.startswith("$"):  # a Python function
                if name.endswith(f" {_WAIT}") and event.start >= waiting_until:
                    self._add_call(_WAIT, thread, MISSING, event)
                    waiting_until = event.end
            elif (tie := event.number("correlation_id", MISSING)) != MISSING:
                prefix = "hip" if self._vendor == "hip" else "cu"
                self._add_call(_call_name(event, prefix), thread, correlation_id(0, tie + 1), event)
                launches.append((event, self._launched.get(tie)))
            elif "allocator_name" in stats:
                self._add_memory(event)
            elif "step_num" in stats:
                self._has_steps = True
                self._add_span(STEP, name if name in _STEP_NAMES else STEP, thread, event.start, event.end)
                self._trace.regions.add((0, self._codes[name], thread, event.start, event.end))
            elif operation := event.text("hlo_op"):  # it ran on the CPU
                self._add_span(OPERATOR, operation, thread, event.start, event.end)
            elif found := _TF_OPERATION.fullmatch(name):
                self._add_span(OPERATOR, found[1], thread, event.start, event.end)
            elif event.start >= inside_until and event.end > event.start:
                # Nothing marks the user's annotations. The runtime's are in C++, or within a call of it.
                is_linked = "_r" not in stats and ("_pt" in stats or "_ct" in stats)
                is_runtimes = is_linked or "::" in name or name.endswith((" usage holds", " donation holds"))
                if not is_runtimes:
                    self._trace.regions.add((0, self._codes[name], thread, event.start, event.end))
                if is_runtimes or name.startswith(("PjitFunction(", "EagerExecute")):
                    inside_until = event.end
        self._add_operations(thread, launches)

    def _add_call(self, name: str, thread: int, tie: int, event: Event) -> None:
        self._trace.calls.add((0, self._codes[name], thread, tie, event.start, event.end, MISSING, NOTHING))

    def _add_span(self, kind: str, name: str, thread: int, start: int, end: int) -> None:
        what = self._codes[kind], self._codes[name], NOTHING
        self._trace.spans.add((*what, thread, start, end, MISSING, NOTHING, NOTHING, MISSING, MISSING))

    def _add_operations(self, thread: int, launches: list[tuple[Event, Event | None]]) -> None:
        """XLA's, around their launches. Its own events for them may be on another line, or be left out."""
        runs: list[tuple[str, int, int]] = []
        previous, names = "", set[str]()
        for call, command in launches:
            operation = call.text("hlo_op") or (command.text("hlo_op") if command else "")
            # An operation that launches the same thing again is taken to be running again.
            if operation and operation == previous and (command or call).name not in names:
                runs[-1] = operation, runs[-1][1], call.end
            elif operation:
                runs.append((operation, call.start, call.end))
                names.clear()
            previous = operation
            names.add((command or call).name)
        for operation, start, end in runs:
            self._add_span(OPERATOR, operation, thread, start, max(end, start + 1))

    def _add_memory(self, event: Event) -> None:
        found, level = _ALLOCATOR.fullmatch(event.text("allocator_name")), event.number("bytes_allocated", -1)
        if found and level >= 0:
            self._trace.memory.add((self._codes[f"{self._vendor}:{int(found[1])}"], event.start, level))

    def add_grouped_steps(self, on_devices: dict[int, int]) -> None:
        """Where no step is annotated, TensorFlow groups each one's events. `on_devices` has their ends."""
        for group, last in on_devices.items():
            if group in self._groups and not self._has_steps:
                start, thread, end = self._groups[group]
                self._add_span(STEP, STEP, thread, start, max(end, last))

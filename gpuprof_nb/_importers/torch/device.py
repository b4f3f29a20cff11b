"""The events of a device and of the calls to it: CUDA's, ROCm's and other accelerators'."""

import re
from collections.abc import Hashable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from gpuprof_nb._importers.call_kinds import LAUNCH, role_of
from gpuprof_nb._importers.fields import real
from gpuprof_nb._importers.joining import pick, rows_of
from gpuprof_nb._importers.torch.events import Events, parsed
from gpuprof_nb._importers.trace import (
    COPY,
    FILL,
    KERNEL,
    NOTHING,
    OTHER,
    Memo,
    Rows,
    Trace,
    correlation_ids,
    with_resources,
)
from gpuprof_nb._model.occupancy import WARP, gpu_of
from gpuprof_nb._model.records import MISSING

# These two take a grid in work items, and Kineto writes it down as it came.
_GRID_IN_ITEMS = {"hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"}
# What an accelerator's own word for an activity means. One that only waits or marks a place is no work.
_NO_WORK = re.compile("wait|record|notify|place_holder|profiling|^event$", re.IGNORECASE)
_ACTIVITIES = {COPY: re.compile("dma|memcpy", re.IGNORECASE), FILL: re.compile("memset", re.IGNORECASE)}
# MTIA's other calls repeat these, or mark whole requests, under the same correlation ids.
_MTIA_CALLS = ("enqueueCommand", "runFunction", "recordEvent", "synchronizeStream")
_DIRECTIONS = {"HOST_TO_DEVICE": " HtoD", "DEVICE_TO_HOST": " DtoH"}


def _sizes(grid_text: bytes, block_text: bytes, registers: bytes, shared: bytes, in_items: bool) -> Hashable:
    grid, block = parsed(grid_text), parsed(block_text)
    if type(grid) is not list or type(block) is not list or len(grid) != len(block):
        return None
    if not all(type(count) in (int, Decimal) and 0 < count < 2**32 for count in grid + block):
        return None
    grid, block = list(map(int, grid)), list(map(int, block))
    sizes = tuple(grid if in_items else map(int.__mul__, grid, block)), tuple(block)
    return with_resources(sizes, parsed(registers), parsed(shared))


@lru_cache(4096)
def _kind_of(activity: str) -> int:
    kinds = (kind for kind, words in _ACTIVITIES.items() if words.search(activity))
    return MISSING if _NO_WORK.search(activity) else next(kinds, KERNEL)


def _or(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(values == MISSING, others, values)


def _streams(events: Events, field: str) -> np.ndarray:
    streams = events.numbers(field)
    return np.where((streams == -1) | (streams == 2**32 - 1), MISSING, streams)


def _correlations(events: Events, field: str = "correlation") -> np.ndarray:
    return correlation_ids(0, events.numbers(field))


class DeviceReader:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._codes = trace, trace.codes
        self.vendor = "gpu"
        self._size_codes = Memo(lambda key: trace.codes[_sizes(*key)])
        self._flow_ends = Rows("flow queue start")

    def work(self, kind: int | np.ndarray, events: Events, names: list[str] | None = None) -> None:
        is_named = events.numbers("stream") != MISSING
        self._trace.work.extend(
            name=self._codes.of(names or events.names),
            kind=kind,
            device=self._devices(events),
            queue=_streams(events, "stream")
            if is_named.all()
            else _or(_streams(events, "stream"), events.lanes()),
            correlation=_correlations(events),
            bytes=_or(events.numbers("bytes"), events.numbers("size")),
            sizes=self._sizes(events),
            **events.span,
        )

    def calls(self, category: str, events: Events) -> None:
        if category == "mtia_runtime":
            events = events.where([name.startswith(_MTIA_CALLS) for name in events.names])
            self._add_syncs(events, _streams(events, "stream_id"))
        if not category.startswith(("cuda", "Runtime", "privateuse1")):
            self.vendor = category.split("_")[0]
        elif sign := next((name for name in events.names if name.startswith(("hip", "cu"))), None):
            self.vendor = "hip" if sign[0] == "h" else "cuda"
        # On ROCm, sizes may stand on the call alone.
        self._trace.calls.extend(
            name=self._codes.of(events.names),
            thread=events.lanes(),
            correlation=_correlations(events),
            bytes=_or(events.numbers("size"), events.numbers("bytes")),
            sizes=self._sizes(events),
            **events.span,
        )

    def syncs(self, events: Events) -> None:
        self._add_syncs(events, _streams(events, "stream"))

    def other_work(self, category: str | None, events: Events) -> int:
        """Takes what runs on a stream of another accelerator, and returns how many events that is."""
        if category:
            events = events.where([one.stream != MISSING for one in events.arguments])
            activities = events.names
        else:  # Ascend's
            events = events.where([type(one.task_type) is str for one in events.arguments])
            activities = [one.task_type for one in events.arguments]
        if count := len(events):
            self.vendor = category.split("_")[0] if category else "npu"
            kinds = np.array(list(map(_kind_of, activities)))
            events = events.where(kinds != MISSING)
            ways = (_DIRECTIONS.get(str(one.direction), "") for one in events.arguments)
            self.work(kinds[kinds != MISSING], events, list(map(str.__add__, events.names, ways)))
        return count

    def launch_flows(self, is_start: bool, events: Events) -> None:
        """Ascend has no correlation ids, but an arrow from each operator to the start of its work."""
        flows, times = self._codes.of((str(event.id),) for event in events.events), events.times()
        if is_start:
            name = self._codes["launch"]
            self._trace.calls.extend(
                name=name, thread=events.lanes(), correlation=flows, start=times, end=times
            )
        else:
            self._flow_ends.extend(flow=flows, queue=events.lanes(), start=times)

    def counter_ranges(self, events: Events) -> None:
        # With no end, the start only gives the order. `__profile__` is the one range around a whole trace.
        rows = self._trace.counted.extend(
            name=self._codes.of(events.names),
            kind=[OTHER if name == "__profile__" else KERNEL for name in events.names],
            device=self._devices(events),
            correlation=_correlations(events),
            start=events.times(),
        )
        for row, event in zip(rows.tolist(), events.events, strict=True):
            for key, value in (arguments := parsed(event.args) or {}).items():
                if key not in ("correlation", "External id", "device") and type(value) in (int, Decimal):
                    self._trace.add_reading(row, self._codes[key], real(arguments, key))

    def finish(self, properties: Any) -> None:
        described = properties if isinstance(properties, list) else []
        names = {str(p.get("id")): str(p["name"]) for p in described if isinstance(p, dict) and "name" in p}
        signs = " ".join([*names.values(), *self._trace.versions])
        if self.vendor == "gpu" and (sign := re.search("(AMD|hip_|roctracer)|NVIDIA|Tesla|cupti", signs)):
            self.vendor = "hip" if sign[1] else "cuda"
        self._trace.device_names = {f"{self.vendor}:{number}": name for number, name in names.items()}
        self._trace.gpus = {
            f"cuda:{one.get('id')}": gpu_of(*map(one.get, ("computeMajor", "computeMinor", "numSms")))
            for one in described
            if isinstance(one, dict) and one.get("warpSize") == WARP and "AMD" not in str(one.get("name"))
        }
        if len(self._trace.counted):
            self._pair_ranges()
        if len(self._flow_ends):
            ends, work = self._flow_ends.columns(), self._trace.work.columns()
            keys = [
                self._codes.of(zip(one["queue"].tolist(), one["start"].tolist(), strict=True))
                for one in (ends, work)
            ]
            work["correlation"][:] = pick(ends["flow"], rows_of(*keys))

    def _label(self, device: int) -> str:
        # Ascend writes a file for each device, whose process number is not the device's.
        return f"{self.vendor}:{0 if device == MISSING or self.vendor == 'npu' else device}"

    def labelled(self, numbers: np.ndarray) -> np.ndarray:
        distinct, rows = np.unique(numbers, return_inverse=True)
        return np.array([self._codes.later(self._label, one) for one in distinct.tolist()], np.int64)[rows]

    def _devices(self, events: Events) -> np.ndarray:
        numbers = events.numbers("device")
        return self.labelled(_or(numbers, events.lanes("pid")) if MISSING in numbers else numbers)

    def _sizes(self, events: Events) -> np.ndarray:
        if set(grids := events.texts("grid")) <= {b"null"}:
            return np.full(len(events), NOTHING)
        in_items = map(_GRID_IN_ITEMS.__contains__, events.names)
        keys = zip(grids, *map(events.texts, ("block", "registers", "shared_bytes")), in_items, strict=True)
        return self._size_codes.of(keys)

    def _add_syncs(self, events: Events, streams: np.ndarray) -> None:
        self._trace.syncs.extend(
            correlation=_correlations(events),
            device=self._devices(events),
            queue=streams,
            source=_streams(events, "wait_on_stream"),
            record=_correlations(events, "wait_on_cuda_event_record_corr_id"),
        )

    def _pair_ranges(self) -> None:
        trace, ranges, calls = self._trace, self._trace.counted.columns(), self._trace.calls.columns()
        names = [code for name, code in self._codes.items() if type(name) is str and role_of(name) == LAUNCH]
        order = np.lexsort((calls["correlation"], calls["start"]))
        launches = calls["correlation"][order[np.isin(calls["name"][order], names)]]
        is_unnumbered = (ranges["kind"] == KERNEL) & (ranges["correlation"] == MISSING)
        if is_unnumbered.all() and len(set(ranges["device"])) == 1 and len(launches) == len(is_unnumbered):
            ranges["correlation"][np.argsort(ranges["start"], kind="stable")] = launches
            trace.notes.append("Counter ranges were paired with the same number of launches, in order.")
        trace.notes.append(
            "Kineto does not time counter ranges: it divides the trace evenly among them, so their times "
            "are left out. Profile once more without counters to get kernel times."
        )

"""A Chrome trace's tracks. Viewers drop a span that crosses another on its track, so those get lanes."""

import heapq

import numpy as np
import pyarrow as pa

from gpuprof_nb._analysis.flame import Step
from gpuprof_nb._formats.json_columns import Texts, as_json
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.workers import HOST, STRIDE, host_label


def numbered(noun: str, number: int) -> str:
    """In brackets, since Perfetto writes the track's own number after its name."""
    return f"{noun}[{'?' if number == MISSING else number}]"


def thread_name(recording: Recording, thread: int) -> tuple[str, str]:
    """The process that it stands under, and its own name."""
    workers = recording.workers["worker"]
    is_workers = 0 <= thread // STRIDE < len(workers)
    return host_label(workers.iloc[thread // STRIDE]) if is_workers else HOST, numbered("thread", thread)


def step_text(recording: Recording, step: Step) -> str:
    place = recording.place_text(step.file, step.line)
    return f"{step.name} ({place})" if step.name and place else step.name or place


class Tracks:
    """Gives out process and thread ids: the real ones may be unknown, 0, or too large for a viewer."""

    def __init__(self, device_names: dict[str, str]) -> None:
        self._device_names = device_names
        self._ids: dict[tuple[str, ...], int] = {}
        self._unwritten: list[str] = []

    def _id(self, key: tuple[str, ...], what: str, name: str, pid: int | None) -> int:
        if key not in self._ids:
            number = self._ids[key] = len(self._ids) + 1
            track = {"ph": "M", "pid": pid or number, "tid": number}
            for event, arguments in (("name", {"name": name}), ("sort_index", {"sort_index": number})):
                self._unwritten.append(as_json({**track, "name": f"{what}_{event}", "args": arguments}))
        return self._ids[key]

    def process(self, device: str) -> int:
        name = f"{device}: {self._device_names[device]}" if device in self._device_names else device
        return self._id((device,), "process", name, None)

    def thread(self, device: str, name: str, lane: int = 0) -> str:
        """The members that put an event on that track."""
        pid, name = self.process(device), f"{name} lane[{lane + 1}]" if lane else name
        return f'"pid":{pid},"tid":{self._id((device, name), "thread", name, pid)}'

    def lanes(self, device: str, name: str, lanes: np.ndarray) -> Texts:
        tracks = [self.thread(device, name, lane) for lane in range(lanes.max() + 1)]
        return pa.DictionaryArray.from_arrays(lanes, tracks)

    def names(self) -> Texts:
        return pa.array(self._unwritten, pa.large_string())


def side_by_side(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For spans in order of start, the lowest lane that is free for each."""
    ends = np.maximum(ends, starts + 1)  # an instant would be drawn inside a span that starts with it
    if (starts[1:] >= ends[:-1]).all():
        return np.zeros(len(starts), np.int64)
    lanes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane))
        lanes.append(lane)
    return np.array(lanes, np.int64)


def nested(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For spans in order of start, the longer first: lane 0 for all that nest, and others for the rest."""
    crossing: list[int] = []
    open_ends: list[int] = []
    for row, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and end > open_ends[-1]:
            crossing.append(row)
        else:
            open_ends.append(end)
    lanes = np.zeros(len(starts), np.int64)
    lanes[crossing] = 1 + side_by_side(starts[crossing], ends[crossing])
    return lanes

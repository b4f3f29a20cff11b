"""Every instant at which a host thread was seen, in each thread's order."""

from collections.abc import Mapping

import numpy as np

from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain

NO_STEP = -1
_LAST = np.iinfo(np.int64).max
BEFORE_CALLS, AFTER_CALLS = -1, _LAST - 1  # of the steps at one instant
Added = Mapping[
    str, tuple[np.ndarray, np.ndarray, np.ndarray | int]
]  # by kind: threads, times, and one of those


def _body_end_ns(recording: Recording) -> int:
    """When the main thread's own work ended, or MISSING if the profile does not show that."""
    if (drain_ns := recording.stats.get("drain_ns")) is not None and isinstance(drain_ns, int):
        return recording.duration_ns - drain_ns
    if recording.duration_ns > plain(recording.commands["end_ns"]).max(initial=0):
        return recording.duration_ns
    return MISSING


class Steps:
    def __init__(self, recording: Recording, added: Added) -> None:
        commands, waits, regions = recording.commands, recording.waits, recording.regions
        # Of steps at one instant, calls keep their order. Then regions end, and then the next ones start.
        lasting = plain(regions["end_ns"]) > plain(regions["start_ns"])
        kinds = {
            "enqueue": (commands, "enqueued_ns", 2 * plain(commands["id"])),
            "wait start": (waits, "start_ns", 2 * plain(waits["id"])),
            "wait end": (waits, "end_ns", 2 * plain(waits["id"]) + 1),
            "region start": (regions, "start_ns", _LAST),
            "build start": (recording.compilations, "start_ns", _LAST),
            "build end": (recording.compilations, "end_ns", _LAST),
            "mark": (recording.marks, "time_ns", AFTER_CALLS),
            "region end": (regions, "end_ns", _LAST - 2 * lasting),
        }
        parts = {
            kind: np.broadcast_arrays(plain(rows["thread"]), plain(rows[column]), tie)
            for kind, (rows, column, tie) in kinds.items()
        }
        parts |= {kind: np.broadcast_arrays(*columns) for kind, columns in added.items()}
        # With no enqueue times, nothing ties the host to the device, and the host is left out.
        self.are_tied = commands.empty or bool(commands["enqueued_ns"].notna().any())
        threads, times, ties = map(np.concatenate, zip(*parts.values(), strict=True))
        known = (times != MISSING) & self.are_tied
        if recording.main_thread is not None:
            self.main_thread = recording.main_thread
        elif len(recording.host_samples):
            self.main_thread = int(plain(recording.host_samples["thread"])[0])
        else:
            self.main_thread = int(threads[known][times[known].argmin()]) if known.any() else 0
        threads = np.append(threads, [self.main_thread] * 2)
        body_end_ns = _body_end_ns(recording)
        self.end_ns = body_end_ns if body_end_ns >= 0 else recording.duration_ns
        times = np.append(times, [times[known].min(initial=0), body_end_ns])
        known = np.append(known, [True, self.are_tied and times[-1] != MISSING])
        rows = np.flatnonzero(known)
        rows = rows[np.lexsort((np.append(ties, [-1, _LAST])[rows], times[rows], threads[rows]))]

        self.thread: np.ndarray = threads[rows]
        self.time: np.ndarray = times[rows]
        self.is_first = np.append(True, self.thread[1:] != self.thread[:-1])
        self.is_last = np.append(self.is_first[1:], True)
        positions = np.full(len(times), NO_STEP)
        positions[rows] = np.arange(len(rows))
        self._ends = positions[-2:]
        sizes = np.cumsum([len(part[0]) for part in parts.values()])
        # For each kind, the step of each of its table's rows.
        self.of: dict[str, np.ndarray] = dict(zip(parts, np.split(positions, sizes), strict=False))

    def __len__(self) -> int:
        return len(self.time)

    def renumbered(self, more: "Steps") -> np.ndarray:
        """For each step, its number among `more`, which has other kinds as well."""
        found = np.full(len(self) + 1, NO_STEP)
        found[self._ends] = more._ends
        for kind, own in self.of.items():
            found[own] = more.of[kind]
        return found[:NO_STEP]

    def within(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Which steps end a stretch of time between some step of `first` and the same one of `last`."""
        size = len(self) + 1
        return np.asarray(
            np.cumsum(np.bincount(first + 1, None, size) - np.bincount(last + 1, None, size))[:-1] > 0
        )

    def spans(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The first and last step of each wait, region or the like. An open one lasts as its thread does."""
        first, last = self.of[f"{kind} start"], self.of[f"{kind} end"]
        if not self.are_tied:
            return first + 1, last + 1
        thread_ends = np.flatnonzero(self.is_last)
        own_end = thread_ends[np.searchsorted(thread_ends, first)]
        return first, np.where(last == NO_STEP, own_end, np.maximum(first, last))

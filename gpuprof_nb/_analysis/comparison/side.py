"""One of the two runs, as a comparison reads it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._analysis.comparison.noise import Parts
from gpuprof_nb._analysis.comparison.work import Work, by_commands
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.idle import profiled_ns, users_time, whole_span
from gpuprof_nb._analysis.intervals import Intervals, covered, union
from gpuprof_nb._model.missing import HAS_FAILED, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, rows_of

ELAPSED, BUSY, WAITING = "elapsed", "device busy", "host waiting"
_MOST_CROWDED = 0.9


class Calls(NamedTuple):
    durations: np.ndarray  # in the order of their launch
    sizes: frozenset[object]  # tells whether other calls were given the same work
    is_on_host: bool

    @property
    def total_ns(self) -> int | None:
        return None if (self.durations == MISSING).any() else int(self.durations.sum())


NO_CALLS = Calls(np.empty(0, np.int64), frozenset(), False)


class Side:
    """One of the two runs, or the part of it that holds `work`."""

    def __init__(self, recording: Recording, work: Work | None = None) -> None:
        self.recording = recording if work is None else work.part_of(recording)
        self.commands, self.missing = compact(self.recording), missing_from(recording)
        self.has_failed = bool(recording.about.get(HAS_FAILED))
        share = recording.stats.get("crowded_share")  # a file can hold anything here
        lost_ns = share * recording.duration_ns if isinstance(share, float) and 0 < share <= 1 else 0
        self.crowded = min(lost_ns / max(1, profiled_ns(recording)), _MOST_CROWDED)
        self.work = work or by_commands(recording)
        self.units = 1.0 if work is None else work.units
        self.is_a_part = work is not None

    @cached_property
    def spans(self) -> dict[str, Intervals]:
        starts, ends = self.commands["start_ns"], self.commands["end_ns"]
        waits = compact(self.recording, "waits")
        busy = union(starts[ends != MISSING], ends[ends != MISSING])
        # Between a dashboard's cells, only the time counts in which a device was still at work.
        elapsed = union(*map(np.append, busy, users_time(self.recording)))
        return {ELAPSED: elapsed, BUSY: busy, WAITING: union(waits["start_ns"], waits["end_ns"])}

    @property
    def counts(self) -> tuple[int, int | None]:
        """Of launches, and of the bytes that were copied."""
        kinds, calls = self.commands.sites["kind"].to_numpy(), self.commands.counts
        known, sums = self.commands.sums("bytes")[:, kinds == "copy"]
        is_known = known.sum() == calls[kinds == "copy"].sum()
        return int(calls[kinds == "kernel"].sum()), int(sums.sum()) if is_known else None

    def parts(self, measure: str, pieces: int) -> Parts:
        start, end = whole_span(self.recording)
        edges = np.concatenate([start, self.work.edges(pieces) if self.work and pieces else end, end])
        first, *alike, last = covered(*self.spans[measure], edges[:-1], edges[1:]).tolist()
        return Parts(np.array(alike), (first, last))

    def calls(self, *fields: str) -> dict[tuple[Any, ...], Calls]:
        """By these fields of their sites, in order of appearance."""
        sites, durations = self.commands.sites, self.commands["duration_ns"]
        codes, firsts = codes_of(*(sites[field] for field in fields))
        of_rows = codes.astype(np.min_scalar_type(len(firsts)))[self.commands.site]
        groups = np.split(
            durations[np.argsort(of_rows, kind="stable")],
            np.bincount(codes, self.commands.counts).cumsum().astype(np.intp),
        )
        sizes: list[set[object]] = [set() for _ in firsts]
        for code, size in zip(codes.tolist(), sites["global_size"].tolist(), strict=True):
            sizes[code].add(size)
        moved = np.bincount(codes, self.commands.sums("bytes")[1])
        on_host = np.bincount(codes, sites["device"].isin(self.recording.host_devices))
        return {
            key: Calls(groups[code], frozenset({*sizes[code], moved[code]}), bool(on_host[code]))
            for code, key in enumerate(rows_of(sites[list(fields)].iloc[firsts]))
        }

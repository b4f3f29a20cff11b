"""From a reader's rows to a recording."""

from datetime import UTC, datetime
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.backward import with_forward_lines
from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._importers import call_kinds
from gpuprof_nb._importers.blocking import blocked_copies, mark_hidden_waits, memory_of
from gpuprof_nb._importers.doubts import Unseen, forget_bad_times, forget_impossible_times, unseen_launches
from gpuprof_nb._importers.frames import stacks_around
from gpuprof_nb._importers.joining import forget_shared_ids, join_calls, join_counted, pick, take
from gpuprof_nb._importers.notes import QUEUES_PER_PROCESS, Gaps, lacks_kernels, notes_on
from gpuprof_nb._importers.ordering import Ordering
from gpuprof_nb._importers.series import Levels, round_interval, series_tables, without_unknown
from gpuprof_nb._importers.spans import sort_spans, span_tables
from gpuprof_nb._importers.trace import CODED, KERNEL, LARGEST, NOTHING, Columns, Rows, Trace
from gpuprof_nb._model.calls import SLOW_LAUNCH_NS
from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._model.missing import DROPPED, OWN_SPANS, partial_stats
from gpuprof_nb._model.records import KINDS, MISSING, Source
from gpuprof_nb._model.tables import Recording, Tables, categories, nullable, table

_YEAR_2010_NS = 1_262_304_000 * 10**9  # a clock past it counts from 1970, not from boot
_UNSEEN = "the work of some launches is missing"


def build(trace: Trace) -> Recording:
    return with_forward_lines(_Builder(trace).recording())


def build_with_nodes(trace: Trace) -> tuple[Recording, np.ndarray]:
    """Also whether each command came from the launch of a graph."""
    builder = _Builder(trace)
    return with_forward_lines(builder.recording()), builder.are_nodes()


class _Builder:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._values, self._moved = trace.codes.settle()
        work, counted = self._columns(trace.work), self._columns(trace.counted)
        for rows in (work, counted):
            rows["moment"] = rows["start"].copy()
        self._work, self._counted_rows = join_counted(work, counted)
        forget_bad_times(self._work)
        self._calls, self._memory = self._columns(trace.calls), self._columns(trace.memory)
        self._calls["end"][:] = np.maximum(self._calls["start"], self._calls["end"])
        self._frames, self._syncs = self._columns(trace.frames), self._columns(trace.syncs)
        regions = self._columns(trace.regions)
        regions = take(regions, regions["name"] != NOTHING)
        regions["until"] = np.where(regions["end"] == MISSING, LARGEST, regions["end"])  # it was left open
        self._regions = take(regions, np.lexsort((~regions["until"], regions["start"])))
        self._shared_ids = forget_shared_ids(self._calls)
        self._calls["role"] = self._by_name(self._calls, call_kinds.role_of)
        join_calls(self._work, self._calls)
        self._impossible = forget_impossible_times(self._work, self._calls)
        mark_hidden_waits(self._work, self._calls)
        self._number()
        self._spans, changes = (self._columns(rows, "kind") for rows in (trace.spans, trace.allocations))
        self._changes = take(changes, np.argsort(changes["start"], kind="stable"))
        sort_spans(self._spans, self._values)
        parts = (self._work, self._calls, self._regions, self._memory, self._spans, self._changes)
        known = chain(
            (c[c != MISSING] for part in parts for name, c in part.items() if name in ("start", "end")),
            (one.times for one in trace.sampled),
        )
        ends = [
            *trace.extent,
            *(int(end(times)) for times in known if len(times) for end in (np.min, np.max)),
        ]
        self._origin = min(ends, default=0)
        self._duration = max(1, max(ends, default=0) - self._origin)

    def _columns(self, rows: Rows, *also_coded: str) -> Columns:
        columns = rows.columns()
        for name in columns.keys() & {*CODED, *also_coded}:
            columns[name][:] = self._moved[columns[name]]
        return columns

    def _by_name(self, rows: Columns, judge: Any) -> np.ndarray:
        codes, names = pd.factorize(rows["name"])
        return np.asarray(np.array([judge(self._values[name]) for name in names], np.int64)[codes])

    def _number(self) -> None:
        """Gives commands and waits their ids, and sorts the commands by them."""
        work, calls = self._work, self._calls
        work["blocked"] = blocked_copies(work, calls, self._by_name(work, memory_of))
        waits = np.union1d(
            np.flatnonzero(np.isin(calls["role"], call_kinds.SYNCS)), work["call"][work["blocked"]]
        )
        work["moment"][:] = np.where(work["enqueued"] == MISSING, work["moment"], work["enqueued"])
        keys = [
            np.concatenate([work[own], calls[of_call][waits]])
            for own, of_call in (("correlation", "correlation"), ("moment", "start"))
        ]
        within_call = np.concatenate([work["start"], np.full(len(waits), np.iinfo(np.int64).max)])
        ids = np.empty(len(within_call), np.int64)
        ids[np.lexsort((within_call, *keys))] = np.arange(len(ids))
        work["id"], calls["id"] = ids[: len(work["start"])], np.full(len(calls["role"]), MISSING)
        calls["id"][waits] = ids[len(work["start"]) :]
        self._counted_ids = work["id"][self._counted_rows]
        order = np.argsort(work["id"])
        for column in work.values():  # in place, since a second copy would set the peak of memory
            column[:] = column[order]
        self._waits = take(calls, waits[np.argsort(calls["id"][waits])])

    def are_nodes(self) -> np.ndarray:
        return np.asarray(pick(self._calls["role"], self._work["call"]) == call_kinds.GRAPH)

    def recording(self) -> Recording:
        trace = self._trace
        ordering = Ordering()
        ordering.follow(self._work, self._calls, self._syncs)
        calls = (self._work["thread"], self._work["enqueued"]), (self._waits["thread"], self._waits["start"])
        spans = self._spans["thread"], self._spans["start"]
        made = self._changes["thread"], self._changes["made"]
        stacks, places = stacks_around(self._frames, self._values, *calls, spans, made)
        commands, waits = self._commands(places[0]), self._waits_table(places[1])
        readings, counters = self._counters()
        memory = self._levels()
        sampled = [one._replace(times=self._time(one.times)) for one in trace.sampled]
        unseen = unseen_launches(self._work, self._calls)
        pauses = [[time - self._origin for time in pause] for pause in trace.pauses]
        samples, metrics = series_tables(commands, memory, sampled, counters, self._duration, trace)
        samples = without_unknown(samples, pauses, unseen.leaves_holes)
        gaps = Gaps(unseen, self._impossible, self._shared_ids, ordering.inferred, ordering.unknown)
        devices = {*commands["device"].cat.categories, *memory, *(one.device for one in sampled)}
        files = sorted(set(stacks.loc[stacks["is_users"], "file"]))
        return Recording(
            Tables(
                samples=samples,
                metrics=metrics,
                commands=commands,
                waits=waits,
                stacks=stacks,
                dependencies=self._dependencies(ordering),
                regions=self._regions_table(),
                command_counters=readings,
                **span_tables(self._spans, places[2], self._origin, self._text),
                allocations=self._allocations(places[3]),
                slow_launches=self._slow_launches(),
            ),
            duration_ns=self._duration,
            device_names={device: name for device, name in trace.device_names.items() if device in devices},
            dropped={"samples": 0, "commands": unseen.kernels if trace.overflowed else 0, "waits": 0},
            notes=notes_on(trace, self._work, commands, readings, gaps),
            stats={
                "duration_ns": self._duration,
                "interval_ns": round_interval(self._duration, len(commands)),
                **partial_stats([DROPPED] * trace.overflowed or self._missing(unseen), {}),
                **({OWN_SPANS: pauses} if pauses else {}),
            },
            sources={file: Source(PurePosixPath(file).name, None) for file in files},
            about=self._about(),
        )

    def _missing(self, unseen: Unseen) -> list[str]:
        return [_UNSEEN] * unseen.leaves_holes + ["no kernels are listed"] * lacks_kernels(
            self._trace, self._work
        )

    def _about(self) -> dict[str, Any]:
        # A few torch releases write a base and yet count from 1970.
        origin_ns = self._origin + (self._trace.base_ns if self._origin < _YEAR_2010_NS else 0)
        about = {"recorder": self._trace.recorder, "origin_ns": origin_ns, "versions": self._trace.versions}
        if origin_ns >= _YEAR_2010_NS:
            about["started"] = datetime.fromtimestamp(origin_ns // 10**9, UTC).isoformat()
        return about | self._trace.process

    def _time(self, times: np.ndarray) -> np.ndarray:
        return np.where(times == MISSING, MISSING, times - self._origin)

    def _distinct(self, codes: np.ndarray) -> tuple[list[Any], np.ndarray]:
        rows, used = pd.factorize(codes)
        return [self._values[code] for code in used], rows

    def _text(self, codes: np.ndarray) -> pd.Categorical:
        return categories(*self._distinct(codes))

    def _region_of_commands(self) -> np.ndarray:
        work, regions = self._work, self._regions
        span = regions["start"], regions["until"]
        _, own = enclosing((regions["thread"], *span), work["thread"], work["enqueued"])
        of_process = np.where(regions["thread"] == MISSING, regions["process"], MISSING)
        if (of_process == MISSING).all():
            return own
        return np.where(
            own == MISSING, enclosing((of_process, *span), work["process"], work["enqueued"])[1], own
        )

    def _commands(self, places: dict[str, Any]) -> pd.DataFrame:
        work = self._work
        pairs, rows = self._distinct(work["sizes"])
        pairs = [None if pair and min(pair[0] + pair[1], default=0) < 0 else pair for pair in pairs]
        sizes = [np.fromiter((pair and pair[i] for pair in pairs), object, len(pairs))[rows] for i in (0, 1)]
        kinds, kind_rows = np.unique(work["kind"], return_inverse=True)
        queue = np.where(
            work["queue"] == MISSING, MISSING, work["queue"] + work["process"] * QUEUES_PER_PROCESS
        )
        durations = np.where(work["end"] == MISSING, MISSING, work["end"] - work["start"])
        given = self._trace.durations.columns()
        durations[np.searchsorted(work["id"], self._counted_ids[given["counted"]])] = given["ns"]
        columns = {
            "id": work["id"],
            "name": self._text(work["name"]),
            "kind": categories([KINDS[kind] for kind in kinds], kind_rows),
            "backend": categories([self._trace.backend][: len(rows)], np.zeros(len(rows), np.intp)),
            "device": self._text(work["device"]),
            "queue": nullable(queue),
            "thread": nullable(work["thread"].copy()),
            "region": nullable(self._region_of_commands()),
            **{f"{name}_ns": nullable(self._time(work[name])) for name in ("enqueued", "start", "end")},
            "duration_ns": nullable(durations),
            "bytes": nullable(np.where(work["bytes"] < 0, MISSING, work["bytes"])),
            "global_size": sizes[0],
            "local_size": sizes[1],
            **places,
            **self._resources(pairs, rows),
        }
        return table("commands", columns)

    def _resources(self, sizes: list[Any], rows: np.ndarray) -> dict[str, Any]:
        devices, of_device = self._distinct(self._work["device"])
        uses = [one[2:] if one and one[2:] else (None, None) for one in sizes]
        gpus = [*(self._trace.gpus.get(device, (None, None)) for device in devices), (None, None)]
        of_device[self._work["kind"] != KERNEL] = len(devices)
        used, architectures = np.unique(of_device, return_inverse=True)
        return {
            "registers": pd.array([one[0] for one in uses], "Int32")[rows],
            "shared_bytes": pd.array([one[1] for one in uses], "Int32")[rows],
            "architecture": categories([gpus[device][0] for device in used], architectures),
            "multiprocessors": pd.array([one[1] for one in gpus], "Int32")[of_device],
        }

    def _waits_table(self, places: dict[str, Any]) -> pd.DataFrame:
        waits = self._waits
        times = {f"{name}_ns": self._time(waits[name]) for name in ("start", "end")}
        return table("waits", {"id": waits["id"], "thread": nullable(waits["thread"]), **times, **places})

    def _allocations(self, places: dict[str, Any]) -> pd.DataFrame:
        changes = self._changes
        columns = {name: self._text(changes[name]) for name in ("device", "kind")} | places
        columns |= {"time_ns": self._time(changes["start"]), "bytes": changes["bytes"]}
        return table("allocations", columns | {"thread": nullable(changes["thread"])})

    def _slow_launches(self) -> pd.DataFrame:
        """A call that waited for its own copy is a wait, and not one of these."""
        calls, call = self._calls, self._work["call"]
        is_slow = (calls["end"] - calls["start"] >= SLOW_LAUNCH_NS) & (calls["id"] == MISSING)
        rows = np.flatnonzero(pick(is_slow, call, 0))
        slow, firsts = np.unique(call[rows], return_index=True)
        columns = {"call": self._text(calls["name"][slow]), "returned_ns": self._time(calls["end"][slow])}
        return table("slow_launches", {"id": self._work["id"][rows[firsts]], **columns})

    def _dependencies(self, ordering: Ordering) -> pd.DataFrame:
        blocked = self._work["blocked"]
        copies = np.column_stack([self._calls["id"][self._work["call"][blocked]], self._work["id"][blocked]])
        pairs = np.concatenate([np.frombuffer(ordering.pairs, np.int64).reshape(-1, 2), copies])
        order = np.lexsort((pairs[:, 1], pairs[:, 0]))
        return table("dependencies", {"id": pairs[order, 0], "after": pairs[order, 1]})

    def _regions_table(self) -> pd.DataFrame:
        regions, none = self._regions, np.empty(0, np.int64)
        count = len(regions["name"])
        parents, _ = enclosing((regions["thread"], regions["start"], regions["until"]), none, none)
        columns = {
            "id": np.arange(count),
            "parent": nullable(parents),
            "name": self._text(regions["name"]),
            "thread": nullable(regions["thread"]),
            "start_ns": self._time(regions["start"]),
            "end_ns": nullable(
                self._time(np.where(regions["end"] < regions["start"], MISSING, regions["end"]))
            ),
            "flops": pd.arrays.FloatingArray(np.zeros(count), np.ones(count, bool)),
            "bytes": nullable(np.full(count, MISSING)),
        }
        return table("regions", columns)

    def _counters(self) -> tuple[pd.DataFrame, list[Series]]:
        readings = self._columns(self._trace.readings)
        ids = self._counted_ids[readings["counted"]]
        # Early rocprofv3 releases write a row for each instance of the hardware.
        keys, rows = np.unique(ids * len(self._values) + readings["metric"], return_inverse=True)
        totals = np.bincount(rows, np.frombuffer(self._trace.values), len(keys))
        ids, metrics = np.divmod(keys, len(self._values))
        devices = self._work["device"][np.searchsorted(self._work["id"], ids)]
        described = []
        for pair in np.unique(devices * len(self._values) + metrics):
            device, name = (self._values[code] for code in divmod(int(pair), len(self._values)))
            unknown = Metric(name, "", "A hardware counter, read for each kernel")
            described.append(Series(device, self._trace.metrics.get(name, unknown), None))
        return table(
            "command_counters", {"id": ids, "metric": self._text(metrics), "value": totals}
        ), described

    def _levels(self) -> Levels:
        memory = take(self._memory, np.argsort(self._memory["start"], kind="stable"))
        each = (take(memory, memory["device"] == device) for device in np.unique(memory["device"]))
        return {self._values[own["device"][0]]: (self._time(own["start"]), own["bytes"]) for own in each}

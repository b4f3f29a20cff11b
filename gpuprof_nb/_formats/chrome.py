"""The Chrome trace-event format, as Perfetto reads it."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuprof_nb._analysis import flame
from gpuprof_nb._analysis.call_tree import CallTree
from gpuprof_nb._analysis.framework.tree import span_tree
from gpuprof_nb._analysis.grouping import compact, has_only_durations
from gpuprof_nb._formats.json_columns import (
    Texts,
    as_json,
    concatenated,
    joined,
    microseconds,
    numbers,
    objects,
    quoted,
)
from gpuprof_nb._formats.tracks import Tracks, nested, numbered, side_by_side, step_text, thread_name
from gpuprof_nb._formats.writing import atomically
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import RECORDED, Role
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.workers import HOST, STRIDE, titled
from gpuprof_nb._store.batch import Codes

_ROWS_AT_ONCE = 20_000
_NEVER = 2**63 - 1


def write(recording: Recording, path: Path) -> None:
    if has_only_durations(recording):
        raise ValueError("this profile has durations but no timeline to export; use .csv or .html instead")
    trace = _Trace(recording)
    other = {"recorder": "gpuprof_nb"} | ({"shift_ns": trace.shift_ns} if trace.shift_ns else {})
    with atomically(path) as file, ExitStack() as stack:
        out: Any = file
        if path.name.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0))
        out.write(f'{{"otherData":{as_json(other)},"displayTimeUnit":"ns","traceEvents":['.encode())
        separator = b"\n"
        for events in trace.events():
            if len(events):
                out.write(separator)
                out.write(concatenated(events, ",\n", np.array([0, len(events)]))[0].as_buffer())
                separator = b",\n"
        out.write(b"\n]}\n")


def _chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[first : first + _ROWS_AT_ONCE] for first in range(0, len(rows), _ROWS_AT_ONCE))


def _runs(*keys: np.ndarray) -> np.ndarray:
    """The offsets between which sorted `keys` stay the same."""
    if not len(keys[0]):
        return np.zeros(1, np.int64)
    changes = np.flatnonzero(np.any([key[1:] != key[:-1] for key in keys], axis=0)) + 1
    return np.concatenate([[0], changes, [len(keys[0])]])


class _Trace:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tracks = Tracks(recording.device_names)
        self._tracks.process(HOST)
        self._workers: list[str] = recording.workers["worker"].tolist()
        frames, self._tree = flame.frames_of(recording), CallTree(recording)
        self._folded, self._unfolded = flame.Paths(frames, folds=True), flame.Paths(frames, folds=False)
        self._step_text = cache(partial(step_text, recording))
        tables = recording.tables.items()
        times = (plain(rows[c]) for name, rows in tables for c in RECORDED[name].having(Role.TIME, rows))
        # Perfetto drops whatever comes before time 0.
        self.shift_ns = -min(int(column[column != MISSING].min(initial=0)) for column in times)

    def events(self) -> Iterator[Texts]:
        # Events of one instant are read in the file's order, so what encloses or launches comes first.
        yield from self._cells()
        yield from self._host_spans()
        yield from self._framework()
        yield from self._sampled_stacks()
        yield from self._marks()
        yield from self._commands()
        yield from self._counters()
        yield self._tracks.names()

    def _queue(self, queue: int) -> str:
        if not 0 <= queue // STRIDE < len(self._workers):
            return numbered("queue", queue)
        return f"{numbered('queue', queue % STRIDE)} of {titled(self._workers[queue // STRIDE])}"

    def _time(self, nanoseconds: np.ndarray) -> Texts:
        return microseconds(nanoseconds + self.shift_ns)

    def _spans(self, members: Texts, track: Texts, starts: np.ndarray, ends: np.ndarray) -> Texts:
        phase = joined('"X","dur":', microseconds(np.maximum(ends, starts) - starts))
        if (unfinished := ends == _NEVER).any():
            phase = pc.if_else(unfinished, '"B"', phase)
        return joined('{"ph":', phase, ',"ts":', self._time(starts), ",", track, ",", members, "}")

    def _place(self, name: str) -> dict[str, Texts]:
        """Perfetto ignores the format's own table of frames, so a call has its stack as an argument."""
        recording, calls = self._recording, compact(self._recording, name)
        rows, paths = recording.tables[name], self._folded.of_sites(self._tree, calls)
        stacks = pa.array([as_json([*map(self._step_text, path)]) for path in paths], pa.large_string())
        return {
            "file": quoted(rows["file"], recording.full_label_of),
            "line": numbers(rows["line"]),
            "stack": pa.DictionaryArray.from_arrays(calls.site, stacks, mask=calls["stack"] == MISSING),
        }

    def _on_tracks(
        self,
        device: str,
        name: str,
        deal: Callable[[np.ndarray, np.ndarray], np.ndarray],
        starts: np.ndarray,
        ends: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, Texts]]:
        """Chunks of rows in time order, each with its rows' tracks."""
        order = np.lexsort((-ends, starts))
        dealt = deal(starts[order], ends[order])
        for rows, lane in zip(_chunks(order), _chunks(dealt), strict=True):
            yield rows, self._tracks.lanes(device, name, lane)

    def _cells(self) -> Iterator[Texts]:
        cells = self._recording.cells
        starts, ends = plain(cells["start_ns"]), plain(cells["end_ns"])
        names = joined("In[", numbers(cells["execution_count"]), "]").fill_null("cell")
        members = joined('"cat":"cell","name":"', names, '"')
        for rows, track in self._on_tracks(HOST, "cells", nested, starts, ends):
            yield self._spans(members.take(rows), track, starts[rows], ends[rows])

    def _host_spans(self) -> Iterator[Texts]:
        regions, waits, _ = tables = (
            self._recording.regions,
            self._recording.waits,
            self._recording.compilations,
        )
        region_arguments = objects({key: numbers(regions[key]) for key in ("id", "parent", "flops", "bytes")})
        region_names = joined(quoted(regions["name"])).fill_null('"region"')
        wait_arguments = objects({"id": numbers(waits["id"]), **self._place("waits")})
        members = pa.concat_arrays(
            [
                joined('"cat":"region","name":', region_names, ',"args":', region_arguments),
                joined('"cat":"wait","name":"wait","args":', wait_arguments),
                joined('"cat":"compilation","name":"compile","args":', objects(self._place("compilations"))),
            ]
        )
        threads, starts, ends = (
            np.concatenate([plain(rows[column]) for rows in tables])
            for column in ("thread", "start_ns", "end_ns")
        )
        ends[ends == MISSING] = _NEVER
        for thread, own in _groups(threads):
            for chunk, track in self._on_tracks(
                *thread_name(self._recording, thread), nested, starts[own], ends[own]
            ):
                rows = own[chunk]
                yield self._spans(members.take(rows), track, starts[rows], ends[rows])

    def _framework(self) -> Iterator[Texts]:
        """On a track of their own, since a region may cross them."""
        if (spans := self._recording.spans).empty:
            return
        arguments = {key: numbers(spans[key]) for key in ("id", "forward", "flops", "bytes")}
        arguments |= {key: quoted(spans[key]) for key in ("type", "shapes", "dtypes")} | self._place("spans")
        kinds, names = quoted(spans["kind"]), quoted(spans["name"], lambda name: name or "(model)")
        starts, ends = plain(spans["start_ns"]), plain(spans["end_ns"])
        # Of those that begin and end together, the outer one comes first.
        order = np.argsort(span_tree(self._recording).depths, kind="stable")
        for thread, own in _groups(plain(spans["thread"])[order]):
            (process, name), own = thread_name(self._recording, thread), order[own]
            for chunk, track in self._on_tracks(process, f"{name} model", nested, starts[own], ends[own]):
                rows = own[chunk]
                kind, text = (joined(one.take(rows)).fill_null('"span"') for one in (kinds, names))
                details = objects({key: values.take(rows) for key, values in arguments.items()})
                members = joined('"cat":', kind, ',"name":', text, ',"args":', details)
                yield self._spans(members, track, starts[rows], ends[rows])

    def _sampled_stacks(self) -> Iterator[Texts]:
        """A flame chart for each thread, on a track of its own: sampled edges would cross measured ones."""
        for thread, runs in flame.thread_runs(self._recording).items():
            process, name = thread_name(self._recording, thread)
            track = self._tracks.thread(process, f"{name} Python")
            stacks, rows = np.unique(runs.key, return_inverse=True)
            paths = [self._unfolded.of_sample(stack) for stack in stacks.tolist()]
            # A call is its caller's code and a step. Callers are written first, so that their callees nest.
            calls, codes = Codes[tuple[int, flame.Step]](), [-1] * len(paths)
            for depth in range(max(map(len, paths))):
                first = len(calls.values)
                codes = [
                    calls.code((caller, path[depth])) if depth < len(path) else -1
                    for caller, path in zip(codes, paths, strict=True)
                ]
                names = pa.array([as_json(self._step_text(step)) for _, step in calls.values[first:]])
                spans = runs._replace(key=np.array(codes)[rows]).joined()
                for own in map(
                    spans.take, _chunks(np.flatnonzero((spans.key >= 0) & (spans.end > spans.start)))
                ):
                    members = joined('"cat":"sampled","name":', names.take(own.key - first))
                    yield self._spans(members, track, own.start, own.end)

    def _marks(self) -> Iterator[Texts]:
        marks = self._recording.marks
        names, times = joined(quoted(marks["name"])).fill_null('"progress"'), plain(marks["time_ns"])
        members = joined('"cat":"progress","name":', names, ',"args":{"count":', numbers(marks["count"]), "}")
        for thread, own in _groups(plain(marks["thread"])):
            track = self._tracks.thread(*thread_name(self._recording, thread))
            for rows in _chunks(own):
                yield self._spans(members.take(rows), track, times[rows], times[rows])

    def _commands(self) -> Iterator[Texts]:
        commands = self._recording.commands
        enqueued, starts, ends = (plain(commands[c]) for c in ("enqueued_ns", "start_ns", "end_ns"))
        timed = (starts != MISSING) & (ends != MISSING)
        # Viewers cannot draw an arrow back in time, as two clocks' skew may ask of them.
        flows = timed & (enqueued != MISSING) & (enqueued <= starts)
        ids, describe = numbers(commands["id"]), self._describer()

        def flow(phase: str, rows: np.ndarray, track: str | Texts, times: np.ndarray) -> Texts:
            head = f'{{"ph":{phase},"cat":"launch","name":"launch","id":'
            return joined(head, ids.take(rows), ',"ts":', self._time(times[rows]), ",", track, "}")

        def with_flows(slices: Texts, arrows: Texts, rows: np.ndarray) -> Texts:
            # An arrow binds to the slice that was read last, so it follows its own at once.
            return pc.if_else(flows[rows], joined(slices, ",\n", arrows), slices)

        launched = np.flatnonzero(enqueued != MISSING)
        for thread, own in _groups(plain(commands["thread"])[launched]):
            track = self._tracks.thread(*thread_name(self._recording, thread))
            for rows in _chunks(launched[own]):
                members = joined('"cat":"launch","name":"launch","args":{"id":', ids.take(rows), "}")
                if (untimed := ~timed[rows]).any():  # the mark is all that shows of such a command
                    members = pc.replace_with_mask(members, untimed, describe(rows[untimed]))
                marks = self._spans(members, track, enqueued[rows], enqueued[rows])
                yield with_flows(marks, flow('"s"', rows, track, enqueued), rows)

        for device, on_device in _by_name(commands["device"], np.flatnonzero(timed), "unknown device"):
            for queue, on_queue in _groups(plain(commands["queue"])[on_device]):
                own, name = on_device[on_queue], self._queue(queue)
                for chunk, tracks in self._on_tracks(device, name, side_by_side, starts[own], ends[own]):
                    rows = own[chunk]
                    slices = self._spans(describe(rows), tracks, starts[rows], ends[rows])
                    yield with_flows(slices, flow('"f","bp":"e"', rows, tracks, starts), rows)

    def _describer(self) -> Callable[[np.ndarray], Texts]:
        """A function from rows of the commands to their category, name and arguments."""
        commands = self._recording.commands
        kinds, names = quoted(commands["kind"]), quoted(commands["name"])
        arguments = {
            **{key: numbers(commands[key]) for key in ("id", "bytes", "region")},
            **{
                key: quoted(commands[key], lambda s: list(map(int, s)))
                for key in ("global_size", "local_size")
            },
            **self._place("commands"),
            "counters": self._command_counters(),
        }

        def describe(rows: np.ndarray) -> Texts:
            kind = joined(kinds.take(rows)).fill_null('"other"')
            name = joined(names.take(rows)).fill_null('"command"')
            own = objects({key: values.take(rows) for key, values in arguments.items()})
            return joined('"cat":', kind, ',"name":', name, ',"args":', own)

        return describe

    def _command_counters(self) -> Texts:
        counters = self._recording.command_counters
        counters = counters[np.isfinite(counters["value"]) & counters["metric"].notna()]
        counters = counters.sort_values("id", kind="stable")
        ids = plain(counters["id"])
        offsets = _runs(ids)
        members = concatenated(
            joined(quoted(counters["metric"]), ":", numbers(counters["value"])), ",", offsets
        )
        positions = pc.index_in(plain(self._recording.commands["id"]), pa.array(ids[offsets[:-1]]))
        return joined("{", members, "}").take(positions)

    def _counters(self) -> Iterator[Texts]:
        samples, metrics = self._recording.samples, self._recording.metrics.dropna(subset="unit")
        units = {
            (device, metric): unit for device, metric, unit in metrics[["device", "metric", "unit"]].values
        }
        times, values = plain(samples["time_ns"]), samples["value"].to_numpy()
        for device, on_device in _by_name(samples["device"], np.flatnonzero(np.isfinite(values)), HOST):
            for metric, own in _by_name(samples["metric"], on_device, "counter"):
                # Viewers name the track after the event and its one argument.
                name, unit = as_json(metric), as_json(units.get((device, metric)) or "value")
                head = f'{{"ph":"C","name":{name},"pid":{self._tracks.process(device)},"ts":'
                for rows in _chunks(own):
                    yield joined(
                        head, self._time(times[rows]), f',"args":{{{unit}:', numbers(values[rows]), "}}"
                    )


def _groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key in order, with its positions."""
    order = np.argsort(keys, kind="stable")
    offsets = _runs(keys[order])
    for first, last in pairwise(offsets):
        yield int(keys[order[first]]), order[first:last]


def _by_name(column: "pd.Series[Any]", rows: np.ndarray, unnamed: str) -> Iterator[tuple[str, np.ndarray]]:
    for code, positions in _groups(column.cat.codes.to_numpy()[rows]):
        yield unnamed if code < 0 else column.cat.categories[code], rows[positions]

"""From a store's snapshot to the public tables."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.activity import (
    NEED_DEVICE_TIMES,
    NOT_YET,
    Work,
    activity,
    known_until,
    peak_levels,
)
from gpuprof_nb._analysis.counters import samples_table, window_edges, work_by_device
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.lookup import Values, split_by_series
from gpuprof_nb._analysis.progress_series import ProgressSeries
from gpuprof_nb._analysis.regions import RecordedRegions
from gpuprof_nb._analysis.reported import Reported, reported_series
from gpuprof_nb._analysis.stored import stored_commands, stored_table
from gpuprof_nb._analysis.used_stacks import UsedStacks
from gpuprof_nb._model.metrics import BUFFER_BYTES, Series
from gpuprof_nb._model.missing import has_holes, partial_stats, phrases
from gpuprof_nb._model.records import MISSING, Source
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.schema import PLACED, RECORDED
from gpuprof_nb._model.tables import (
    Compact,
    Recording,
    Tables,
    table_of_rows,
)
from gpuprof_nb._model.text import encodable
from gpuprof_nb._store.batch import Columns
from gpuprof_nb._store.store import Snapshot

_POINTS = ("marks", "arrivals", "departures", "counters")
_TOO_SHORT = "The profile is shorter than one sample of this metric."
_INSTALLED = (
    "Some commands have no file or line, since only installed packages were found on their stack. Their "
    "`stack` shows where. For a package's lines to count as yours, install it with `pip install -e`."
)


def assemble(snapshot: Snapshot, run: Run) -> Recording:
    tables = {name: dict(snapshot.tables[name]) for name in _POINTS}
    regions = RecordedRegions(tables["arrivals"], tables["departures"])
    stacks = UsedStacks(snapshot)
    commands, in_flight = stored_commands(snapshot, regions, stacks)
    polled = _polled(snapshot)
    times = [commands["end_ns"], *(rows["time_ns"] for rows in tables.values())]
    drain_ns = run.stats.get("drain_ns")  # None until the session has stopped
    if drain_ns is None:
        times += [one.times for one in polled]
    else:  # polling goes on during the stop, but only the user's own work prolongs the profile
        for name, field in (("commands", "enqueued_ns"), ("waits", "end_ns"), ("compilations", "end_ns")):
            times.append(snapshot.tables[name][field].max(initial=0, keepdims=True))
    duration_ns = max(1, snapshot.cut_ns or run.duration_ns, *(int(own.max(initial=0)) for own in times))
    polled = [_within(one, duration_ns) for one in polled]
    known_ns = snapshot.cut_ns or duration_ns  # past a cut, no rows does not mean no work
    progress = ProgressSeries(snapshot.point_names, run.interval_ns)
    reported = reported_series(progress, tables, snapshot.counters, known_ns)
    own = [Values(one.device, one.metric.name, one.times, one.values) for one in reported]
    described, derived = _derived(snapshot, run, commands, in_flight, known_ns)
    made: dict[str, pd.DataFrame | Compact] = {
        "samples": samples_table([*derived, *polled, *own]),
        "metrics": _metrics(run, [*described, *snapshot.polled], [*derived, *polled], reported),
        "commands": commands,
        "stacks": stacks.table,
        "regions": regions.table(snapshot.point_names),
        "cells": table_of_rows(
            "cells", [(count, start, end or duration_ns) for count, start, end in snapshot.cells]
        ),
    }
    host = stored_table(snapshot, "host_samples", regions, stacks)
    is_within = host["time_ns"] <= duration_ns  # a worker stops after the notebook
    made["host_samples"] = host if is_within.all() else host.frame()[is_within]
    for name in RECORDED.keys() & snapshot.tables.keys() - made.keys():
        made[name] = stored_table(snapshot, name, regions, stacks)
    return Recording(
        Tables(**made),
        duration_ns=duration_ns,
        device_names={
            device: name
            for device, name in snapshot.device_names.items()
            if encodable(device) in commands.sites["device"].cat.categories
        },
        host_devices=sorted(snapshot.host_devices),
        unordered_queues={
            device: sorted(queue for own, queue in snapshot.unordered_queues if own == device)
            for device, _ in snapshot.unordered_queues
        },
        dropped=snapshot.dropped,
        notes=[*snapshot.notes, *progress.notes, *regions.notes, *_notes_on_lines(commands)],
        stats={
            "duration_ns": duration_ns,
            "interval_ns": run.interval_ns,
            **_sampling_stats(polled, snapshot.polled),
            **({"host_sampling": {"period_ns": snapshot.host_period_ns}} if snapshot.host_period_ns else {}),
            "clock_uncertainty_ns": snapshot.clock_uncertainty_ns,
            **_overhead_stats(dict(snapshot.tables["overheads"])),
            "store": snapshot.memory,
            **partial_stats(snapshot.missing, snapshot.dropped),
            **run.stats,
            **({} if drain_ns is None else {"drain_ns": max(0, drain_ns + duration_ns - run.duration_ns)}),
        },
        about=run.about,
        main_thread=run.main_thread,
    )


def _overhead_stats(rows: Columns) -> dict[str, int]:
    return {"overhead_ns": length(rows["start_ns"], rows["end_ns"])} if len(rows["end_ns"]) else {}


def _notes_on_lines(commands: Compact) -> list[str]:
    is_installed = (commands.sites["file"].isna() & commands.sites["stack"].notna()).any()
    return [_INSTALLED] if is_installed else []


def with_sources(recording: Recording, run: Run, source_of: Callable[[str], Source]) -> Recording:
    placed = (compact(recording, name).sites for name in PLACED)
    files = [run.file, *(file for sites in placed for file in sites["file"].cat.categories)]
    files += recording.stacks.loc[recording.stacks["is_users"], "file"].unique().tolist()
    return replace(recording, sources={file: source_of(file) for file in dict.fromkeys(files) if file})


def _polled(snapshot: Snapshot) -> list[Values]:
    """A block at a time, which fits in the processor's cache."""
    pieces: defaultdict[tuple[str, str], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for rows in snapshot.tables["samples"].parts():
        for one in split_by_series(rows, snapshot.series_keys):
            pieces[one.device, one.metric].append((one.times, one.values))
    keys = [key for key in list(snapshot.series_keys) if key in pieces]
    return [Values(*key, *map(np.concatenate, zip(*pieces.pop(key), strict=True))) for key in keys]


def _within(series: Values, duration_ns: int) -> Values:
    """Without the readings of the profiler's own start and stop.

    The last one before the start stands for the start. If there is no other, the first after the end stays.
    """
    first, last = np.searchsorted(series.times, [0, duration_ns], "right")
    if not first and last == len(series.times):
        return series
    kept = slice(max(0, first - 1), max(1, last))
    return series._replace(times=np.clip(series.times[kept], 0, duration_ns), values=series.values[kept])


def _derived(
    snapshot: Snapshot, run: Run, commands: Compact, in_flight: np.ndarray, duration_ns: int
) -> tuple[list[Series], list[Values]]:
    edges = window_edges(duration_ns, run.interval_ns)
    levels = {v[:2]: v[2:] for v in split_by_series(dict(snapshot.tables["levels"]), snapshot.series_keys)}
    described, derived = [], []
    given = {(one.device, one.metric.name) for one in snapshot.polled}  # a rank's file has its own
    is_whole = not has_holes(phrases(snapshot.missing, snapshot.dropped))
    for device, work in work_by_device(commands, in_flight):
        values = activity(work, edges)
        if (device, BUFFER_BYTES.name) in levels:
            values[BUFFER_BYTES.name] = peak_levels(*levels.pop((device, BUFFER_BYTES.name)), edges)
        settled = np.searchsorted(edges[1:], known_until(device, snapshot.unfinished, duration_ns), "right")
        if not (work.start_ns != MISSING).any() and (work.end_ns != NOT_YET).any():
            settled = np.intp(0)
        # Tracing may have begun late or ended early, so the time outside the commands is not known as idle.
        first, last = (0, len(edges) - 1) if is_whole else _windows_with(work, edges)
        for metric in run.metrics:
            if metric.name in values and (device, metric.name) not in given:
                count = min(int(settled), last) if metric.name in NEED_DEVICE_TIMES else last
                reason = None if count > first else "No command on this device has times."
                described.append(Series(device, metric, run.interval_ns, reason))
                if count > first:
                    own = values[metric.name][first:count]
                    derived.append(Values(device, metric.name, edges[first + 1 : count + 1], own))
    for (device, name), changes in levels.items():  # a device may have buffers and no command
        if BUFFER_BYTES in run.metrics and (device, name) not in given:
            described.append(Series(device, BUFFER_BYTES, run.interval_ns, None))
            derived.append(Values(device, name, edges[1:], peak_levels(*changes, edges)))
    return described, derived


def _windows_with(work: Work, edges: np.ndarray) -> tuple[int, int]:
    """The range of windows from the first command to the last."""
    times = np.concatenate([work.enqueued_ns, work.start_ns, work.end_ns])
    times = times[times != MISSING]
    first = np.searchsorted(edges[1:-1], times.min(initial=edges[-1]), "right")
    return int(first), 1 + int(np.searchsorted(edges[1:-1], times.max(initial=0)))


def _metrics(
    run: Run, described: list[Series], sampled: list[Values], reported: list[Reported]
) -> pd.DataFrame:
    rows, with_samples = [], {one[:2] for one in sampled}
    by_name: dict[str, list[Series]] = {}
    for series in described:
        by_name.setdefault(series.metric.name, []).append(series)
    for metric in run.metrics:
        absent = Series(None, metric, None, run.why_absent[metric.name])
        # By name, since drivers describe the same counter differently on different devices.
        for device, own, resolution_ns, reason in by_name.get(metric.name, [absent]):
            if reason is None and resolution_ns and (device, metric.name) not in with_samples:
                is_short = run.duration_ns < 2 * resolution_ns
                reason = _TOO_SHORT if is_short else "The device gave no value."
            rows.append((device, *own, resolution_ns, reason is None, reason))
    rows += [(one.device, *one.metric, run.interval_ns, True, None) for one in reported]
    return table_of_rows("metrics", rows)


def _sampling_stats(polled: list[Values], described: list[Series]) -> dict[str, Any]:
    periods = {(series.device, series.metric.name): series.resolution_ns or 0 for series in described}
    spanning = {(device, metric): times for device, metric, times, _ in polled if len(times) > 1}
    fastest = min(spanning, key=periods.__getitem__, default=None)
    return {
        "samples_per_second": {
            metric: 1e9 * (len(times) - 1) / int(times[-1] - times[0])
            for (_, metric), times in spanning.items()
        },
        "longest_gap_ns": None if fastest is None else int(np.diff(spanning[fastest]).max()),
    }

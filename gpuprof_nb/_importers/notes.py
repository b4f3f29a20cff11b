"""What an imported trace leaves unknown, why, and the cure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._importers.doubts import Unseen
from gpuprof_nb._importers.trace import COPY, Columns, Trace
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_count, format_duration

QUEUES_PER_PROCESS = 1_000_000
OVERFLOWED = "The recorder's buffers filled up, so commands are missing. Record fewer steps."
NO_KERNEL = "No kernel was recorded"
_HOUR_NS = 3600 * 10**9


class Gaps(NamedTuple):
    unseen: Unseen
    impossible_times: int
    calls_with_shared_ids: int
    inferred_waits: int
    unknown_waits: int


def notes_on(
    trace: Trace, work: Columns, commands: pd.DataFrame, readings: pd.DataFrame, gaps: Gaps
) -> list[str]:
    notes = [*trace.notes, *_on_losses(trace, gaps)]
    if len(trace.durations):
        pass  # the reader has said that the file has no timeline
    elif commands.empty:
        notes.append(f"The file has no device commands, only host activity if any. {trace.cures['work']}")
    else:
        notes += [*_on_commands(trace, work, commands), *_on_waits(trace, gaps)]
    read = readings["value"].ne(0).groupby(readings["metric"], observed=True).any()
    if len(read) and not read.any():
        notes.append("Every counter reads 0 for every kernel; the device may not support them.")
    if any(isinstance(value, str) and "\ufffd" in value for value in trace.codes):
        notes.append("Some names hold bytes that are not UTF-8, shown as \ufffd.")
    return list(dict.fromkeys(notes))


def lacks_kernels(trace: Trace, work: Columns) -> bool:
    """Whether it has only copies, from a recorder that traces kernels only if it is asked to."""
    return "kernels" in trace.cures and len(work["kind"]) > 0 and bool((work["kind"] == COPY).all())


def _on_losses(trace: Trace, gaps: Gaps) -> Iterator[str]:
    if trace.overflowed:
        yield OVERFLOWED
    if gaps.unseen.kernels:
        yield (
            f"{NO_KERNEL} for {format_count(gaps.unseen.kernels, 'launch call')}: "
            "such a kernel ran after recording had stopped, was captured into a graph, or was lost."
        )
    if gaps.unseen.graphs:
        yield (
            f"{NO_KERNEL} for {format_count(gaps.unseen.graphs, 'call')} that launched a graph, so their "
            "work is unknown. Profile once without graphs to see it, or with a newer profiler and driver."
        )
    if gaps.impossible_times:
        yield (
            f"The device times of {format_count(gaps.impossible_times, 'command')} are impossible, and are "
            "left out: each ends long after what had to wait for it, or starts long before its launch."
        )
    if gaps.calls_with_shared_ids:
        yield (
            f"{gaps.calls_with_shared_ids:,} calls share correlation ids, as in merged traces, so they "
            "are not tied to commands. Load each process's own trace."
        )


def _on_commands(trace: Trace, work: Columns, commands: pd.DataFrame) -> Iterator[str]:
    def some(rows: np.ndarray) -> str:
        return f"{int(rows.sum()):,} of {format_count(len(rows), 'command')}"

    if lacks_kernels(trace, work):
        yield f"The file lists only copies, so kernels may have run between them. {trace.cures['kernels']}"
    untimed, unqueued = work["start"] == MISSING, work["enqueued"] == MISSING
    if untimed.any():
        yield f"The file has no device times for {some(untimed)}."
    if unqueued.all():
        yield f"The file ties no host call to a command, so enqueue times are unknown. {trace.cures['calls']}"
    elif unqueued.any():
        yield (
            f"The file has no host call for {some(unqueued)}, perhaps enqueued before recording began. They "
            "are left out of device.launches, and count in device.queue_depth only while they ran."
        )
    if commands["file"].isna().all():
        yield f"The file ties no command to a line of your code. {trace.cures.get('lines', '')}".rstrip()
    if (unsized := (work["kind"] == COPY) & (work["bytes"] == MISSING)).any():
        yield f"The file has no size for the copies, {some(unsized)}. {trace.cures['bytes']}"
    if (processes := len(np.unique(work["process"]))) > 1:
        yield (
            f"{processes} processes share this timeline. To keep their streams apart, `queue` is raised by "
            f"{QUEUES_PER_PROCESS:,} for each process after the first."
        )
    gap = int(np.diff(np.sort(work["start"][~untimed])).max(initial=0))
    if gap > _HOUR_NS and not trace.pauses:
        yield f"No command starts for {format_duration(gap)}. If these are several runs, load them apart."


def _on_waits(trace: Trace, gaps: Gaps) -> Iterator[str]:
    if count := gaps.inferred_waits + gaps.unknown_waits:
        inferred = (
            f" For {gaps.inferred_waits:,} of them, `dependencies` lists the thread's last command, "
            "which ended during the wait."
        )
        cure = "" if len(trace.syncs) else f" {trace.cures['syncs']}"
        yield (
            f"The file does not name the stream or event of {format_count(count, 'synchronising call')}."
            f"{inferred if gaps.inferred_waits else ''}{cure}"
        )

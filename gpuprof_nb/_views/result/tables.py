"""The tables beside the plots, as rows of text."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis import kernel
from gpuprof_nb._analysis.cluster.busy import by_worker
from gpuprof_nb._analysis.occupancy import Launch
from gpuprof_nb._analysis.progress import tally
from gpuprof_nb._model.names import place_text, shorten
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import STEP_POINT
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_count, format_duration, format_value
from gpuprof_nb._model.workers import NOTEBOOK
from gpuprof_nb._views.labels import duration_text, sizes_text

_MOST_SIZES, _MOST_COUNTERS = 8, 200
PROGRESS_HEADINGS = ("point", "units", "passes", "rate", "latency", "p50", "p99", "in flight")
WORKER_HEADINGS = ("worker", "host", "tasks", "in tasks", "commands", "device busy", "waiting", "clock ±")


class FindingText(NamedTuple):
    title: str
    detail: str  # what is at stake, and where
    evidence: str
    advice: str


def finding_texts(rows: list[Any], label_of: Callable[[Any], str | None]) -> list[FindingText]:
    texts = []
    for kind, at_stake_ns, file, line, evidence, advice in rows:
        stake = "" if at_stake_ns is None else f"{format_duration(at_stake_ns)} at stake"
        detail = " · ".join(filter(None, (stake, place_text(label_of(file), line))))
        texts.append(FindingText(kind[:1].upper() + kind[1:], detail, evidence, advice))
    return texts


def cell_text(value: int | None, unit: str) -> str:
    """Blank for nothing, so that the lines which matter stand out."""
    if not value:
        return "NA" if value is None else ""
    return format_value(value, unit) if unit else f"{value:,}"


def progress_rows(
    recording: Recording, start_ns: int | None = None, end_ns: int | None = None
) -> list[list[str]]:
    """Marks first, then regions by their time. Blank where a column does not apply."""
    if recording.marks.empty and recording.regions.empty:
        return []
    table = tally(recording, start_ns, end_ns).table()
    table = table[table["name"] != STEP_POINT]  # which has a table of its own
    table = table.sort_values("in_flight_mean", ascending=False, na_position="first", kind="stable")
    rows = []
    for name, delta, arrival, departure, rate, *latencies, in_flight in rows_of(table):
        timed = in_flight is not None
        passes = f"{departure:,}" if arrival == departure else f"{departure:,} ({arrival:,} begun)"
        rows.append(
            [
                shorten(name),
                f"{delta:,}" if delta or not timed else "",
                passes if timed else "",
                "NA" if rate is None else format_value(rate, "1/s"),
                *(duration_text(latency) if timed else "" for latency in latencies),
                f"{in_flight:.2f}" if timed else "",
            ]
        )
    return rows


def worker_rows(recording: Recording) -> list[list[str]]:
    """The busiest first. The notebook has a row only if it did some of the work."""
    if recording.workers.empty:
        return []
    table = by_worker(recording).sort_values(["task_ns", "busy_ns"], ascending=False, kind="stable")
    shown = {"tasks": "", "task_ns": "ns", "commands": "", "busy_ns": "ns", "wait_ns": "ns"}
    return [
        [
            shorten(name),
            shorten(host or ""),
            *map(cell_text, figures, shown.values()),
            duration_text(clock_ns),
        ]
        for name, host, clock_ns, *figures in rows_of(
            table[["worker", "host", "clock_uncertainty_ns", *shown]]
        )
        if name != NOTEBOOK or any(figures)
    ]


def _counter_row(counter: kernel.CounterMean, is_shared: bool) -> tuple[str, str, str]:
    if counter.resolution_ns is None:
        basis = f"read for {format_count(counter.readings, 'call')}"
    elif counter.mean is None:
        basis = f"too coarse: it never fills a {format_duration(counter.resolution_ns)} sample"
    else:
        basis = f"{format_count(counter.readings, 'sample')}, over {counter.share:.0%} of its time"
    label = f"{counter.metric} {counter.device}".rstrip() if is_shared else counter.metric
    return label, "NA" if counter.mean is None else format_value(counter.mean, counter.unit), basis


def _uses(launch: Launch) -> str:
    registers, shared_bytes, *_ = launch.resources
    if registers is None or shared_bytes is None:
        return ""
    text = f" · {format_count(registers, 'register')}, {format_value(shared_bytes, 'B')} shared"
    if fit := launch.fit:
        text += f" · occupancy up to {fit.occupancy:.0%}" + f" ({fit.limited_by})" * bool(fit.limited_by)
    return text


def kernel_details(kernels: kernel.Kernels, name: str) -> dict[str, Any]:
    launches = kernels.rows(name)
    durations = kernels.durations(launches)
    durations = durations[durations != MISSING]
    figures, bins = [format_count(len(launches), "call")], []
    if len(durations):
        ranks = zip(("min", "median", "p99", "max"), np.percentile(durations, (0, 50, 99, 100)), strict=True)
        figures += [f"{label} {format_duration(value)}" for label, value in ranks]
        counts, edges = kernel.histogram(durations)
        bins = [(int(count), *map(format_duration, edges[i : i + 2])) for i, count in enumerate(counts)]
    sizes, counters = kernels.sizes(launches), kernels.counter_means(launches)
    counters.sort(key=lambda one: one.resolution_ns or 0)  # the finest say most about one kernel
    devices = Counter(one.metric for one in counters)
    return {
        "name": name,
        "figures": " · ".join(figures),
        "bins": bins,
        "sizes": [
            (
                sizes_text(outer, inner) + _uses(launch)
                or ("not recorded" if pd.isna(size) else format_value(size, "B")),
                f"{calls:,}",
                duration_text(mean_ns),
            )
            for outer, inner, size, calls, mean_ns, launch in sizes[:_MOST_SIZES]
        ],
        "moreSizes": max(0, len(sizes) - _MOST_SIZES),
        "counters": [_counter_row(one, devices[one.metric] > 1) for one in counters[:_MOST_COUNTERS]],
    }

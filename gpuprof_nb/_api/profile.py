"""Finished data, and the methods that users call on it."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuprof_nb._analysis import breakdown, cells, kernel, lines, memory, occupancy, roofline, summaries
from gpuprof_nb._analysis.cluster import busy
from gpuprof_nb._analysis.collectives.meetings import communication
from gpuprof_nb._analysis.declared import devices_of_declared_work
from gpuprof_nb._analysis.framework import totals
from gpuprof_nb._analysis.framework.steps import steps
from gpuprof_nb._analysis.progress import tally
from gpuprof_nb._analysis.progress_table import progress_table
from gpuprof_nb._analysis.replay.questions import Replay, read_speedups
from gpuprof_nb._backends.machine import device_identity
from gpuprof_nb._model.metrics import PROGRESS, USER, Metric, select_metrics
from gpuprof_nb._model.missing import has_holes, missing_from, own_spans
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.text import encodable
from gpuprof_nb._model.units import parse_interval
from gpuprof_nb._model.workers import HOST
from gpuprof_nb._session.ceilings import lookup
from gpuprof_nb._session.registry import known_sets
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.static.findings import findings_table
from gpuprof_nb._views.static.html import as_html
from gpuprof_nb._views.static.roofline import roofline_table
from gpuprof_nb._views.static.text import as_text

_TABLES = (
    *("commands", "samples", "metrics", "waits", "dependencies"),
    *("regions", "marks", "command_counters", "stacks", "host_samples", "spans"),
)
_ANALYSES = (
    *("summary", "utilization", "breakdown", "by_line", "by_cell", "by_kernel", "by_worker"),
    *("findings", "timeseries", "progress", "what_if", "roofline", "steps", "by_module", "by_operator"),
    "communication",
    "peak_memory",
    "occupancy",
)


class Profile:
    """What a session measured. Times are nanoseconds since the session began; what is unknown is NA."""

    def __init__(self, _recording: Recording) -> None:
        self._recording = _recording

    @property
    def samples(self) -> pd.DataFrame:
        """Counter values in time order: time_ns, device, metric, value."""
        return self._recording.samples.copy(deep=False)

    @property
    def metrics(self) -> pd.DataFrame:
        """Each metric that was asked for: its unit and resolution, or why it is not available."""
        return self._recording.metrics.copy(deep=False)

    @property
    def commands(self) -> pd.DataFrame:
        """Every kernel, copy, fill and map, in the order in which they were enqueued."""
        return self._recording.commands.copy(deep=False)

    @property
    def waits(self) -> pd.DataFrame:
        """Each time that a host thread waited for the device."""
        return self._recording.waits.copy(deep=False)

    @property
    def stacks(self) -> pd.DataFrame:
        """The tree of Python frames that each `stack` column points into. `parent` is the caller."""
        return self._recording.stacks.copy(deep=False)

    @property
    def host_samples(self) -> pd.DataFrame:
        """Where each Python thread was, about every 5 ms: time_ns, thread, stack."""
        return self._recording.host_samples.copy(deep=False)

    @property
    def spans(self) -> pd.DataFrame:
        """A framework's steps, their phases, and each call of a module or an operator that was recorded."""
        return self._recording.spans.copy(deep=False)

    @property
    def dependencies(self) -> pd.DataFrame:
        """The command or wait `id` had to follow the command `after`."""
        return self._recording.dependencies.copy(deep=False)

    @property
    def regions(self) -> pd.DataFrame:
        """Each pass through a `gp.region`, or an imported trace's annotations."""
        return self._recording.regions.copy(deep=False)

    @property
    def marks(self) -> pd.DataFrame:
        """Each call of `gp.progress`: time_ns, name, thread, count."""
        return self._recording.marks.copy(deep=False)

    @property
    def command_counters(self) -> pd.DataFrame:
        """Hardware counters that were read for one command each: id, metric, value."""
        return self._recording.command_counters.copy(deep=False)

    @property
    def dropped(self) -> dict[str, int]:
        """Counts of lost records, all 0 when nothing was lost."""
        return dict(self._recording.dropped)

    @property
    def notes(self) -> list[str]:
        """What could not be measured, why, and the cure."""
        return list(self._recording.notes)

    @property
    def stats(self) -> dict[str, Any]:
        """The profiler's own rates and costs."""
        return copy.deepcopy(self._recording.stats)

    def summary(self) -> pd.DataFrame:
        """Device time for each name, kind and device, the largest first."""
        return summaries.summary(self._recording.commands)

    def utilization(self) -> pd.DataFrame:
        """How each device spent the time from its first command's start to its last one's end."""
        is_whole = not has_holes(missing_from(self._recording))
        return summaries.utilization(self._recording.commands, is_whole, own_spans(self._recording))

    def breakdown(self) -> pd.DataFrame:
        """Where all the time went, by kind and line, the largest first. Each instant is in one row.

        Its kind is the first that applies of kernel, communication, copy, compile, launch, host and unknown.
        """
        return breakdown.breakdown(self._recording)

    def by_line(self, inclusive: bool = False) -> pd.DataFrame:
        """Device time, launches, copies, waits, host time and idle devices for each line of your code.

        Figures go to the innermost of your lines on the stack; with `inclusive`, to its callers too.
        """
        return lines.by_line(self._recording, inclusive)

    def by_cell(self) -> pd.DataFrame:
        """Elapsed time, device time, launches and idle time of each cell that ran."""
        return cells.by_cell(self._recording)

    def steps(self) -> pd.DataFrame:
        """Each step of a model's loop, split into data, forward, backward, optimizer and other."""
        return steps(self._recording)

    def by_module(self, kind: str | None = None) -> pd.DataFrame:
        """Forward, backward and device time of each module, with the modules inside it.

        The figures are sums over `sampled_steps` of `all_steps` steps: of any kind, or of one such as `eval`.
        """
        return totals.by_module(self._recording, kind)

    def by_operator(self, shapes: bool = False, kind: str | None = None) -> pd.DataFrame:
        """Calls, own host time, device time and FLOPs of each operator; with `shapes`, for each input shape.

        The figures are sums over `sampled_steps` of `all_steps` steps: of any kind, or of one such as `eval`.
        """
        return totals.by_operator(self._recording, shapes, kind)

    def by_kernel(self, metrics: str | Iterable[str] | None = None) -> pd.DataFrame:
        """For each kernel, the mean of each counter over its launches, or over the samples that it filled."""
        names = None if metrics is None else set(self._described(metrics)["metric"])
        return kernel.by_kernel(self._recording, names)

    def occupancy(self) -> pd.DataFrame:
        """For each CUDA kernel and launch size: what it uses, and how many of its warps fit on the device."""
        return occupancy.occupancy(self._recording)

    def by_worker(self) -> pd.DataFrame:
        """Tasks, busy time and clock uncertainty of each worker or rank; empty for one process."""
        return busy.by_worker(self._recording)

    def communication(self) -> pd.DataFrame:
        """For each step: its time in collectives, which rank came last, and how long the others waited."""
        return communication(self._recording)

    def peak_memory(self, inclusive: bool = False) -> pd.DataFrame:
        """For each device, the lines that allocated what was alive at its peak, the largest first.

        Bytes go to the innermost of your lines on the stack; with `inclusive`, to its callers too.
        """
        return memory.at_peak(self._recording, inclusive)

    def findings(self) -> pd.DataFrame:
        """Known faults that this profile shows, ranked by the time at stake, with evidence and advice."""
        return findings_table(self._recording)

    def progress(self, start_ns: int | None = None, end_ns: int | None = None) -> pd.DataFrame:
        """Counts, rate and latency of each progress point and region, over all the time or a part of it.

        These tables add and subtract: `later - earlier` is the progress between two snapshots.
        """
        return progress_table(tally(self._recording, start_ns, end_ns))

    def what_if(
        self,
        target: str | int | Iterable[str | int] | None = None,
        speedups: float | Iterable[float] | None = None,
        point: str | None = None,
    ) -> pd.DataFrame:
        """The predicted gain from a faster kernel, copy, line, function or region; by default all, ranked.

        A speed-up of 0.3 takes 30% off the target's time. The gain is the share of time saved: of the whole
        profile, or of the throughput or latency of the progress point or region named by `point`.
        """
        wanted, replay = read_speedups(speedups), Replay(self._recording)
        targets = None if target is None else replay.targets.named(target)
        return replay.table(targets, replay.goals.named(point), wanted)

    def roofline(
        self,
        *,
        peak_flops: float | Mapping[str, float] | None = None,
        peak_bandwidth: float | Mapping[str, float] | None = None,
        remeasure: bool = False,
    ) -> pd.DataFrame:
        """Each operator, and each region that declares its work, against its device's ceilings, as a chart.

        The first call for a device measures them, which takes a few seconds, and keeps them on disk.
        `peak_flops` (FLOP/s) and `peak_bandwidth` (B/s) give your own, as a number or a dict by device.
        """
        look_up = partial(lookup.find, self._recording, remeasure=remeasure)
        return roofline_table(*roofline.roofline(self._recording, peak_flops, peak_bandwidth, look_up))

    def timeseries(
        self, metrics: str | Iterable[str] | None = None, interval: str | float | None = None
    ) -> pd.DataFrame:
        """The samples with a column for each metric, as means over each `interval`.

        By default that is the coarsest resolution among the metrics. Where several devices report a metric,
        its columns are named `metric@device`.
        """
        described = self._recording.metrics if metrics is None else self._described(metrics)
        step_ns = None if interval is None else parse_interval(interval)
        return summaries.timeseries(self._recording.samples, described, step_ns)

    def _described(self, metrics: str | Iterable[str]) -> pd.DataFrame:
        described = self._recording.metrics
        known = (Metric(*row) for row in described[["metric", "unit", "description"]].to_numpy())
        chosen = select_metrics(metrics, known, known_sets(), groups=self._recording.metric_groups)
        return described[described["metric"].isin([metric.name for metric in chosen])]

    def show(self) -> None:
        """Display the timeline, counters and summary; outside a notebook, print the summary."""
        from gpuprof_nb._views.live.output import Output

        Output().finish(self._recording)

    def save(self, path: str | os.PathLike[str], *, sources: bool = False) -> None:
        """Write one `.gpuprof` file, which `load` opens. It replaces an earlier profile, and no other file.

        Of your code it carries the lines that have figures, without their strings; with `sources`, all of it.
        """
        from gpuprof_nb._formats.destination import Destination

        Destination(Path(path), self._own_rank()).save(self._for_file(sources))

    def _own_rank(self) -> int | None:
        from gpuprof_nb._formats.destination import rank_among_several

        about = self._recording.about
        return rank_among_several(about) if lookup.was_recorded_by_this_process(self._recording) else None

    def _for_file(self, sources: bool) -> Recording:
        from gpuprof_nb._formats.sharing import shareable

        about = lookup.with_devices(self._recording, devices_of_declared_work(self._recording))
        # So that a folder of ranks counts a shared device once.
        if lookup.was_recorded_by_this_process(self._recording):
            labels = {*self._recording.device_names, *self._recording.metrics["device"].dropna()}
            labels -= {HOST, PROGRESS, USER}
            about = about | {"device_identities": {one: device_identity(one) for one in sorted(labels)}}
        return shareable(replace(self._recording, about=about), sources)

    def export(self, path: str | os.PathLike[str], table: str = "commands", *, sources: bool = False) -> None:
        """Write the profile for another tool, in the format that the name's ending gives.

        That is a Chrome trace (.json, .json.gz), flame graphs (.speedscope.json), a page (.html), what-if
        curves (.coz) or `table` (.csv).
        It replaces an earlier export of that kind, and no other file. `sources` is as for `save`.
        """
        from gpuprof_nb._formats import chrome, coz, csv, replacing, speedscope, writing
        from gpuprof_nb._formats.sharing import shareable

        target = Path(path)
        if table not in _TABLES + _ANALYSES:
            raise ValueError(f"unknown table {table!r}; tables: {', '.join(_TABLES + _ANALYSES)}")
        kind = replacing.export_kind(target)
        if kind is not replacing.TABLE and table != "commands":
            raise ValueError("only a .csv file takes a table; the other formats hold the whole profile")
        target = replacing.export_target(target, kind, self._own_rank())
        recording = shareable(self._recording, sources)
        if kind is replacing.TABLE:
            found = getattr(Profile(recording), table)
            csv.write(found if table in _TABLES else found(), target)
        elif kind is replacing.PAGE:
            from gpuprof_nb._views.static.page import as_page

            with writing.atomically(target) as page:
                page.write(as_page(Explorer(recording), encodable(target.stem)).encode())
        elif kind is replacing.STACKS:
            speedscope.write(recording, target)
        elif kind is replacing.CURVES:
            coz.write(Replay(recording), target)
        else:
            chrome.write(recording, target)

    def __repr__(self) -> str:
        return as_text(Explorer(self._recording))

    def _repr_html_(self) -> str:
        return as_html(Explorer(self._recording))

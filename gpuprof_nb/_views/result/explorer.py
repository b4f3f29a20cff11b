"""A finished recording as the views see it, and the answers to the browser's questions about it."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuprof_nb._analysis.findings import findings
from gpuprof_nb._analysis.flame import Paths, frames_of
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.kernel import Kernels
from gpuprof_nb._analysis.selection import between, on_device
from gpuprof_nb._model.metrics import PROGRESS, USER
from gpuprof_nb._model.missing import counts_losses, missing_from
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._store.spill import off_heap
from gpuprof_nb._views import labels
from gpuprof_nb._views.lead import pages
from gpuprof_nb._views.lead.change import best_change
from gpuprof_nb._views.lead.split import split_of
from gpuprof_nb._views.notes import notes_html, shown_notes
from gpuprof_nb._views.reduce import thin_points
from gpuprof_nb._views.result import flame, framework, memory, source, tables
from gpuprof_nb._views.result.timeline import Timeline
from gpuprof_nb._views.result.what_if import WhatIf
from gpuprof_nb._views.scene import MOST_BARS, MOST_POINTS, OTHERS, Look, Message, Scene, Track, as_points

_MOST_ROWS = 200


class Explorer:
    def __init__(self, recording: Recording, device: str | None = None) -> None:
        self.recording = recording if device is None else on_device(recording, device)
        self.timeline = Timeline(self.recording)
        # A replay needs the other devices too.
        self.what_if = WhatIf(recording, self.timeline if device is None else Timeline(recording))
        self._codes = {name: code for code, name in enumerate(self.timeline.names)}

    @cached_property
    def tracks(self) -> list[Track]:
        """What the user's code reported comes first."""
        series = sorted(
            self.recording.series(None, self.timeline.devices),
            key=lambda one: one.device not in (PROGRESS, USER),
        )
        points = off_heap([as_points(one.times, one.values) for one in series])
        tracks = (Track(one.device, one.metric, own) for one, own in zip(series, points, strict=True))
        return [track for track in tracks if len(track.points)]

    @cached_property
    def headline(self) -> str:
        recording, names = self.recording, self.recording.workers["worker"].tolist()
        facts = recording.duration_ns, recording.tables.size("commands"), recording.dropped, names
        return labels.headline(
            *facts, missing_from(recording), counts_losses(recording), framework.heading(recording)
        )

    @cached_property
    def workers(self) -> list[list[str]]:
        return tables.worker_rows(self.recording)

    @cached_property
    def host_lines(self) -> list[tuple[str, ...]]:
        return source.host_lines(self.recording)

    @cached_property
    def memory(self) -> list[memory.Section]:
        return memory.sections(self.recording)

    @cached_property
    def overview(self) -> Scene:
        return self.scene(0, self.recording.duration_ns)

    @cached_property
    def lead(self) -> pages.Lead:
        recording, found, best = self.recording, findings(self.recording), self.what_if.best
        texts = tables.finding_texts(found, recording.label_of)
        # After running out of memory, speed is not the question.
        change = best_change(recording, found, texts, best) if recording.holders is None else None
        return pages.Lead(split_of(recording), change, texts, best)

    @property
    def notes(self) -> list[str]:
        return shown_notes(
            self.recording.notes, (one.evidence for one in self.lead.findings[: labels.TOP_FINDINGS])
        )

    @cached_property
    def top(self) -> list[tuple[int, labels.TopRow]]:
        """The summary's rows, each with its name's code."""
        return self._top(self.recording)

    @cached_property
    def progress(self) -> list[list[str]]:
        return tables.progress_rows(self.recording)

    @cached_property
    def sheets(self) -> dict[str, framework.Sheet]:
        return framework.sheets(self.recording)

    @cached_property
    def _paths(self) -> Paths:
        return Paths(frames_of(self.recording), folds=True)

    def scene(
        self,
        start_ns: int,
        end_ns: int,
        picked: int | None = None,
        most_bars: int = MOST_BARS,
        most_points: int = MOST_POINTS,
    ) -> Scene:
        recording, timeline, tracks = self.recording, self.timeline, []
        for track in self.tracks:
            first, last = np.searchsorted(track.points[:, 0], (start_ns, end_ns))
            # One more on each side, so that the line crosses the whole range.
            points = thin_points(track.points[max(0, first - 1) : last + 1], most_points)
            tracks.append(track._replace(points=points))
        return Scene(
            elapsed_ns=recording.duration_ns,
            headline=self.headline,
            lanes=timeline.lanes,
            look_of=timeline.look_of,
            site_text=timeline.site_text,
            bars=timeline.bars(start_ns, end_ns, most_bars, picked),
            tracks=tracks,
            device_names=recording.device_names,
            counter_devices=recording.counter_devices,
            cells=rows_of(recording.cells),
            workers=timeline.workers,
            heat=None if timeline.heat is None else timeline.heat.between(start_ns, end_ns).message(),
        )

    def message(self) -> Message:
        """All that the browser needs until the user zooms, selects or picks."""
        content, buffers = self.overview.message()
        longest = max((len(track.points) for track in self.tracks), default=0)
        content |= {
            "replace": True,
            "final": True,
            "whole": len(self.timeline) <= MOST_BARS and longest <= MOST_POINTS and not self.timeline.heat,
            "lead": pages.as_html(self.lead),
            "place": self.lead.change and self.lead.change.place,
            "measures": flame.measures(self.recording),
            "notes": notes_html(self.notes),
            "memory": self.memory,
            "outOfMemory": self.recording.holders is not None,
            "byWorker": [tables.WORKER_HEADINGS, *self.workers[:_MOST_ROWS]],
            "moreWorkers": max(0, len(self.workers) - _MOST_ROWS),
            "tables": self._tables(self.recording, self.top, self.progress, "Whole profile"),
        }
        return content, buffers

    def answer(self, question: dict[str, Any]) -> Message:
        start_ns, end_ns = (round(time) for time in question.get("range") or (0, self.recording.duration_ns))
        if question["ask"] == "zoom":
            return self.scene(start_ns, end_ns, question.get("picked")).message()
        if question["ask"] == "curves":
            return self.what_if.curves(question.get("point")), []
        if question["ask"] == "predict":
            return self.what_if.predicted(question, start_ns, end_ns)
        part = between(self.recording, start_ns, end_ns) if question.get("range") else self.recording
        if question["ask"] == "kernel":
            return tables.kernel_details(Kernels(part), self.timeline.names[question["picked"]]), []
        if question["ask"] == "flame":
            return flame.graph(part, self._paths, question["measure"], self._look_of), []
        spans = (np.clip(compact(part)[edge], start_ns, end_ns) for edge in ("start_ns", "end_ns"))
        scope = f"{format_duration(end_ns - start_ns)} from {format_duration(start_ns)}"
        if self.timeline.names or not self.sheets:
            scope += f": {format_count(len(compact(part)), 'command')}, "
            scope += f"busy {length(*spans) / max(1, end_ns - start_ns):.0%}"
        return self._tables(
            part, self._top(part), tables.progress_rows(self.recording, start_ns, end_ns), scope
        ), []

    def _top(self, recording: Recording) -> list[tuple[int, labels.TopRow]]:
        commands, keys = compact(recording), ["name", "kind", "device"]
        timed, total_ns = commands.sums("duration_ns").tolist()
        sites = zip(rows_of(commands.sites[keys]), commands.counts.tolist(), timed, total_ns, strict=True)
        totals = (labels.Totals(*key, *own) for key, *own in sites if None not in key)
        # A cluster's rows add its devices up.
        several = commands.sites["device"].nunique() > 1 and recording.workers.empty
        rows = labels.top_rows(totals, self._look_of, sum(total_ns), several)
        return [(self._codes[name], row) for name, row in rows]

    def _look_of(self, name: str) -> Look:
        return self.timeline.look_of(self._codes.get(name, OTHERS))

    def _tables(
        self,
        recording: Recording,
        top: list[tuple[int, labels.TopRow]],
        progress: list[list[str]],
        scope: str,
    ) -> dict[str, Any]:
        return {
            "scope": scope,
            "top": top[:_MOST_ROWS],
            "more": max(0, len(top) - _MOST_ROWS),
            "progress": [tables.PROGRESS_HEADINGS, *progress[:_MOST_ROWS]],
            "morePoints": max(0, len(progress) - _MOST_ROWS),
            "sheets": self.sheets
            if recording is self.recording
            else framework.sheets(self.recording, recording.selected_ns),
            "sources": source.listings(recording, has_commands=bool(self.timeline.names)),
        }

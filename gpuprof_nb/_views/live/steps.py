"""The live view's part for a loop: its latest steps, and a lane of phases."""

from typing import Any

import numpy as np

from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.spans import PHASE, PHASES, STEP
from gpuprof_nb._store.batch import Columns, take
from gpuprof_nb._views.reduce import BAR, make_bars
from gpuprof_nb._views.scene import PHASE_LANE, Look
from gpuprof_nb._views.step_split import COLOURS, MOST_COLUMNS, PARTS, Split

FIRST_NAME = -90  # the codes of the phases' names go on downwards, between those of regions and of lines
_STEP, _NEITHER = len(PHASES), -1


class LiveSteps:
    def __init__(self) -> None:
        self._count = 0
        self._rows: Columns | None = None  # of the latest steps and their phases
        self.heading: list[str] | None = None  # until there is a span
        self.sheet: dict[str, Any] | None = None

    def advance(self, spans: Columns, sites: list[Site]) -> np.ndarray:
        """Returns the new phases' bars."""
        if not len(spans["id"]):
            return np.empty(0, BAR)
        self.heading = self.heading or []
        codes, rows = np.unique(spans["site"], return_inverse=True)
        parts = np.array([_part(sites[code]) for code in codes.tolist()])[rows]
        new = take(spans | {"part": parts}, parts != _NEITHER)
        self._count += int(np.count_nonzero(parts == _STEP))
        self._rows = (
            {name: np.append(own, new[name]) for name, own in self._rows.items()} if self._rows else new
        )
        if self._count and len(new["id"]):
            split = self._latest(self._rows, sites)
            note = f"The latest {len(split.number)} steps." * (self._count > MOST_COLUMNS)
            self.sheet = {"rows": split.rows(), "words": 1, "chart": split.chart(), "note": note}
            self.heading = split.heading(self._count)
        new, none = take(new, new["part"] != _STEP), np.array(-1)
        times = new["start_ns"], new["end_ns"]
        return make_bars(np.array(PHASE_LANE[0]), FIRST_NAME - new["part"], none, *times, none)

    def _latest(self, rows: Columns, sites: list[Site]) -> Split:
        steps = np.flatnonzero(rows["part"] == _STEP)[-MOST_COLUMNS:]
        parents = np.append(rows_by_id(rows["id"], rows["parent"]), -1)
        own_ns = np.append(rows["end_ns"] - rows["start_ns"], 0)
        np.subtract.at(own_ns, parents[:-1], own_ns[:-1].copy())
        columns = np.full(len(parents), -1)
        columns[steps] = np.arange(len(steps))
        for _ in PHASES:  # one may lie within another
            columns = np.where(columns < 0, columns[parents], columns)
        ns, kept = np.zeros((len(PARTS), len(steps)), np.int64), np.flatnonzero(columns >= 0)
        np.add.at(ns, (rows["part"][kept], columns[kept]), np.maximum(own_ns[kept], 0))
        self._rows = take(rows, kept)
        labels = np.array([sites[code].name or STEP for code in rows["site"][steps].tolist()])
        return Split(labels, np.arange(self._count - len(steps), self._count), ns)


def _part(site: Site) -> int:
    if site.kind == PHASE and site.name in PHASES:
        return PHASES.index(site.name)
    return _STEP if site.kind == STEP else _NEITHER


def look_of(name: int) -> Look | None:
    return (PHASES[part], COLOURS[part]) if 0 <= (part := FIRST_NAME - name) < len(PHASES) else None

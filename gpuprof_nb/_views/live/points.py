"""The live view's part for what the user's code reports: lanes of regions, and series."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuprof_nb._analysis.progress_series import DEEPEST, ProgressSeries
from gpuprof_nb._analysis.reported import Reported, reported_series
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._store.batch import Columns
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views import labels
from gpuprof_nb._views.reduce import make_bars
from gpuprof_nb._views.scene import HELD, OTHERS, REGIONS, Look, as_points, region_lanes

_MOST_NAMES, _MOST_OPEN = 24, 24
_FIRST_NAME = HELD - 1  # the codes of regions' names go on downwards


class LivePoints:
    def __init__(self, interval_ns: int) -> None:
        self._point_names: list[str] = []
        self._pace = ProgressSeries(self._point_names, interval_ns)
        self._codes: dict[int, int] = {}  # of names: from the store's to the plot's
        self._depths = 0
        self._series: dict[tuple[int, int, int], tuple[str, Metric]] = {}

    @property
    def series(self) -> list[tuple[str, Metric]]:
        return [self._series[place] for place in sorted(self._series)]

    @property
    def lanes(self) -> list[tuple[int, str]]:
        return region_lanes(min(self._depths, DEEPEST))

    def look_of(self, name: int) -> Look:
        if name == REGIONS:
            return labels.REGIONS_LOOK
        if name == OTHERS:
            return labels.OTHERS_LOOK
        position = _FIRST_NAME - name
        return labels.region_look(self._point_names[list(self._codes)[position]], position)

    def advance(
        self, snapshot: Snapshot, new: dict[str, Columns], until_ns: int, derived: Iterable[Reported] = ()
    ) -> dict[tuple[str, str], np.ndarray]:
        """The new points of each series."""
        self._point_names += snapshot.point_names[len(self._point_names) :]
        reported = [*reported_series(self._pace, new, snapshot.counters, until_ns), *derived]
        self._series |= {one.place: (one.device, one.metric) for one in reported}
        names, firsts = np.unique(new["arrivals"]["name"], return_index=True)
        for name in names[np.argsort(firsts)].tolist():
            if len(self._codes) < _MOST_NAMES:
                self._codes.setdefault(name, _FIRST_NAME - len(self._codes))
        for passes in (self._pace.open, self._pace.ended):
            self._depths = max(self._depths, int(passes.depth.max(initial=-1)) + 1)
        return {(one.device, one.metric.name): as_points(one.times, one.values) for one in reported}

    def bars(self) -> np.ndarray:
        """Of the passes that ended in the last `advance`."""
        ended = self._pace.ended.take(self._pace.ended.depth < DEEPEST)
        none = np.full(len(ended.id), -1)
        return make_bars(REGIONS - ended.depth, self._coded(ended.name), none, ended.start, ended.end, none)

    def unfinished(self) -> list[dict[str, Any]]:
        """The oldest open pass of each name, in each lane."""
        passes = self._pace.open.take(self._pace.open.depth < DEEPEST)
        names = self._coded(passes.name)
        rows = np.sort(np.unique(names * DEEPEST + passes.depth, return_index=True)[1])[:_MOST_OPEN]
        return [
            {"lane": REGIONS - depth, "name": text, "colour": colour, "since": start, "site": ""}
            for name, depth, start in zip(
                *(c[rows].tolist() for c in (names, passes.depth, passes.start)), strict=True
            )
            for text, colour in [self.look_of(name)]
        ]

    def _coded(self, names: np.ndarray) -> np.ndarray:
        distinct, rows = np.unique(names, return_inverse=True)
        return np.array([self._codes.get(name, REGIONS) for name in distinct.tolist()], np.int64)[rows]

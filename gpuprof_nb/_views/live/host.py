"""The live view's host lane: the line that one thread is on."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpuprof_nb._analysis.sample_runs import REACH, Runs
from gpuprof_nb._capture.sources import source_of
from gpuprof_nb._store.batch import Columns
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views import labels
from gpuprof_nb._views.host_lines import HostLines
from gpuprof_nb._views.reduce import make_bars
from gpuprof_nb._views.scene import HOST, Look

# The codes of lines go on downwards, below those of regions; and their sites upwards, above the store's.
FIRST_NAME, FIRST_SITE = -100, 2**31
_MOST_NAMES = 500


class LiveHost:
    def __init__(self, snapshot: Snapshot, thread: int) -> None:
        self._thread, self._period_ns = thread, snapshot.host_period_ns or 0
        self._lines = HostLines(snapshot.frames, partial(source_of, is_final=False))
        # The run that has not ended: its frame, its start and its newest sample.
        self._frame: int | None = None
        self._since_ns = self._latest_ns = 0

    def advance(self, samples: Columns) -> np.ndarray | None:
        """The bars of the runs that these samples end, if they end any."""
        own = samples["thread"] == self._thread
        times, frames = samples["time_ns"][own].tolist(), samples["stack"][own].tolist()
        if not times:
            return None
        frames = list(map(self._lines.frame_of, frames))
        if self._frame is None:
            self._frame, self._latest_ns = frames[0], times[0]
            self._since_ns = max(0, times[0] - self._period_ns // 2)
        times.insert(0, self._latest_ns)
        self._latest_ns, longest_ns = times[-1], 2 * REACH * self._period_ns
        if set(frames) == {self._frame} and all(b - a <= longest_ns for a, b in pairwise(times)):
            return None
        runs = Runs.of_samples(np.array([self._frame, *frames]), np.array(times), self._period_ns)
        runs.start[0] = self._since_ns
        self._frame, self._since_ns = runs.key.item(-1), runs.start.item(-1)
        ended = runs.take(slice(-1))
        names, lane = np.array([*map(self._name_of, ended.key.tolist())]), np.array(HOST)
        return make_bars(lane, names, FIRST_SITE + ended.key, ended.start, ended.end, np.array(-1))

    def _name_of(self, frame: int) -> int:
        return FIRST_NAME - min(self._lines.name_of(frame), _MOST_NAMES)

    def look_of(self, name: int) -> Look:
        if (position := FIRST_NAME - name) == _MOST_NAMES:
            return labels.OTHER_LINES_LOOK
        return self._lines.names.values[position], labels.colour_of(position, labels.LINE_COLOURS)

    def site_text(self, site: int) -> str:
        return self._lines.callers(site - FIRST_SITE)

    def unfinished(self) -> list[dict[str, Any]]:
        if self._frame is None:
            return []
        (name, colour), site = self.look_of(self._name_of(self._frame)), self._lines.callers(self._frame)
        span = {"since": self._since_ns, "until": self._latest_ns}
        return [{"lane": HOST, "name": name, "colour": colour, "site": site, **span}]

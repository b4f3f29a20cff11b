"""The counters of `activity`, worked out window by window while a session runs."""

import numpy as np

from gpuprof_nb._analysis.activity import Work, activity, peak_levels
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS
from gpuprof_nb._model.records import MISSING


class RunningActivity:
    """For one device. It keeps only the commands that can still touch a window, so its cost stays flat."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._done_until_ns = 0
        self._ended = self._in_flight = Work(*np.empty((len(Work._fields), 0), np.int64))
        self._level_times, self._levels = np.empty(0, np.int64), np.empty(0)
        self._has_times = False

    def commands(self, ended: Work, in_flight: Work) -> None:
        """Those that have ended since the last call, and all that have not."""
        self._ended, self._in_flight = self._ended.followed_by(ended), in_flight
        self._has_times = self._has_times or bool((ended.start_ns != MISSING).any())

    def buffer_levels(self, times: np.ndarray, levels: np.ndarray) -> None:
        self._level_times = np.concatenate([self._level_times, times])
        self._levels = np.concatenate([self._levels, levels])

    def advance(self, until_ns: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The ends of the whole windows that are new up to `until_ns`, and each metric's values in them."""
        edges = np.arange(self._done_until_ns, until_ns + 1, self._interval_ns)
        if len(edges) < 2 or not self._has_times:
            return edges[:0], {}
        self._done_until_ns = int(edges[-1])
        if len(self._ended.kind) or len(self._in_flight.kind):
            values = activity(self._ended.followed_by(self._in_flight), edges)
            lasts = np.maximum(self._ended.end_ns, self._ended.enqueued_ns)
            self._ended = self._ended.take(lasts >= edges[-1])
        else:  # an idle device costs next to nothing
            values = dict.fromkeys((metric.name for metric in FROM_COMMANDS), np.zeros(len(edges) - 1))
        if len(self._levels) == 1 and self._level_times[0] <= edges[0]:
            values[BUFFER_BYTES.name] = self._levels.repeat(len(edges) - 1)
        elif len(self._levels):
            values[BUFFER_BYTES.name] = peak_levels(self._level_times, self._levels, edges)
            current = max(0, int(np.searchsorted(self._level_times, edges[-1], "right")) - 1)
            self._level_times, self._levels = self._level_times[current:], self._levels[current:]
        return edges[1:], values

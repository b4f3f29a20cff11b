"""The order that queues and devices gave their commands."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._model.tables import plain, rows_of

Pairs = tuple[np.ndarray, np.ndarray]  # rows of commands, and the row that each one followed

# A clock fit that moves between two batches makes commands overlap by a hair.
_LEAST_OVERLAP = 0.01
_LEAST_OVERDUE_NS = 200_000


def run_together(starts: np.ndarray, ends: np.ndarray) -> bool:
    return bool((ends - starts).sum() > (1 + _LEAST_OVERLAP) * length(starts, ends))


def grouped(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)


class Devices:
    def __init__(self, timed: pd.DataFrame, host_devices: Collection[str]) -> None:
        self._timed = timed
        self._is_on_host = timed["device"].isin(host_devices).to_numpy()
        self._starts, self._ends = plain(timed["start_ns"]), plain(timed["end_ns"])
        self._in_time = np.lexsort((self._ends, self._starts))
        self._queue, self._queue_rows = codes_of(timed["device"], timed["queue"])

    def queue_order(self, unordered: dict[str, list[int]]) -> Pairs:
        queues = rows_of(self._timed[["device", "queue"]].iloc[self._queue_rows])
        free = {(device, queue) for device, own in unordered.items() for queue in own}
        in_order = np.array([queue is not None and (d, queue) not in free for d, queue in queues], bool)
        rows = self._in_time[np.argsort(self._queue[self._in_time], kind="stable")]
        later, earlier = rows[1:], rows[:-1]
        same = (self._queue[later] == self._queue[earlier]) & in_order[self._queue[later]]
        return later[same], earlier[same]

    def sharing(self, ready_ns: np.ndarray) -> Iterator[Pairs]:
        """`ready_ns` is when the host, its queue and its wait list would have let each command start."""
        timed = self._timed
        devices = codes_of(timed["device"])[0][self._in_time]
        works = (self._ends > self._starts)[self._in_time]
        # A GPU has engines of its own for copies, as a rule one for each direction.
        is_copy = (timed["kind"] == "copy").to_numpy()
        engines = np.where(is_copy, codes_of(timed["name"])[0], -1)
        for own in grouped(self._in_time[works], devices[works]):
            together = run_together(self._starts[own], self._ends[own])
            for rows in grouped(own, engines[own]) if together else [own]:
                if not (together and run_together(self._starts[rows], self._ends[rows])):
                    yield rows[1:], rows[:-1]
            if together:
                yield self._held_back(own, ready_ns[own])

    def ended_before(self, rows: np.ndarray) -> Pairs:
        """For commands that nothing else explains, so that a new queue is not pinned to its recorded time."""
        by_end = np.argsort(self._ends, kind="stable")
        ended = np.searchsorted(self._ends[by_end], self._starts[rows], "right")
        return rows[ended > 0], by_end[ended[ended > 0] - 1]

    def outlasted(self, rows: np.ndarray, began_ns: np.ndarray, returned_ns: np.ndarray) -> Pairs:
        """Which waits for `rows` went on until another command ended, and that command.

        Intel's CPU runtime has the waiting thread run whatever is queued, on any queue. On a GPU, whose
        other queues end commands all the time, only the same queue counts.
        """
        by_end = np.argsort(self._ends, kind="stable")
        last = by_end[np.searchsorted(self._ends[by_end], returned_ns, "right") - 1]
        late, overdue = (
            returned_ns - self._ends[last],
            self._ends[last] - np.maximum(self._ends[rows], began_ns),
        )
        related = (self._queue[last] == self._queue[rows]) | (self._is_on_host[last] & self._is_on_host[rows])
        queued = related & (plain(self._timed["enqueued_ns"])[last] <= began_ns)
        found = np.flatnonzero(queued & (late >= 0) & (overdue > _LEAST_OVERDUE_NS + 4 * late))
        return found, last[found]

    def _held_back(self, rows: np.ndarray, ready_ns: np.ndarray) -> Pairs:
        """Those that were ready, yet started only when another one had ended and made room."""
        by_end = rows[np.argsort(self._ends[rows], kind="stable")]
        starts = self._starts[rows]
        previous = by_end[np.searchsorted(self._ends[by_end], starts, "right") - 1]
        freed = self._ends[previous]
        held = (freed <= starts) & (starts - freed < freed - ready_ns)
        return rows[held], previous[held]

"""A timeline's lanes, in a group for each worker."""

from collections.abc import Iterable, Sequence

import numpy as np

from gpuprof_nb._model.workers import NOTEBOOK, STRIDE, titled
from gpuprof_nb._views.scene import BUILDS, COLLECTIVES, REGIONS, WAITS

# Past this many workers, a heat map takes the place of their lanes.
MOST_GROUPS = 8
HIDDEN = -15  # the lane of what is not drawn
# A group's lanes, from the top down. As in any timeline, only the queues' codes are not negative.
_SLOTS = ("regions", "regions", "queue", "queue", "other queues", "collectives", "waits", "compiling")
_FIRST_QUEUE, _LAST_QUEUE, _COLLECTIVES, _WAITS, _BUILDS = 2, 4, 5, 6, 7
_LONGEST_NAME = 13


def are_many(names: Sequence[str]) -> bool:
    return len(names) - (NOTEBOOK in names[:1]) > MOST_GROUPS


def _host_code(workers: np.ndarray, slots: np.ndarray) -> np.ndarray:
    return np.asarray(HIDDEN - 1 - (workers * len(_SLOTS) + slots))


class WorkerLanes:
    def __init__(self) -> None:
        self._queues: dict[int, list[int | None]] = {}  # by worker: those that have lanes of their own

    def of_queue(self, worker: int, queue: int | None) -> int:
        if queue == COLLECTIVES:
            return worker * len(_SLOTS) + _COLLECTIVES
        own = self._queues.setdefault(worker, [])
        if queue not in own and len(own) < _LAST_QUEUE - _FIRST_QUEUE:
            own.append(queue)
        return worker * len(_SLOTS) + (_FIRST_QUEUE + own.index(queue) if queue in own else _LAST_QUEUE)

    @staticmethod
    def of_host(workers: np.ndarray, lanes: np.ndarray) -> np.ndarray:
        """From the lanes that waits, compilations and regions have in one process's timeline."""
        slots = np.select([lanes == WAITS, lanes == BUILDS], [_WAITS, _BUILDS], REGIONS - lanes)
        is_too_deep = lanes <= REGIONS - _FIRST_QUEUE
        return np.where(is_too_deep | (workers < 0), HIDDEN, _host_code(workers, slots))

    def labels(
        self, used: Iterable[int], shown: Sequence[int], names: Sequence[str]
    ) -> tuple[list[tuple[int, str]], dict[int, str]]:
        """The lanes from the top down, with a group's first one named after its worker; and whose each is."""
        places = {code: divmod(code if code >= 0 else HIDDEN - 1 - code, len(_SLOTS)) for code in used}
        places.pop(HIDDEN, None)
        # A worker that did nothing has an empty lane, since that may be the very fault.
        for idle in set(shown) - {worker for worker, _ in places.values()}:
            if names[idle] != NOTEBOOK or len(shown) == 1:
                places[HIDDEN - 1 - idle * len(_SLOTS)] = idle, 0
        lanes: list[tuple[int, str]] = []
        workers, above = {}, None
        for code in sorted(places, key=places.__getitem__):
            worker, slot = places[code]
            label = _SLOTS[slot]
            if label == "queue" and (queue := self._queues[worker][slot - _FIRST_QUEUE]) is not None:
                label += f" {queue % STRIDE}"
            lanes.append((code, label if worker == above else short_name(names[worker])))
            workers[code], above = titled(names[worker]), worker
        return lanes, workers


def short_name(name: str) -> str:
    """For an axis. Dask names a worker by its address, unless it is told otherwise."""
    name = titled(name) if name[:1].isdigit() and len(name) < 7 else name
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]

"""A region around work that one thread prepares and another runs."""

from threading import get_ident
from time import perf_counter_ns

from gpuprof_nb._capture.points import calls
from gpuprof_nb._model.records import MISSING


class TaskRegion:
    """From now on it is the innermost region of this context, and of copies of it. It has no parent."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.id = calls._new_id()
        calls._enter(self.id)

    def arrive(self, time_ns: int) -> None:
        if (box := calls.inbox) is not None:
            box.arrivals.extend((time_ns, self._name, get_ident(), self.id, MISSING))

    def depart(self) -> None:
        if (box := calls.inbox) is not None:
            box.departures.extend((perf_counter_ns(), self.id))

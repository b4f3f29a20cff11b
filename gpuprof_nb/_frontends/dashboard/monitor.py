"""A session that outlives the cell which started it, and knows when each cell ran."""

from dataclasses import replace
from typing import Any

from IPython.core.getipython import get_ipython

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._api.session import Session


class Monitor:
    def __init__(self, interval: str, metrics: str) -> None:
        self.session = Session(interval, metrics, children=False)  # its lanes and cells are of one process
        # An external profiler shows nothing until the end, and would keep cells from using it.
        self.session._backends = [replace(backend, external=None) for backend in self.session._backends]
        self.session.start()
        assert self.session._running is not None
        self.running = self.session._running
        self.running.origin = "monitor"
        shell: Any = get_ipython()
        self._shell = shell
        self._depth = 0  # cells can run cells
        self._hooks = {} if shell is None else {"pre_run_cell": self._before, "post_run_cell": self._after}
        for event, hook in self._hooks.items():
            self._shell.events.register(event, hook)

    def stop(self) -> Profile:
        for event, hook in self._hooks.items():
            self._shell.events.unregister(event, hook)
        return self.session.stop()

    def _before(self, info: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            # IPython's own count is raised before this event in some releases, and after it in others.
            count = len(self._shell.history_manager.input_hist_raw) if info.store_history else None
            self.running.store.begin_cell(count)

    def _after(self, result: Any) -> None:
        # The cell that started the monitor ends without having begun.
        if self._depth == 1:
            self.running.store.end_cell(result.execution_count)
        self._depth = max(0, self._depth - 1)

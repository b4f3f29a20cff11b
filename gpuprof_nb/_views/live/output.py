"""A profile's place in a cell's output: live while the cell runs, then a result that can be saved."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from IPython.core.getipython import get_ipython

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views.live.jupyter import JupyterCell
from gpuprof_nb._views.live.marimo import MarimoCell, is_in_marimo

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording
    from gpuprof_nb._views.live.widget import Channel

# Each holds its profile. Older results fall back to their pictures.
_interactive: Recent[Channel] = Recent(most=32, most_bytes=500_000_000)


class Output:
    def __init__(self) -> None:
        self._cell: JupyterCell | MarimoCell | None = None
        if is_in_marimo():
            self._cell = MarimoCell()
        elif getattr(shell := get_ipython(), "kernel", None) is not None:
            self._cell = JupyterCell(shell)
        self._channel: Channel | None = None
        self._failure: str | None = None

    def open_live(self) -> bool:
        """False where there can be no live view."""
        if self._cell is None or (channel := self._open_channel(live=True)) is None:
            return False
        self._cell.show_live(channel)
        return True

    def keep_place(self) -> None:
        """For a result that has no live view before it."""
        if isinstance(self._cell, JupyterCell):
            self._cell.keep_place()

    def follow(self, metrics: list[Metric], interval_ns: int) -> Callable[[Snapshot, int], None]:
        """The function that sends one live update. Call this on the cell's thread."""
        assert self._channel is not None
        return self._channel.follow(metrics, interval_ns, thread=threading.get_ident())

    def finish(self, recording: Recording | None) -> None:
        """Show the result. With None, as when the start was interrupted, only take the live view away."""
        from gpuprof_nb._views.result.explorer import Explorer
        from gpuprof_nb._views.static.html import as_html
        from gpuprof_nb._views.static.text import as_text

        if recording is None:
            if self._cell is not None and self._channel is not None:
                self._cell.show_nothing()
                self._channel.dispose()
        elif self._cell is None:
            print(as_text(Explorer(recording)))
        elif not (isinstance(self._cell, MarimoCell) and self._cell.has_shown(recording)):
            channel = self._open_channel(live=False)
            if self._failure is not None and self._failure not in recording.notes:
                recording.notes.append(self._failure)
            explorer = Explorer(recording)
            html = as_html(explorer, "" if channel is None else channel.run)
            # First, so that what is on the screen is always in the notebook too.
            self._cell.show_result({"text/html": html, "text/plain": as_text(explorer)}, channel)
            if channel is not None:
                channel.finish(explorer)
                for old in _interactive.add(channel, recording.size_bytes):
                    old.dispose()

    def _open_channel(self, live: bool) -> Channel | None:
        if self._channel is None and self._failure is None:
            try:
                from gpuprof_nb._views.live.widget import Channel

                self._channel = Channel(live)
            except Exception as error:
                self._failure = f"The interactive view could not start ({type(error).__name__}: {error})."
        return self._channel

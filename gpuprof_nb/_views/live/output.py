"""A profile's place in a cell's output: live while the cell runs, then a result that can be saved."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views.live.clear_output_hook import ClearingWatch

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording
    from gpuprof_nb._views.live.widget import Channel
    from gpuprof_nb._views.result.explorer import Explorer

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Each holds its profile. Older results fall back to their pictures.
_interactive: Recent[Channel] = Recent(most=32, most_bytes=500_000_000)


class Output:
    def __init__(self) -> None:
        self._shell: Any = get_ipython()
        self._in_notebook = getattr(self._shell, "kernel", None) is not None
        self._channel: Channel | None = None
        self._handle: DisplayHandle | None = None
        self._clearing: ClearingWatch | None = None
        self._failure: str | None = None

    def open_live(self) -> bool:
        """False where there can be no live view."""
        if not self._in_notebook or (channel := self._open_channel(live=True)) is None:
            return False
        view = {"version_major": 2, "version_minor": 1, "model_id": channel.model_id}
        self._handle = DisplayHandle()
        self._handle.display({_WIDGET_VIEW: view, "text/plain": "gpuprof: profiling…"}, raw=True)
        self._clearing = ClearingWatch(self._shell.display_pub)
        return True

    def follow(self, metrics: list[Metric], interval_ns: int) -> Callable[[Snapshot, int], None]:
        """The function that sends one live update. Call this on the cell's thread."""
        assert self._channel is not None
        return self._channel.follow(metrics, interval_ns, thread=threading.get_ident())

    def finish(self, recording: Recording | None) -> None:
        """Show the result. With None, as when the start was interrupted, only take the live view away."""
        from gpuprof_nb._views.result.explorer import Explorer
        from gpuprof_nb._views.static.html import as_html
        from gpuprof_nb._views.static.text import as_text

        if self._clearing is not None:
            self._clearing.stop()
        if recording is None:
            self._show({"text/plain": ""})
            if self._channel is not None:
                self._channel.dispose()
        elif not self._in_notebook:
            print(as_text(Explorer(recording)))
        else:
            explorer = Explorer(recording)
            run = self._send_final(explorer)
            if self._failure is not None and self._failure not in recording.notes:
                recording.notes.append(self._failure)
            # No widget in this bundle: a reopened notebook would choose it, and find no model.
            self._show({"text/html": as_html(explorer, run), "text/plain": as_text(explorer)})

    def _open_channel(self, live: bool) -> Channel | None:
        if self._channel is None and self._failure is None:
            try:
                from gpuprof_nb._views.live.widget import Channel

                self._channel = Channel(live)
            except Exception as error:
                self._failure = f"The interactive view could not start ({type(error).__name__}: {error})."
        return self._channel

    def _send_final(self, explorer: Explorer) -> str:
        if (channel := self._open_channel(live=False)) is None:
            return ""
        channel.finish(explorer)
        for old in _interactive.add(channel, explorer.recording.size_bytes):
            old.dispose()
        return str(channel.run)

    def _show(self, bundle: dict[str, str]) -> None:
        if self._handle is None:
            DisplayHandle().display(bundle, raw=True)
        elif self._clearing is not None and self._clearing.cleared:
            # `clear_output()` in the cell took the live view with it, so the result needs a new place.
            self._handle.update({"text/plain": ""}, raw=True)
            DisplayHandle().display(bundle, raw=True)
        else:
            show = partial(self._handle.update, bundle, raw=True)
            show()
            if self._channel is not None:
                self._channel.show_again = show

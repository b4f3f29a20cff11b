"""Showing a profile under a marimo cell. marimo saves no outputs, so the widget is all there is."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording
    from gpuprof_nb._views.live.slot import Bundle
    from gpuprof_nb._views.live.widget import Channel

_PID = os.getpid()  # a forked child must not write to its parent's notebook
_live_in: WeakKeyDictionary[Channel, object] = WeakKeyDictionary()  # the cell of each live view


def is_in_marimo() -> bool:
    marimo = sys.modules.get("marimo")
    return marimo is not None and os.getpid() == _PID and bool(marimo.running_in_notebook())


class MarimoCell:
    def __init__(self) -> None:
        self._marimo: Any = sys.modules["marimo"]
        self._cell = self._marimo.defs(), self._marimo.refs()  # no two cells define the same name

    def has_shown(self, recording: Recording) -> bool:
        """As when `show()` follows the `with` block."""
        return any(one.shows(recording) and cell == self._cell for one, cell in list(_live_in.items()))

    def show_live(self, channel: Channel) -> None:
        _live_in[channel] = self._cell
        self._marimo.output.append(channel)

    def show_nothing(self) -> None:
        """Closing the widget empties its place."""

    def show_result(self, bundle: Bundle, channel: Channel | None) -> None:
        if channel is None or channel not in _live_in:
            self._marimo.output.append(channel or self._marimo.Html(bundle["text/html"]))

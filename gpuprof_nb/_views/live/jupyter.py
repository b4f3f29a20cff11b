"""Showing a profile under a Jupyter cell.

The output is HTML from the start, and the widget's script finds it in the page. An output that named the
widget would be saved with the notebook, and would open as "model not found".
"""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.display import display

from gpuprof_nb._views.live.slot import Bundle, Slot

if TYPE_CHECKING:
    from gpuprof_nb._views.live.widget import Channel

_NO_RESULT = "gpuprof has no result yet. It comes when the cell ends, unless the kernel stops first."
_NOTHING: Bundle = {"text/plain": ""}
_last_counts: dict[str, int] = {}  # of each cell's newest execution with a profile, by the cell's id


class JupyterCell:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._slot: Slot | None = None
        self._cell = _running_cell(shell)
        if self._cell is not None:
            _last_counts[self._cell["id"]] = self._cell["count"]

    def show_live(self, channel: Channel) -> None:
        bundle: Bundle = {
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore gpuprof-result">'
            f'<gpuprof-plot data-run="{channel.run}" data-waiting>'
            f'<div class="gpuprof-picture">{_NO_RESULT}</div></gpuprof-plot></div>',
            "text/plain": _NO_RESULT,
        }
        # Colab and VS Code run a widget's script only for an output that names it.
        if "google.colab" in sys.modules or "__vsc_ipynb_file__" in self._shell.user_ns:
            view = {"version_major": 2, "version_minor": 1, "model_id": channel.model_id}
            bundle["application/vnd.jupyter.widget-view+json"] = view
        self._slot = Slot(self._shell.display_pub, bundle)

    def keep_place(self) -> None:
        """A new output at the end would set off a `clear_output(wait=True)`, and take the cell's last one."""
        self._slot = Slot(self._shell.display_pub, _NOTHING)

    def show_nothing(self) -> None:
        if self._slot is not None:
            self._slot.fill(_NOTHING)

    def show_result(self, bundle: Bundle, channel: Channel | None) -> None:
        if self._slot is None:
            display(bundle, raw=True)
        else:
            self._slot.fill(bundle)
        if channel is not None:
            channel.show_again = None if self._slot is None else partial(self._slot.fill, bundle)
            channel.output = partial(self._output, bundle)

    def _output(self, bundle: Bundle) -> dict[str, Any]:
        """For a page that missed it, and puts it in the notebook itself."""
        is_current = self._cell is not None and _last_counts[self._cell["id"]] == self._cell["count"]
        was_cleared = self._slot is not None and self._slot.was_cleared
        return {"data": bundle, "cell": self._cell if is_current else None, "wasCleared": was_cleared}


def _running_cell(shell: Any) -> dict[str, Any] | None:
    """None if the front end does not name it, or if its output is captured."""
    execution = getattr(shell.displayhook, "exec_result", None)
    match getattr(shell, "parent_header", None), getattr(execution, "execution_count", None):
        case {"metadata": {"cellId": str(cell)}, "content": {"code": source}}, int(count):
            if hasattr(shell.display_pub, "session"):
                return {"id": cell, "source": source, "count": count}
    return None

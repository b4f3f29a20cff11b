"""The table of the cells that were monitored, in which a click chooses one."""

import re
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from gpuprof_nb._analysis.cells import by_cell
from gpuprof_nb._backends.machine import THIS_PROCESS
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.text import encodable
from gpuprof_nb._views.labels import duration_text
from gpuprof_nb._views.live.bundle import script
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.scene import Message

_MOST_ROWS, _LONGEST_CODE = 200, 40
_HEADINGS = ("first line", "elapsed", "device time", "launches", "device idle")


class CellTable(anywidget.AnyWidget):
    # A widget's module can import nothing, so it comes after what it needs.
    _esm = re.sub(r"(?m)^import .*", "", "".join(map(script, ("dom.js", "keys.js", "cell_table.js"))))
    headings = traitlets.Tuple(_HEADINGS).tag(sync=True)
    rows: Any = traitlets.List().tag(sync=True)  # each begins with its key, which is its start as text
    chosen = traitlets.Unicode().tag(sync=True)

    def list_cells(self, recording: Recording | None) -> None:
        """The longest, in the order in which they ran."""
        self.rows = [] if recording is None or recording.cells.empty else _rows(recording)
        if self.chosen not in [key for key, *_ in self.rows]:
            self.chosen = ""


class CellExplorer(Explorer):
    """Its view opens with the cell of this key selected, if there is one."""

    cell = ""

    def message(self) -> Message:
        content, buffers = super().message()
        spans = (span for _, *span in content["cells"] if str(span[0]) == self.cell)
        return content | {"chosenCell": next(spans, None)}, buffers


def _rows(recording: Recording) -> list[list[str]]:
    table = by_cell(recording).assign(start_ns=sorted(recording.cells["start_ns"]))
    shown = rows_of(table.nlargest(_MOST_ROWS, "elapsed_ns").sort_index())
    return [
        [
            *(str(start_ns), f"In[{count or ' '}]", _first_line(recording, count)),
            *(*map(duration_text, times), f"{launches:,}", duration_text(idle_ns)),
        ]
        for count, *times, launches, idle_ns, start_ns in shown
    ]


def _first_line(recording: Recording, count: int | None) -> str:
    """Another notebook's counts mean other cells."""
    shell: Any = get_ipython()
    if shell is None or not count or recording.process != THIS_PROCESS:
        return ""
    lines = "".join(shell.history_manager.input_hist_raw[count : count + 1]).splitlines()
    line = next((line.strip() for line in lines if line.strip() and not line.startswith(("%%", "#"))), "")
    return str(encodable(line if len(line) <= _LONGEST_CODE else f"{line[: _LONGEST_CODE - 1]}…"))

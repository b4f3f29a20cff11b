"""The table of the cells that were monitored."""

from gpuprof_nb._analysis.cells import by_cell
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_count
from gpuprof_nb._views.labels import TOP_ROWS, duration_text
from gpuprof_nb._views.static import html

_HEADINGS = ("cell", "elapsed", "device time", "launches", "device idle")


def cells_html(recording: Recording) -> str:
    """The longest, in the order in which they ran."""
    if recording.cells.empty:
        return ""
    table = by_cell(recording)
    rows = [
        (f"In[{count or ' '}]", *map(duration_text, times), f"{launches:,}", duration_text(idle_ns))
        for count, *times, launches, idle_ns in rows_of(table.nlargest(TOP_ROWS, "elapsed_ns").sort_index())
    ]
    more = [f"and {format_count(len(table) - len(rows), 'more cell')} in by_cell()"] * (
        len(table) > len(rows)
    )
    return html.wrapped(html.table(_HEADINGS, rows, 1) + html.remarks(more))

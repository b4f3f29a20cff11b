"""The result as plain HTML: it needs no kernel, no script and no trust."""

from base64 import b64encode
from html import escape

from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_count
from gpuprof_nb._views.labels import TopRow
from gpuprof_nb._views.picture import as_svg
from gpuprof_nb._views.scene import Scene, scene_of, top_rows
from gpuprof_nb._views.text import HEADINGS, shown_notes


def _row(tag: str, cells: list[str]) -> str:
    aligned = (
        f'<{tag} style="text-align:{"left" if i < 2 else "right"}">{cell}</{tag}>'
        for i, cell in enumerate(cells)
    )
    return f"<tr>{''.join(aligned)}</tr>"


def _table(rows: list[TopRow]) -> str:
    body = (
        _row("td", [f'<span style="color:{colour}">■</span> {escape(name)}', *map(escape, cells)])
        for colour, name, *cells in rows
    )
    return (
        f'<table class="gpuprof-top"><thead>{_row("th", list(HEADINGS))}</thead>'
        f"<tbody>{''.join(body)}</tbody></table>"
    )


def as_html(recording: Recording, scene: Scene | None = None, run: str = "") -> str:
    """While the widget `run` lives, its script swaps the picture for the interactive plot."""
    scene = scene or scene_of(recording)
    rows, more = top_rows(recording)
    picture = b64encode(as_svg(scene).encode()).decode()
    title = " · ".join([scene.headline, *list(scene.device_names.values())[:4]])
    remarks = [f"and {format_count(more, 'more row')} in summary()"] if more else []
    remarks += shown_notes(recording)
    # Without the first two classes, Jupyter would typeset whatever stands between dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore gpuprof-result"><gpuprof-plot data-run="{run}">'
        f'<div class="gpuprof-picture"><div><b>gpuprof</b> {escape(title)}</div>'
        f'<img alt="Timeline of device commands, and counters" style="max-width:100%" '
        f'src="data:image/svg+xml;base64,{picture}"></div></gpuprof-plot>'
        + (f'<div style="overflow-x:auto">{_table(rows)}</div>' if rows else "")
        + "".join(f'<div class="gpuprof-note">{escape(remark)}</div>' for remark in remarks)
        + "</div>"
    )

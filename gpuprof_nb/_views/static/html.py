"""The result as plain HTML: it needs no kernel, no script and no trust."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from gpuprof_nb._views import labels
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.result.memory import Section, notable
from gpuprof_nb._views.result.tables import PROGRESS_HEADINGS, WORKER_HEADINGS, FindingText
from gpuprof_nb._views.static.picture import as_svg
from gpuprof_nb._views.static.text import (
    HEADINGS,
    LINE_HEADINGS,
    kernel_counter_rows,
    line_rows,
    more_remarks,
    sheet_tables,
    shown_notes,
)


def wrapped(content: str) -> str:
    # Without the first two classes, Jupyter would typeset whatever stands between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore gpuprof-result">{content}</div>'


def image(svg: str, description: str) -> str:
    """Jupyter strips inline SVG from an untrusted notebook."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return f'<img alt="{description}" style="max-width:100%" src="{source}">'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], words: int = 2) -> str:
    """Of cells that are HTML already. The first `words` columns are words, and the rest figures."""

    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * words + ["right"] * len(cells)
        aligned = (f'<{tag} style="text-align:{sides[i]}">{cell}</{tag}>' for i, cell in enumerate(cells))
        return f"<tr>{''.join(aligned)}</tr>"

    return (
        f'<div style="overflow-x:auto"><table class="gpuprof-top"><thead>{row("th", headings)}</thead>'
        f"<tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table></div>"
    )


def lead(sentence: str) -> str:
    return f"<p><b>{escape(sentence)}</b></p>"


def remarks(sentences: Iterable[str]) -> str:
    return "".join(f'<div class="gpuprof-note">{escape(sentence)}</div>' for sentence in sentences)


def findings_html(findings: Iterable[FindingText], style: str = "gpuprof-finding") -> str:
    return "".join(
        f'<p class="{style}"><b>{escape(title)}</b> {escape(detail)}<br>'
        f"{escape(evidence)} <i>{escape(advice)}</i></p>"
        for title, detail, evidence, advice in findings
    )


def sections_html(sections: Iterable[Section]) -> str:
    return "".join(
        f"<p><b>{escape(one.title)}</b></p>"
        + (table(one.headings, [list(map(escape, row)) for row in one.rows], one.words) if one.rows else "")
        + remarks(one.remarks)
        for one in sections
    )


def as_html(explorer: Explorer, run: str = "") -> str:
    """While the widget `run` lives, its script swaps all this for the interactive view."""
    scene = explorer.overview
    title = " · ".join(filter(None, [scene.headline, labels.devices_text(scene.device_names)]))
    rows = [
        [f'<span style="color:{colour}">■</span> {escape(name)}', *map(escape, cells)]
        for _, (colour, name, *cells) in explorer.top[: labels.TOP_ROWS]
    ]
    points = [list(map(escape, row)) for row in explorer.progress[: labels.TOP_ROWS]]
    workers = [list(map(escape, row)) for row in explorer.workers[: labels.TOP_ROWS]]
    lines = [list(map(escape, row)) for row in line_rows(explorer.recording)]
    read = [list(map(escape, row)) for row in kernel_counter_rows(explorer.recording)]
    sheets = (
        table(own[0], (list(map(escape, row)) for row in own[1:]), words) + remarks(said)
        for own, words, said in sheet_tables(explorer)
    )
    heat = None if explorer.timeline.heat is None else explorer.timeline.heat.between(0, scene.elapsed_ns)
    return wrapped(
        f'<gpuprof-plot data-run="{run}"><div class="gpuprof-picture">'
        f"<div><b>gpuprof</b> {escape(title)}</div>"
        + image(as_svg(scene, heat), "Timeline of device commands, and counters")
        + findings_html(explorer.findings[: labels.TOP_FINDINGS])
        + findings_html(explorer.what_if.best, "gpuprof-best")
        + "".join(sheets)
        + (table(HEADINGS, rows) if rows else "")
        + (table(LINE_HEADINGS, lines) if lines else "")
        + (table(read[0], read[1:], 1) if read else "")
        + (table(PROGRESS_HEADINGS, points, 1) if points else "")
        + (table(WORKER_HEADINGS, workers) if workers else "")
        + sections_html(notable(explorer.memory))
        + remarks([*more_remarks(explorer), *shown_notes(explorer.recording)])
        + "</div></gpuprof-plot>"
    )

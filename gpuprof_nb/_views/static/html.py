"""The result as plain HTML: it needs no kernel, no script and no trust."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

from gpuprof_nb._views import labels
from gpuprof_nb._views.lead import pages
from gpuprof_nb._views.markup import folded, styled
from gpuprof_nb._views.notes import notes_html
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.result.memory import Section, notable
from gpuprof_nb._views.result.tables import PROGRESS_HEADINGS, WORKER_HEADINGS, FindingText
from gpuprof_nb._views.static.picture import WIDEST, as_svg, folded_counters
from gpuprof_nb._views.static.text import (
    HEADINGS,
    LINE_HEADINGS,
    kernel_counter_rows,
    more_remarks,
    sheet_tables,
)


def wrapped(content: str) -> str:
    # Without the first two classes, Jupyter would typeset whatever stands between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore gpuprof-result">{content}</div>'


def image(svg: str, description: str) -> str:
    """Jupyter strips inline SVG from an untrusted notebook."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    # One that stretches has no size of its own.
    stretches = re.match(r'<svg [^>]*width="100%" height="(\d+)"', svg)
    size = (
        f' width="{WIDEST}" style="max-width:100%;height:{stretches[1]}px"'
        if stretches
        else ' style="max-width:100%"'
    )
    return f'<img alt="{description}"{size} src="{source}">'


def _breakable(html: str) -> str:
    is_long = re.search(r"\S{20}", re.sub("<[^>]*>", "", html))
    return styled(html, "word-break:break-all") if is_long else html


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], words: int = 2) -> str:
    """Of cells that are HTML already. The first `words` columns are words, and the rest figures."""

    def cell(tag: str, html: str, is_word: bool) -> str:
        """In a narrow window, long names and pairs of figures wrap, so that all stays in sight."""
        if is_word:
            return f'<{tag} style="text-align:left">{_breakable(html)}</{tag}>'
        is_whole = tag == "td" and " → " not in html
        return f'<{tag} style="text-align:right{";white-space:nowrap" * is_whole}">{html}</{tag}>'

    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(cell(tag, one, i < words) for i, one in enumerate(cells))}</tr>"

    return (
        f'<div style="overflow-x:auto"><table class="gpuprof-top"><thead>{row("th", headings)}</thead>'
        f"<tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table></div>"
    )


def lead(sentence: str) -> str:
    return f"<p><b>{escape(sentence)}</b></p>"


def remarks(sentences: Iterable[str]) -> str:
    return "".join(f'<div class="gpuprof-note">{escape(sentence)}</div>' for sentence in sentences)


def findings_html(findings: Iterable[FindingText]) -> str:
    return "".join(
        f'<p class="gpuprof-finding"><b>{escape(title)}</b> {escape(detail)}<br>'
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
    lines = [list(map(escape, row)) for row in explorer.host_lines]
    read = [list(map(escape, row)) for row in kernel_counter_rows(explorer.recording)]
    sheets = (
        table(own[0], (list(map(escape, row)) for row in own[1:]), words) + remarks(said)
        for own, words, said in sheet_tables(explorer)
    )
    heat = None if explorer.timeline.heat is None else explorer.timeline.heat.between(0, scene.elapsed_ns)
    memory = sections_html(notable(explorer.memory))
    plots = folded_counters(scene)  # with no indent, so that they keep the timeline's axis
    counters = plots and folded("Counters", image(plots, "Counters over time"), "gpuprof-curves", indent_px=0)
    is_out_of_memory = explorer.recording.holders is not None
    tables = (
        "".join(sheets)
        + (table(HEADINGS, rows) if rows else "")
        + (table(LINE_HEADINGS, lines) if lines else "")
        + (table(read[0], read[1:], 1) if read else "")
        + (table(PROGRESS_HEADINGS, points, 1) if points else "")
        + (table(WORKER_HEADINGS, workers) if workers else "")
        + ("" if is_out_of_memory else memory)
        + remarks(more_remarks(explorer))
    )
    return wrapped(
        f'<gpuprof-plot data-run="{run}"><div class="gpuprof-picture">'
        f"<div><b>gpuprof</b> {escape(title)}</div>"
        + pages.as_html(explorer.lead, labels.TOP_FINDINGS)
        + (memory if is_out_of_memory else "")
        + image(as_svg(scene, heat), "Timeline of the host and the devices")
        + (counters or "")
        + (tables and folded("Tables", tables, "gpuprof-tables"))
        + notes_html(explorer.notes)
        + "</div></gpuprof-plot>"
    )

"""A comparison as text, HTML with a plot, Markdown and JSON."""

import json
import re
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from gpuprof_nb._analysis.comparison.pair import Pair
from gpuprof_nb._analysis.comparison.side import ELAPSED
from gpuprof_nb._analysis.comparison.totals import Figure
from gpuprof_nb._analysis.comparison.work import CALL
from gpuprof_nb._model.names import cut, printable
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._model.units import format_count, format_value
from gpuprof_nb._views import labels
from gpuprof_nb._views.compared import sentences
from gpuprof_nb._views.labels import duration_text
from gpuprof_nb._views.static import html, text
from gpuprof_nb._views.static.picture import svg, svg_text
from gpuprof_nb._views.static.verdicts import interval_text, ratio_text, verdict_text

_MOST_KERNELS, _MOST_PARTS, _MOST_BARS = 12, 6, 6
_LONGEST_NAME = 60
_JUDGED = ("ratio", "99% interval", "verdict")
_TIMES = ("before", "after", "change")
_WIDTH, _BARS_START, _BARS_END, _ROW = 560, 48, 490, 46


class _Table(NamedTuple):
    words: int  # columns, before the figures
    rows: list[Sequence[str]]  # under their headings


def _judged(figure: Figure) -> tuple[str, str, str]:
    if figure.estimate is None or not figure.is_whole:
        return ratio_text(figure.ratio), "", figure.verdict * bool(figure.before != 0 or figure.after != 0)
    return ratio_text(figure.ratio), interval_text(figure.estimate), verdict_text(figure.estimate)


def _overall(pair: Pair) -> _Table:
    rows: list[Sequence[str]] = [("overall", "before", "after", *_JUDGED)]
    for measure, unit, before, after, ratio, *_ in rows_of(pair.overall_table):
        if before != 0 or after != 0:
            figures = (
                "NA" if one is None else format_value(one, unit) if unit else f"{one:,}"
                for one in (before, after)
            )
            rows.append(
                (
                    measure,
                    *figures,
                    *(
                        _judged(pair.figures[measure])
                        if unit == "ns" and pair.is_judged(measure)
                        else (ratio_text(ratio), "", "")
                    ),
                )
            )
    return _Table(1, rows)


def _kernels(pair: Pair) -> _Table:
    names, per = sentences.kernel_names(pair), f" per {CALL}" * pair.work_differs
    rows: list[Sequence[str]] = [("name", "calls", "mean", "before", "after", _JUDGED[0] + per, *_JUDGED[1:])]
    for one in pair.kernels[:_MOST_KERNELS]:
        means = (
            duration_text(mean) if calls else "–"
            for calls, mean in zip(one.calls, (one.mean.before, one.mean.after), strict=True)
        )
        judged = (
            _judged(one.mean if per else one.total)
            if all(one.calls)
            else ("", "", "gone" if one.calls[0] else "new")
        )
        totals = map(duration_text, (one.total.before, one.total.after))
        rows.append((names[one.name], "{:,} → {:,}".format(*one.calls), " → ".join(means), *totals, *judged))
    return _Table(1, rows)


def _tables(pair: Pair) -> list[_Table]:
    def times(row: tuple[Any, ...]) -> tuple[str, ...]:
        return duration_text(row[-3]), duration_text(row[-2]), sentences.signed(row[-1])

    def parts(heading: str, table: pd.DataFrame) -> _Table:
        rows = ((cut(row[0], _LONGEST_NAME), *times(row)) for row in rows_of(table.head(_MOST_PARTS)))
        return _Table(1, [(heading, *_TIMES), *rows])

    lines = [
        (*sentences.line_texts(row), row[5] or "", *times(row))
        for row in rows_of(pair.lines.head(_MOST_PARTS))
        if row[-1]
    ]
    found = (
        _overall(pair),
        _Table(3, [("line" + pair.per, "code", "mostly", *_TIMES), *lines]),
        parts("phase per step", pair.phases),
        parts("operator" + pair.operators_per, pair.operators),
        _kernels(pair),
    )
    return [table for table in found if len(table.rows) > 1]


def _remarks(pair: Pair) -> list[str]:
    more = len(pair.kernels) - _MOST_KERNELS
    return [f"and {format_count(more, 'more row')} in .kernels"] * (more > 0) + list(pair.notes())


def _plot(pair: Pair) -> str:
    names = sentences.kernel_names(pair)
    rows: list[Any] = [(ELAPSED + pair.per, pair.headline.before, pair.headline.after)]
    rows += [(names[name], old, new) for name, old, new, _ in rows_of(pair.commands.head(_MOST_BARS))]
    longest = max(max(before or 0, after or 0, 1) for _, before, after in rows)
    colours = {"before": labels.GREY, "after": labels.DEVICE_COLOUR}
    parts = []
    for row, (name, *values) in enumerate(rows):
        parts.append(f'<g font-weight="bold">{svg_text(0, row * _ROW + 12, name)}</g>')
        for value, (word, colour), offset in zip(values, colours.items(), (17, 30), strict=True):
            top, width = row * _ROW + offset, (_BARS_END - _BARS_START) * (value or 0) / longest
            parts.append(f'<path fill="{colour}" d="M{_BARS_START} {top}h{width:.1f}v10H{_BARS_START}z"/>')
            parts.append(svg_text(0, top + 9, word))
            parts.append(svg_text(_BARS_START + width + 5, top + 9, duration_text(value)))
    return svg(_WIDTH, len(rows) * _ROW, parts)


def as_text(pair: Pair, gate: Sequence[str] = ()) -> str:
    paragraphs = (
        [sentences.opening(pair), *sentences.further(pair)],
        *(text.columns(rows, words) for words, rows in _tables(pair)),
        _remarks(pair),
        gate,
    )
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def as_html(pair: Pair) -> str:
    words = html.lead(sentences.opening(pair)) + "".join(
        f"<p>{escape(one)}</p>" for one in sentences.further(pair)
    )
    plot = html.image(_plot(pair), "Elapsed time and each kernel's time, before and after")
    tables = (
        html.table([*map(escape, rows[0])], ([*map(escape, row)] for row in rows[1:]), count)
        for count, rows in _tables(pair)
    )
    return html.wrapped(words + plot + "".join(tables) + html.remarks(_remarks(pair)))


def _as_markup(words: str) -> str:
    """A name must not become a link, a tag, a formula or another cell."""
    return re.sub(r"[\\`*_\[\]<>|&$~@#!]|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(words))


def as_markdown(pair: Pair, gate: Sequence[str] = ()) -> str:
    def table(words: int, rows: list[Sequence[str]]) -> str:
        headings, *cells = ([*map(_as_markup, row)] for row in rows)
        sides = [":--" if column < words else "--:" for column in range(len(headings))]
        return "\n".join(f"| {' | '.join(row)} |" for row in (headings, sides, *cells))

    opening, further = _as_markup(sentences.opening(pair)), map(_as_markup, [*sentences.further(pair), *gate])
    return "\n\n".join(
        [
            f"**{opening}**",
            *further,
            *(table(*one) for one in _tables(pair)),
            *map(_as_markup, _remarks(pair)),
        ]
    )


def as_json(pair: Pair, gate: dict[str, Any] | None) -> str:
    tables = {"overall": pair.overall_table, "kernels": pair.kernel_table, "lines": pair.lines}
    tables |= {"phases": pair.phases, "operators": pair.operators, "predictions": pair.predictions}
    figure = pair.headline
    found = {
        "verdict": figure.verdict,
        "sentence": sentences.opening(pair),
        "measure": ELAPSED + pair.per,
        **dict(zip(("ratio", "ratio_low", "ratio_high"), (figure.ratio, *figure.bounds), strict=True)),
        "gate": gate,
        "notes": list(pair.notes()),
        **{
            name: [dict(zip(one.columns, row, strict=True)) for row in rows_of(one)]
            for name, one in tables.items()
        },
    }
    return json.dumps(found, indent=2, allow_nan=False)

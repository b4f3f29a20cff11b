"""A comparison as text, and as HTML with a plot."""

from html import escape
from typing import Any

import pandas as pd

from gpuprof_nb._model.names import short_names
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._model.units import format_count, format_value
from gpuprof_nb._views import labels
from gpuprof_nb._views.static import html, text
from gpuprof_nb._views.static.picture import svg, svg_text

_MOST_ROWS = 12
_OVERALL = ("overall", "", "before", "after", "ratio", "")
_KERNELS = ("name", "calls", "mean", "before", "after", "ratio", "")
_MARKS = {True: "≈", False: "", None: "?"}
_KEY = "The ratio is after ÷ before. ≈ within the noise; ? too few measurements to know the noise."
_BARS_END, _ROW, _CHARACTER = 760, 28, 6
_Row = tuple[str, ...]


def _figure(value: int | None, unit: str) -> str:
    if value is None or unit == "ns":
        return labels.duration_text(value)
    return format_value(value, unit) if unit else f"{value:,}"


def _verdict(ratio: float | None, within_noise: bool | None) -> tuple[str, str]:
    return ("", "") if ratio is None else (f"{ratio:.3g}×", _MARKS[within_noise])


def _tables(overall: pd.DataFrame, kernels: pd.DataFrame) -> tuple[list[_Row], list[_Row], list[str]]:
    first: list[_Row] = [
        (measure, "", _figure(before, unit), _figure(after, unit), *_verdict(*verdict))
        for measure, unit, before, after, *verdict in rows_of(overall)
    ]
    names = short_names(kernels["name"])
    second: list[_Row] = []
    for name, _, old, new, *figures in rows_of(kernels.head(_MOST_ROWS)):
        old_mean, new_mean, _, before, after, *verdict = figures
        means = [
            labels.duration_text(mean) if calls else "–" for calls, mean in ((old, old_mean), (new, new_mean))
        ]
        totals = (labels.duration_text(before), labels.duration_text(after))
        change = _verdict(*verdict) if old and new else ("gone" if old else "new", "")
        second.append((names[name], f"{old:,} → {new:,}", " → ".join(means), *totals, *change))
    more = len(kernels) - len(second)
    return first, second, [*([f"and {format_count(more, 'more row')} in .kernels"] if more else []), _KEY]


def _plot(overall: pd.DataFrame, kernels: pd.DataFrame) -> str:
    names = short_names(kernels["name"])
    columns = ["name", "total_before_ns", "total_after_ns", "ratio", "within_noise"]
    rows: list[Any] = [(measure, *rest) for measure, _, *rest in rows_of(overall.head(1))]
    rows += [(names[name], *rest) for name, *rest in rows_of(kernels[columns].head(_MOST_ROWS))]
    longest = max(max(before or 0, after or 0, 1) for _, before, after, *_ in rows)
    colours = {"before": labels.GREY, "after": labels.DEVICE_COLOUR}
    edge = 16 + _CHARACTER * min(50, max(len(row[0]) for row in rows))
    parts = []
    for column, (word, colour) in enumerate(colours.items()):
        left = edge + 70 * column
        parts += [f'<path fill="{colour}" d="M{left} 3h10v9h-10z"/>', svg_text(left + 14, 11, word)]
    for row, (name, *values, ratio, within_noise) in enumerate(rows):
        top = 22 + row * _ROW
        parts.append(svg_text(edge - 8, top + 14, name if len(name) < 50 else name[:48] + "…", "end"))
        verdict = " ".join(_verdict(ratio, within_noise)).strip()
        for value, colour, offset in zip(values, colours.values(), (0, 11), strict=True):
            width = (_BARS_END - edge) * (value or 0) / longest
            label = labels.duration_text(value) + (f" · {verdict}" if offset and verdict else "")
            parts.append(f'<path fill="{colour}" d="M{edge} {top + offset}h{width:.1f}v10H{edge}z"/>')
            parts.append(svg_text(edge + width + 5, top + offset + 9, label))
    return svg(22 + len(rows) * _ROW, parts)


def as_text(overall: pd.DataFrame, kernels: pd.DataFrame, caveats: list[str]) -> str:
    first, second, remarks = _tables(overall, kernels)
    by_kernel = [*text.columns([_KERNELS, *second]), ""] if second else []
    return "\n".join([*text.columns([_OVERALL, *first]), "", *by_kernel, *remarks, *caveats])


def as_html(overall: pd.DataFrame, kernels: pd.DataFrame, caveats: list[str]) -> str:
    first, second, remarks = _tables(overall, kernels)
    tables = (
        html.table(headings, ([*map(escape, row)] for row in rows))
        for headings, rows in ((_OVERALL, first), (_KERNELS, second))
        if rows
    )
    plot = html.image(_plot(overall, kernels), "Elapsed time and each kernel's time, before and after")
    return html.wrapped(plot + "".join(tables) + html.remarks(remarks + caveats))

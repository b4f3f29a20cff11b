"""The roofline's table, which shows itself as a chart."""

import math
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from textwrap import wrap
from typing import Any

import pandas as pd

from gpuprof_nb._analysis.roofline import COLUMNS, Roof
from gpuprof_nb._model.names import cut, printable
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._model.units import format_count, rate_text
from gpuprof_nb._views import labels
from gpuprof_nb._views.notes import sentences_of
from gpuprof_nb._views.static import html, text
from gpuprof_nb._views.static.roofline_chart import Dot, chart

_HEADINGS = ("row", "name", "bound", "passes", "device time", "flops/byte", "arithmetic", "memory", "share")
_NOTHING = (
    "No region declares its work, and no operator's work is known. Put the launches inside "
    "`with gp.region(name, flops=..., bytes=...):`."
)
_MOST_ROWS, _MOST_CHARTS, _LONGEST_NAME, _WIDTH = 16, 4, 100, 100
_Row = dict[str, Any]


def _name(row: _Row) -> str:
    return cut(printable(row["name"]), _LONGEST_NAME)


def _share(row: _Row) -> str:
    share = row["share"]
    return "NA" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:,.{int(share < 0.1)}%}"


def _cells(row: _Row) -> list[str]:
    rates = (("flops_per_second", "FLOP/s"), ("bytes_per_second", "B/s"))
    return [
        row["bound"] or "NA",
        f"{row['passes']:,}",
        labels.duration_text(row["device_ns"]),
        "NA" if row["intensity"] is None else f"{float(format(row['intensity'], '.3g')):g}",
        *("NA" if row[column] is None else rate_text(row[column], unit) for column, unit in rates),
        _share(row),
    ]


def _stacked(cells: Sequence[str]) -> list[str]:
    """The two rates share a column, so that the table fits a narrow window."""
    *firsts, arithmetic, memory, share = cells
    return [*firsts, f"{arithmetic}<br>{memory}", share]


def _is_drawable(row: _Row) -> bool:
    return all(0 < (row[column] or 0) < math.inf for column in ("intensity", "flops_per_second"))


def _dots(rows: list[_Row], device: str) -> list[Dot]:
    return [
        Dot(i + 1, labels.colour_of(i), row["intensity"], row["flops_per_second"])
        for i, row in enumerate(rows)
        if row["device"] == device and _is_drawable(row)
    ]


class Roofline(pd.DataFrame):
    """Tables that are derived from this one are plain DataFrames."""

    _metadata = ["_roofs", "_as_made"]  # noqa: RUF012
    _roofs: dict[str, Roof]
    _as_made: pd.DataFrame

    def _rows(self) -> list[_Row] | None:
        """None once the user has changed the table, or where pandas has copied it."""
        if not hasattr(self, "_as_made") or not self._as_made.equals(pd.DataFrame(self)):
            return None
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows_of(self._as_made.head(_MOST_ROWS))]

    def _titles(self, rows: list[_Row]) -> list[str]:
        several = len({row["device"] for row in rows} - {None}) > 1
        return [
            f"{_name(row)} on {printable(row['device'])}" if several and row["device"] else _name(row)
            for row in rows
        ]

    def _remarks(self, rows: list[_Row]) -> list[str]:
        """Each is said once, with the rows that it is about. So is what holds for a whole device."""
        about: defaultdict[str, list[int]] = defaultdict(list)
        for number, row in enumerate(rows, 1):
            doubts = self._roofs[row["device"]].doubts if row["device"] in self._roofs else []
            for sentence in sentences_of((row["note"] or "").removesuffix(" ".join(doubts)).strip()):
                about[sentence].append(number)
        said: defaultdict[str, list[str]] = defaultdict(list)
        for sentence, numbers in about.items():
            which = (
                "Each row"
                if len(numbers) == len(rows) > 1
                else f"Row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"
            )
            said[which].append(sentence)
        remarks = [f"{which}: {' '.join(sentences)}" for which, sentences in said.items()]
        if more := len(self) - len(rows):
            remarks.append(f"and {format_count(more, 'more row')}; pd.DataFrame(table) shows them all")
        devices: defaultdict[str, list[str]] = defaultdict(list)
        for device, (flops, bandwidth, origin, doubts) in self._roofs.items():
            peaks = [rate_text(peak, unit) for peak, unit in ((flops, "FLOP/s"), (bandwidth, "B/s")) if peak]
            devices[
                " ".join(filter(None, [" and ".join(peaks) + "." if peaks else "", origin, *doubts]))
            ].append(device)
        remarks += [f"{', '.join(own)}: {sentences}" for sentences, own in devices.items()]
        return list(map(printable, remarks))

    def _charts(self, rows: list[_Row]) -> list[str]:
        charts = []
        for device in dict.fromkeys(row["device"] for row in rows if row["device"]):
            flops, bandwidth = self._roofs[device][:2] if device in self._roofs else (None, None)
            if (dots := _dots(rows, device)) or (flops and bandwidth):
                charts.append(chart(f"Roofline of {device}", dots, flops, bandwidth))
        return charts

    def __repr__(self) -> str:
        if (rows := self._rows()) is None:
            return super().__repr__()
        if not rows:
            return _NOTHING
        titled = enumerate(zip(self._titles(rows), rows, strict=True), 1)
        cells = [(f"{number}.", title, *_cells(row)) for number, (title, row) in titled]
        remarks = (line for one in self._remarks(rows) for line in wrap(one, _WIDTH, subsequent_indent="  "))
        return "\n".join([*text.columns([_HEADINGS, *cells], 3), "", *remarks])

    def _repr_html_(self) -> str:
        if (rows := self._rows()) is None:
            return html.wrapped(self.to_html(max_rows=pd.get_option("display.max_rows")))
        if not rows:
            return html.wrapped(html.remarks([_NOTHING]))
        cells = []
        for i, (title, row) in enumerate(zip(self._titles(rows), rows, strict=True)):
            marker = f'<span style="color:{labels.colour_of(i)}">●</span>' if _is_drawable(row) else "○"
            cells.append([f"{marker}&nbsp;{i + 1}.", escape(title), *map(escape, _cells(row))])
        charts, remarks = self._charts(rows), self._remarks(rows)
        if not all(map(_is_drawable, rows)):
            remarks.insert(0, "○ has no place on the chart, which takes flops, bytes and a time above 0.")
        if more := len(charts[_MOST_CHARTS:]):
            remarks.insert(0, f"The chart is left out for {format_count(more, 'more device')}.")
        description = "Roofline: each region's rate of arithmetic against its intensity, under the ceilings"
        images = "".join(f"<div>{html.image(one, description)}</div>" for one in charts[:_MOST_CHARTS])
        shown = html.table(_stacked(_HEADINGS), map(_stacked, cells), 3)
        return html.wrapped(images + shown + html.remarks(remarks))


def roofline_table(table: pd.DataFrame, roofs: dict[str, Roof]) -> pd.DataFrame:
    shown = Roofline(table.copy())
    shown._roofs, shown._as_made = roofs, table
    return shown

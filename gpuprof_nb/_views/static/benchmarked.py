"""A benchmark's table, which shows with its verdicts, its notes and a sweep's plot."""

from html import escape
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from gpuprof_nb._analysis.verdicts import Estimate
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.names import printable
from gpuprof_nb._model.tables import rows_of, table_of_rows
from gpuprof_nb._views.labels import duration_text
from gpuprof_nb._views.static import html, text
from gpuprof_nb._views.static.sweep_chart import Mark, sweep_chart
from gpuprof_nb._views.static.verdicts import clause, interval_text, ratio_text, verdict_text

_LONGEST_VALUE = 40


class Point(NamedTuple):
    """One setting of a sweep's parameters, which is empty where there is no sweep."""

    setting: dict[str, Any]
    rows: list[tuple[Any, ...]]
    notes: list[str]


def _value_text(value: object) -> str:
    return (f"{value:g}" if isinstance(value, float) else getattr(value, "__name__", str(value)))[
        :_LONGEST_VALUE
    ]


def settings_text(setting: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_value_text(value)}" for name, value in setting.items())


class Benchmark(pd.DataFrame):
    """Tables that are derived from this one are plain DataFrames."""

    _metadata = ["notes", "_made_with"]  # noqa: RUF012
    notes: list[str]
    _made_with: list[str]

    def _rows(self) -> list[dict[str, Any]] | None:
        """None once the user has changed the columns, or where pandas has copied the table."""
        if list(self.columns) != getattr(self, "_made_with", None) or self.empty:
            return None
        return [dict(zip(self.columns, row, strict=True)) for row in rows_of(self)]

    @property
    def _parameters(self) -> list[str]:
        return [name for name in self.columns if name not in SCHEMAS["benchmark"]]

    def _texts(self, rows: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
        """The opening sentences, and the table under its headings."""
        compared = [row for row in rows if row["verdict"]]
        first = next((row["name"] for row in rows if not row["verdict"]), "the first")
        table = [["name", *self._parameters, "rounds", "elapsed", "99% interval", "device"]]
        table[0] += ["ratio", "99% interval", "verdict"] * bool(compared)
        for row in rows:
            bounds = " – ".join(duration_text(row[f"elapsed_{end}_ns"]) for end in ("low", "high"))
            cells = [
                row["name"],
                *(_value_text(row[name]) for name in self._parameters),
                f"{row['rounds']:,}",
            ]
            cells += [
                duration_text(row["elapsed_ns"]),
                bounds * bool(row["rounds"]),
                duration_text(row["device_ns"]),
            ]
            if row["verdict"]:
                verdict = verdict_text(ratio := _ratio(row)) + ", other result" * (
                    row["same_result"] is False
                )
                cells += [ratio_text(ratio.value), interval_text(ratio), verdict]
            table.append(cells + [""] * (len(table[0]) - len(cells)))
        sentences = [
            f"{row['name']}, against {first}: {clause(_ratio(row)).replace(':', ',')}." for row in compared
        ]
        return [] if self._parameters else sentences, table

    def _plot(self, rows: list[dict[str, Any]]) -> str:
        """Along the parameter with the most values, with a line for each setting of the others."""
        along = max(self._parameters, key=lambda name: len({_value_text(row[name]) for row in rows}))
        lines: dict[str, list[Mark]] = {}
        for row in rows:
            if row["elapsed_ns"]:
                others = settings_text({name: row[name] for name in self._parameters if name != along})
                value, times = row[along], (row[f"elapsed{end}_ns"] for end in ("", "_low", "_high"))
                number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else None
                mark = Mark(_value_text(value), number, Estimate(*(max(1, time) for time in times)))
                lines.setdefault(", ".join(filter(None, [row["name"], others])), []).append(mark)
        return html.image(sweep_chart(along, lines), "Each variant's time along the sweep") if lines else ""

    def __repr__(self) -> str:
        if (rows := self._rows()) is None:
            return super().__repr__()
        sentences, table = self._texts(rows)
        paragraphs = (map(printable, sentences), text.columns(table, 1), map(printable, self.notes))
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))

    def _repr_html_(self) -> str:
        if (rows := self._rows()) is None:
            return self.to_html()
        sentences, table = self._texts(rows)
        headings, *cells = ([*map(escape, row)] for row in table)
        opening = self._plot(rows) if self._parameters else "".join(map(html.lead, sentences))
        return html.wrapped(opening + html.table(headings, cells, 1) + html.remarks(self.notes))


def _ratio(row: dict[str, Any]) -> Estimate:
    return Estimate(row["ratio"], row["ratio_low"], row["ratio_high"])


def benchmark_table(points: list[Point], notes: list[str]) -> pd.DataFrame:
    table = Benchmark(table_of_rows("benchmark", [row for point in points for row in point.rows]))
    for position, name in enumerate(points[0].setting, 1):
        table.insert(position, name, pd.Series([point.setting[name] for point in points for _ in point.rows]))
    places: dict[str, list[str]] = {note: [] for note in notes}
    for point in points:
        for note in point.notes:
            places.setdefault(note, []).append(settings_text(point.setting))
    table.notes = [
        f"At {'; '.join(own)}: {note}" if 0 < len(own) < len(points) else note for note, own in places.items()
    ]
    table._made_with = list(table.columns)
    return table


def show(table: pd.DataFrame) -> None:
    if getattr(get_ipython(), "kernel", None) is None:
        print(table)
    else:
        DisplayHandle().display(table)

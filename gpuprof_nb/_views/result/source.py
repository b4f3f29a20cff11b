"""The Source tab: each cell or file, with its figures beside its lines."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.idle import profiled_ns
from gpuprof_nb._analysis.lines import by_line
from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._model.records import lines_of
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._views.labels import TOP_ROWS
from gpuprof_nb._views.result.tables import cell_text

MOST_LINES = 1500  # with figures, beside each file's costliest
_LONGEST_CELL, _SHORT_FILE, _LONGEST_LINE, _CONTEXT = 200, 20, 300, 2
_LONGEST_CODE = 60
_COLUMNS = {
    "device_ns": ("device time", "ns"),
    "launches": ("launches", ""),
    "bytes": ("copied", "B"),
    "host_ns": ("host time", "ns"),
    "wait_ns": ("host waiting", "ns"),
    "idle_ns": ("device idle", "ns"),
    "compile_ns": ("compiling", "ns"),
}
_EXCERPT = (
    "This profile carries only the lines that have figures, without their strings and comments. "
    "For the whole text, save or export it from the session that recorded it with sources=True or --sources."
)
_NO_TEXT = "A line is blank where the text that ran is not known: its file was edited, or is not available."
_Figures = dict[Place, dict[str, int | None]]


def _figures(recording: Recording, inclusive: bool) -> _Figures:
    rows = rows_of(by_line(recording, inclusive)[["file", "line", *_COLUMNS]])
    return {(file, line): dict(zip(_COLUMNS, own, strict=True)) for file, line, *own in rows}


def _cost(figures: dict[str, int | None]) -> tuple[int, int]:
    """A line costs what it has a device do, and what it keeps the devices waiting."""
    device, idle, *others = (
        figures[f"{name}_ns"] or 0 for name in ("device", "idle", "host", "wait", "compile")
    )
    return device + idle, max(others)


def _cells(figures: _Figures, columns: list[str]) -> defaultdict[Place, list[tuple[str, float]]]:
    """Each with its text, and a time with its share of the longest."""
    times = [name for name in columns if _COLUMNS[name][1] == "ns"]
    longest = max((own[name] or 0 for own in figures.values() for name in times), default=0) or 1
    cells = {
        place: [
            (cell_text(own[name], _COLUMNS[name][1]), round((own[name] or 0) / longest, 2) * (name in times))
            for name in columns
        ]
        for place, own in figures.items()
    }
    return defaultdict(list, cells)


def listings(recording: Recording, has_commands: bool) -> dict[str, Any]:
    """A row has a line's number, its code, its own cells, and its cells with its calls included."""
    own, stacks = _figures(recording, inclusive=False), recording.stacks
    whole = _figures(recording, inclusive=True) if stacks["is_users"].any() else own
    # With no command at all, the idle time is the host time again.
    columns = [name for name in _COLUMNS if any(one[name] for one in whole.values())]
    columns = [name for name in columns if has_commands or name != "idle_ns"]
    ranked = sorted(whole, key=lambda place: _cost(whole[place]), reverse=True)
    lines: dict[str | None, set[int | None]] = {file: set() for file in list(recording.sources)[:1]}
    for rank, (file, line) in enumerate(ranked):
        if rank < MOST_LINES or not lines.get(file):
            lines.setdefault(file, set()).add(line)
    left_out = len(ranked) - sum(map(len, lines.values()))
    remarks = {f"And {format_count(left_out, 'cheaper line')} in by_line().": bool(left_out)}
    own_cells, whole_cells = _cells(own, columns), _cells(whole, columns)
    files: list[dict[str, Any]] = []
    for file, numbers in lines.items():
        source = recording.source_of(file or "")
        text = {n: code for n, code in enumerate(lines_of(source.text), 1) if code or not source.is_excerpt}
        remarks[_EXCERPT] = remarks.get(_EXCERPT) or source.is_excerpt
        remarks[_NO_TEXT] = remarks.get(_NO_TEXT) or any(n and not text.get(n, "").strip() for n in numbers)
        # The first is the profiled cell. Of the others, only short ones are shown whole.
        near = {n + step for n in numbers if n for step in range(-_CONTEXT, _CONTEXT + 1)}
        is_short = len(text) <= (_SHORT_FILE if files else _LONGEST_CELL)
        rows = [
            (n, text.get(n or 0, "")[:_LONGEST_LINE], own_cells[file, n], whole_cells[file, n])
            for n in sorted(numbers | (set(text) if is_short else near & set(text)), key=lambda n: n or 0)
        ]
        if rows:
            files.append({"file": file, "label": source.label or "No line was recorded", "rows": rows})
    placed = [place for place in own if place[1] is not None]
    return {
        "headings": [_COLUMNS[name][0] for name in columns],
        "files": files,
        "costliest": max(placed, key=lambda place: _cost(own[place]), default=None),
        "hasCalls": own != whole,
        "remarks": [remark for remark, applies in remarks.items() if applies],
    }


def host_lines(recording: Recording) -> list[tuple[str, ...]]:
    """Where the main thread's time went, for a profile with no commands to list."""
    if recording.tables.size("commands"):
        return []
    table, whole_ns = by_line(recording), profiled_ns(recording)
    # With nothing launched, idle time is the main thread's. Another thread may only have waited all along.
    table["ns"] = table["idle_ns"].fillna(table["host_ns"])
    top = rows_of(table.nlargest(TOP_ROWS, "ns")[["file", "line", "ns"]])
    # A notebook saves this, so like any file for others it has no strings or comments.
    files, numbers = {file for file, _, _ in top}, {line for _, line, _ in top}
    texts = {file: excerpt(one, numbers) for file, one in recording.sources.items() if file in files}
    codes = replace(recording, sources=texts).code_at(row[:2] for row in top)
    return [
        (
            recording.place_text(file, line),
            (code or "")[:_LONGEST_CODE],
            format_duration(ns),
            f"{ns / whole_ns:.0%}",
        )
        for (file, line, ns), code in zip(top, codes, strict=True)
        if ns
    ]

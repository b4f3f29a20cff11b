"""Totals for each line of the user's code."""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain, rows_of, table_of_rows

_Place = tuple[str | None, int | None]


def _totals(rows: pd.DataFrame, **columns: np.ndarray) -> dict[_Place, dict[str, int | None]]:
    """Each column's sum by place. A sum is None where all of its rows are MISSING."""
    if rows.empty:
        return {}
    codes, firsts = codes_of(rows["file"], rows["line"])
    totals: list[dict[str, int | None]] = [{} for _ in firsts]
    for name, values in columns.items():
        known = values != MISSING
        sums = np.zeros(len(firsts), np.int64)
        np.add.at(sums, codes[known], values[known])
        for own, total, count in zip(totals, sums, np.bincount(codes[known], None, len(firsts)), strict=True):
            own[name] = int(total) if count else None
    return dict(zip(rows_of(rows[["file", "line"]].iloc[firsts]), totals, strict=True))


def _spans(rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(rows["end_ns"].to_numpy() - rows["start_ns"].to_numpy())


def by_line(recording: Recording) -> pd.DataFrame:
    commands, waits, compilations = recording.commands, recording.waits, recording.compilations
    is_kernel, is_copy = ((commands["kind"] == kind).to_numpy() for kind in ("kernel", "copy"))
    parts = (
        _totals(commands, device_ns=plain(commands["duration_ns"]), launches=is_kernel.astype(np.int64)),
        _totals(
            commands.loc[is_copy, ["file", "line"]],
            copies=np.ones(is_copy.sum(), np.int64),
            bytes=plain(commands["bytes"])[is_copy],
        ),
        _totals(waits, waits=np.ones(len(waits), np.int64), wait_ns=_spans(waits)),
        _totals(compilations, compile_ns=_spans(compilations)),
    )
    figures = ("device_ns", "launches", "copies", "bytes", "waits", "wait_ns", "compile_ns")
    texts = {file: lines_of(source.text) for file, source in recording.sources.items()}
    rows: list[tuple[Any, ...]] = []
    for file, line in {place for part in parts for place in part}:
        own = {name: value for part in parts for name, value in part.get((file, line), {}).items()}
        text = texts.get(file or "", [])
        code = (text[line - 1].strip() or None) if line is not None and 0 < line <= len(text) else None
        rows.append((file, recording.label_of(file), line, code, *(own.get(name, 0) for name in figures)))
    rows.sort(key=lambda row: (-(row[4] or 0), -(row[9] or 0), row[0] or "", row[2] or 0))
    return table_of_rows("by_line", rows)


def lines_of(text: str | None) -> list[str]:
    """As Python counts them: `splitlines` would also break at a form feed."""
    return text.removesuffix("\n").split("\n") if text else []

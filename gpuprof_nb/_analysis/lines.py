"""Totals for each line of the user's code."""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Compact, Recording, rows_of, table_of_rows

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


def _sums(rows: Compact, column: str) -> np.ndarray:
    counts, sums = rows.sums(column)
    return np.where(counts > 0, sums, MISSING)


def _spans(rows: Compact) -> np.ndarray:
    return np.asarray(rows.sums("end_ns")[1] - rows.sums("start_ns")[1])


def by_line(recording: Recording) -> pd.DataFrame:
    commands, waits, builds = (compact(recording, name) for name in ("commands", "waits", "compilations"))
    sites = commands.sites
    is_kernel, is_copy = ((sites["kind"] == kind).to_numpy() for kind in ("kernel", "copy"))
    copied = _sums(commands, "bytes") if is_copy.any() else commands.counts
    parts = (
        _totals(sites, device_ns=_sums(commands, "duration_ns"), launches=commands.counts * is_kernel),
        _totals(sites[is_copy], copies=commands.counts[is_copy], bytes=copied[is_copy]),
        _totals(waits.sites, waits=waits.counts, wait_ns=_spans(waits)),
        _totals(builds.sites, compile_ns=_spans(builds)),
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

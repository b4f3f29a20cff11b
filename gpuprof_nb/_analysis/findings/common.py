"""What the rules share."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.idle import profiled_ns
from gpuprof_nb._model.chunks import chunks
from gpuprof_nb._model.tables import Compact, Recording


class Finding(NamedTuple):
    kind: str
    at_stake_ns: int | None
    file: str | None
    line: int | None
    evidence: str
    advice: str


def least_stake_ns(recording: Recording) -> float:
    """Less than this is not worth a user's attention."""
    return max(500_000, 0.1 * profiled_ns(recording))


def place_of(rows: pd.DataFrame, row: int) -> Place:
    file, line = rows["file"].iloc[row], rows["line"].iloc[row]
    return None if pd.isna(file) else file, None if pd.isna(line) else int(line)


def heaviest_place(rows: pd.DataFrame, weights: np.ndarray) -> Place:
    codes, firsts = codes_of(rows["file"], rows["line"])
    return place_of(rows, firsts[np.bincount(codes, weights).argmax()])


def heaviest_call(calls: Compact, weights: np.ndarray, rows: np.ndarray | None = None) -> Place:
    """`heaviest_place` for a compact table, or for those of its rows."""
    sites, totals = calls.site if rows is None else calls.site[rows], np.zeros(len(calls.sites))
    for part in chunks(len(sites), len(totals)):
        totals += np.bincount(sites[part], weights[part], len(totals))
    return heaviest_place(calls.sites, totals)


def share(nanoseconds: float, recording: Recording) -> str:
    return f"{nanoseconds / profiled_ns(recording):.0%}"

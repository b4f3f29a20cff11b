"""Numbering the distinct rows of some columns."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import RECORDED, Via
from gpuprof_nb._model.tables import Compact, Recording, narrow, plain


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, given codes that were handed out in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def codes_of(*columns: "pd.Series[Any]") -> tuple[np.ndarray, np.ndarray]:
    """A code for each row's combination of values, in order of appearance, and each code's first row."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own, distinct = pd.factorize(column)
        codes = pd.factorize(codes * (len(distinct) + 1) + own + 1)[0]
    return codes, first_rows(codes)


def _column(rows: pd.DataFrame, name: str) -> Any:
    return plain(rows[name]) if rows[name].dtype.kind == "i" else rows[name].array


def as_compact(name: str, rows: pd.DataFrame, fields: list[str] | None = None) -> Compact:
    """Its sites have those `fields`, or all that they can."""
    if fields is None:
        fields = [field for field, own in RECORDED[name].public.items() if own.via is Via.SITE]
        fields += ["worker"] * ("worker" in rows)
    site, firsts = codes_of(*(rows[field] for field in fields))
    return Compact(
        name, narrow(site), rows[fields].iloc[firsts].reset_index(drop=True), partial(_column, rows)
    )


def compact(recording: Recording, name: str = "commands") -> Compact:
    """For a table with sites. One that was loaded or merged is converted once."""
    known = recording.tables.compacts
    if name not in known:
        known[name] = as_compact(name, recording.tables[name])
    return known[name]


def has_only_durations(recording: Recording) -> bool:
    """Some files say how long commands took, but not when they ran."""
    commands = compact(recording)
    return bool(
        len(commands) and (commands["end_ns"] == MISSING).all() and commands.sums("duration_ns")[1].any()
    )

"""Moving a large recording's columns out of memory."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._model.tables import RECORDED, Recording
from gpuprof_nb._stream.spill import memory_budget, off_heap

_MASKED: Any = (pd.arrays.IntegerArray, pd.arrays.FloatingArray)


def _buffers(column: "pd.Series[Any]") -> list[np.ndarray]:
    """None for text and tuples, which are Python's objects."""
    values: Any = column.array
    if isinstance(values, _MASKED):
        return [column.to_numpy(values.dtype.numpy_dtype, na_value=0), np.asarray(values.isna())]
    if isinstance(values, pd.Categorical):
        return [values.codes]
    return [column.to_numpy()] if column.dtype.kind in "if" else []


def _rebuilt(column: "pd.Series[Any]", buffers: list[np.ndarray]) -> Any:
    values: Any = column.array
    if isinstance(values, _MASKED):
        return type(values)(*buffers)
    if isinstance(values, pd.Categorical):
        return pd.Categorical.from_codes(buffers[0], dtype=values.dtype)
    return buffers[0] if buffers else column


def spilled(recording: Recording) -> Recording:
    """The same tables. Past the memory budget, files hold their columns."""
    if recording.size_bytes <= memory_budget():
        return recording
    tables = {name: dict(getattr(recording, name).items()) for name in RECORDED}
    buffers = {(name, c): _buffers(column) for name, table in tables.items() for c, column in table.items()}
    moved = iter(off_heap([buffer for own in buffers.values() for buffer in own]))
    for (name, c), own in buffers.items():
        tables[name][c] = _rebuilt(tables[name][c], [next(moved) for _ in own])
    frames: dict[str, Any] = {name: pd.DataFrame(table, copy=False) for name, table in tables.items()}
    return replace(recording, **frames)

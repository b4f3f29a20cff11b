"""Moving a large recording's columns out of memory."""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._model.tables import Recording
from gpuprof_nb._store.spill import off_heap, usable_budget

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


def _is_in_a_file(table: pd.DataFrame) -> bool:
    owner: Any = table.iloc[:, 0].to_numpy()
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    return isinstance(owner, np.memmap)


def spilled_table(table: pd.DataFrame) -> pd.DataFrame:
    """The same table. Past the memory budget, a file holds its columns."""
    if sum(column.nbytes for _, column in table.items()) <= usable_budget() or _is_in_a_file(table):
        return table
    buffers = {name: _buffers(table[name]) for name in table.columns}
    moved = iter(off_heap([buffer for own in buffers.values() for buffer in own]))
    columns = {name: _rebuilt(table[name], [next(moved) for _ in own]) for name, own in buffers.items()}
    return pd.DataFrame(columns, copy=False)


def spilled(recording: Recording) -> Recording:
    """A compact table is spilled when it is made."""
    moved = {
        name: own
        for name, rows in recording.tables.frames.items()
        if (own := spilled_table(rows)) is not rows
    }
    return recording.with_tables(**moved)

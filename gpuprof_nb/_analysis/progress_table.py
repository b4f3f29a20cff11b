"""The table of progress points, whose snapshots add and subtract."""

from typing import Any

import pandas as pd

from gpuprof_nb._analysis.progress import Tally


class Progress(pd.DataFrame):
    """Tables that are derived from this one are plain DataFrames."""

    _metadata = ["_tally"]  # noqa: RUF012
    _tally: Tally

    def __add__(self, other: Any) -> Any:
        if _has_tally(self) and _has_tally(other):
            return progress_table(self._tally + other._tally)
        return super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        return self if type(other) is int and other == 0 else super().__radd__(other)  # as `sum` begins

    def __sub__(self, other: Any) -> Any:
        if _has_tally(self) and _has_tally(other):
            return progress_table(self._tally - other._tally)
        return super().__sub__(other)

    # In place, pandas would change the figures and leave the tally behind.
    __iadd__, __isub__ = __add__, __sub__


def _has_tally(table: object) -> bool:
    return isinstance(table, Progress) and hasattr(table, "_tally")


def progress_table(tally: Tally) -> Progress:
    table = Progress(tally.table())
    table._tally = tally
    return table

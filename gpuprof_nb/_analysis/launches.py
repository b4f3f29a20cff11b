"""How long each launch held up its command, or the host."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain


class SlowLaunches(NamedTuple):
    command: np.ndarray  # the row of the first that each enqueued
    start: np.ndarray
    end: np.ndarray
    call: np.ndarray  # a position in `names`
    names: list[str]


def slow_launches(recording: Recording) -> SlowLaunches:
    """The calls whose own time was recorded."""
    if not recording.tables.size("slow_launches"):
        none = np.empty(0, np.int64)
        return SlowLaunches(none, none, none, none, [])
    calls, commands = recording.slow_launches, compact(recording)
    rows = rows_by_id(commands["id"], plain(calls["id"]))
    starts, ends = np.append(commands["enqueued_ns"], MISSING)[rows], plain(calls["returned_ns"])
    codes = calls["call"].cat.codes.to_numpy(np.int64)
    kept = (starts != MISSING) & (ends > starts) & (codes >= 0)
    return SlowLaunches(
        rows[kept], starts[kept], ends[kept], codes[kept], calls["call"].cat.categories.tolist()
    )

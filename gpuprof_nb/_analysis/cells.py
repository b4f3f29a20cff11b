"""Totals for each cell that ran."""

import re

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.idle import idle_gaps, users_time, watched, whole_span
from gpuprof_nb._analysis.intervals import covered, holding, overlaps
from gpuprof_nb._model.missing import missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, nullable, plain, table, table_of_rows


def _cells(recording: Recording) -> pd.DataFrame:
    """A profile that watched no cells come and go is one, with the number of the cell that began it."""
    if len(recording.cells):
        return recording.cells.sort_values("start_ns")
    count = re.fullmatch(r"In\[(\d{1,9})\]", recording.label_of(next(iter(recording.sources), None)) or "")
    return table_of_rows("cells", [(count and int(count[1]), *(edge[0] for edge in whole_span(recording)))])


def by_cell(recording: Recording) -> pd.DataFrame:
    """A command counts for the cell that enqueued it, even if it ran later."""
    cells, commands, gaps = _cells(recording), compact(recording), idle_gaps(recording)
    spans = plain(cells["start_ns"]), plain(cells["end_ns"])
    enqueued = np.where(commands["enqueued_ns"] == MISSING, commands["start_ns"], commands["enqueued_ns"])
    rows = holding(*spans, enqueued) if len(recording.cells) else np.zeros(len(commands), np.int64)

    def total(of: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(of + 1, values, len(cells) + 1)[1:].astype(np.int64)

    timed = commands["end_ns"] != MISSING
    device_ns = total(rows, np.where(timed, commands["duration_ns"], 0))
    device_ns[(total(rows, timed) == 0) & (total(rows, ~timed) > 0)] = MISSING
    own, _, *seen = overlaps(spans, watched(recording))
    idle_ns = total(own, covered(gaps.since, gaps.until, *seen))
    # A command without times may have run at any time since it was enqueued.
    idle_ns[(spans[1] > enqueued[~timed].min(initial=spans[1].max())) | bool(missing_from(recording))] = (
        MISSING
    )
    columns = {
        "execution_count": cells["execution_count"].array,
        "elapsed_ns": covered(*users_time(recording), *spans),
        "device_ns": nullable(device_ns),
        "launches": total(rows, commands.where(commands.sites["kind"] == "kernel")),
        "idle_ns": nullable(idle_ns),
    }
    return table("by_cell", columns)

"""A recording as it would have been, with its critical path."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.replay.graph import Graph, Outcome, Work
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Compact, Recording, nullable

_NO_ROWS = np.empty(0, np.intp)


class Prediction(NamedTuple):
    recording: Recording  # with the times that it would have had; its samples are the recorded ones
    critical_commands: np.ndarray
    critical_host: tuple[np.ndarray, np.ndarray]  # starts and ends
    outcome: Outcome


def _whole(nanoseconds: np.ndarray) -> np.ndarray:
    return nanoseconds.round().astype(np.int64)


def predict(recording: Recording, graph: Graph, work: Work, speedup: float) -> Prediction:
    outcome = graph.replay(work, speedup)
    times = np.append(graph.steps.time - _whole(outcome.steps), MISSING)  # the last is for NO_STEP

    def moved(rows: pd.DataFrame, **kinds: str) -> pd.DataFrame:
        """Where the host is left out of the replay, so are its rows."""
        if not graph.steps.are_tied:
            return rows.iloc[:0]
        if rows.empty:
            return rows
        columns = {column: nullable(times[graph.steps.of[kind]]) for column, kind in kinds.items()}
        return rows.assign(**columns).astype({column: rows[column].dtype for column in kinds})

    def moved_calls(rows: Compact, kind: str) -> Compact:
        if not graph.steps.are_tied or not len(rows):
            return rows.take(_NO_ROWS) if len(rows) else rows
        start, end = (times[graph.steps.of[f"{kind} {side}"]] for side in ("start", "end"))
        return rows.with_columns(start_ns=start, end_ns=end)

    own = graph.timed_rows
    starts, ends, durations = np.full((3, len(commands := compact(recording))), MISSING)
    ends[own] = graph.ends - _whole(graph.command_advances(outcome))
    starts[own] = np.minimum(graph.starts - _whole(graph.start_advances(outcome, work, speedup)), ends[own])
    durations[own] = ends[own] - starts[own]
    found = graph.collectives
    held = _NO_ROWS if found is None else found.rows["row"].to_numpy()[found.on_host]
    predicted = replace(recording, duration_ns=recording.duration_ns - round(outcome.nodes[-1])).with_tables(
        commands=commands.with_columns(
            enqueued_ns=times[graph.steps.of["enqueue"]], start_ns=starts, end_ns=ends, duration_ns=durations
        ),
        waits=moved_calls(compact(recording, "waits"), "wait"),
        regions=moved(recording.regions, start_ns="region start", end_ns="region end"),
        compilations=moved_calls(compact(recording, "compilations"), "build"),
        spans=moved_calls(compact(recording, "spans").take(held), "collective"),
        marks=moved(recording.marks, time_ns="mark"),
    )
    path, critical = graph.critical(outcome), np.zeros(len(commands), bool)
    critical[own] = path.commands
    lengths = _whole(graph.host_ns - speedup * work.steps)
    worked = np.flatnonzero(path.steps & (lengths > 0))
    return Prediction(predicted, critical, (times[worked] - lengths[worked], times[worked]), outcome)

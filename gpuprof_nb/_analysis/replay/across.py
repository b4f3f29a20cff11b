"""What one worker's steps had to follow on another.

A task follows the tasks that made its inputs. A *round* is a stretch of tasks between two moments at which
none ran anywhere: the notebook is taken to have waited for all of one round before it began the next.
"""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.cluster.busy import task_rows
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import union
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.replay import processes
from gpuprof_nb._analysis.replay.handoffs import handoffs
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, NO_STEP, Added, Steps
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.workers import STRIDE

Pairs = tuple[np.ndarray, np.ndarray]  # steps, and the step on another thread that each followed
_SHORTEST_LULL_NS = 2_000_000  # a trip to the notebook and back takes longer

OF_TASKS = (
    "Across workers, tasks follow their inputs, and the notebook is taken to have waited whenever none ran. "
    "Each task keeps its worker, though Dask might move it, and scheduling and transfers keep their times."
)
OF_MEETINGS = (
    "Ranks are taken to wait for each other only in collectives, which are matched by their names and times. "
    "A target is made faster on every rank that has it."
)
OF_RANKS = (
    "The replay does not see across workers: no collective that they shared is recorded, so the time that "
    "one waited for another is taken as fixed. Speeding up a straggler may gain more."
)


def steps_of(recording: Recording, samples: HostSamples) -> Added:
    """Those at which the main thread gave work to other processes, or had their results."""
    if recording.tasks.empty:
        return processes.steps_of(recording, samples) if len(recording.workers) else {}
    tasks = task_rows(recording).dropna(subset="end_ns")
    _, ends = union(plain(tasks["start_ns"]), plain(tasks["end_ns"]) + _SHORTEST_LULL_NS)
    return {"round": (np.array(recording.main_thread or 0), ends - _SHORTEST_LULL_NS, AFTER_CALLS)}


def shows_waits(recording: Recording, samples: HostSamples) -> bool:
    """Whether the main thread's samples say when it waited for other processes. If not, it waited for all."""
    return len(recording.workers) > 0 and recording.tasks.empty and bool((samples.lane == 0).any())


def followed(recording: Recording, samples: HostSamples, steps: Steps, before: np.ndarray) -> Pairs:
    main = np.flatnonzero(steps.thread == steps.main_thread)
    is_elsewhere = steps.thread // STRIDE != steps.thread[main[0]] // STRIDE
    lasts = np.flatnonzero(steps.is_last & is_elsewhere & (steps.time <= steps.time[main[-1]]))
    parts = [(np.full(len(lasts), main[-1]), lasts)] * (not shows_waits(recording, samples))
    if recording.tasks.empty:
        parts += [handoffs(steps, before, steps.thread // STRIDE), *processes.followed(steps)]
    elif steps.are_tied:
        parts += _of_tasks(recording, steps, main)
    later, earlier = map(np.concatenate, zip(*parts, strict=True))
    known = (later != NO_STEP) & (earlier != NO_STEP) & (steps.thread[later] != steps.thread[earlier])
    return later[known], earlier[known]


def _of_tasks(recording: Recording, steps: Steps, main: np.ndarray) -> list[Pairs]:
    regions, ids = recording.regions, plain(recording.regions["id"])
    starts, ends = (np.append(steps.of[f"region {edge}"], NO_STEP) for edge in ("start", "end"))
    later, earlier = (rows_by_id(ids, plain(recording.tasks[column])) for column in ("id", "after"))
    rows = np.unique(later[later >= 0])
    rows = rows[plain(regions["end_ns"])[rows] != MISSING]
    rounds = steps.of["round"]
    tasks = {
        "round": np.searchsorted(steps.time[rounds], steps.time[ends[rows]]),
        "thread": steps.thread[starts[rows]],
    }
    # One thread's steps are in order, so these are its first task of each round and its last.
    groups = pd.DataFrame(tasks | {"start": starts[rows], "end": ends[rows]}).groupby(["round", "thread"])
    firsts, lasts = groups["start"].min().to_numpy(), groups["end"].max()
    submitted = main[np.maximum(np.searchsorted(steps.time[main], steps.time[firsts], "right") - 1, 0)]
    return [
        (starts[later], ends[earlier]),
        (firsts, submitted),
        (np.append(rounds, NO_STEP)[lasts.index.get_level_values("round").to_numpy()], lasts.to_numpy()),
    ]

"""When the main thread waited for other processes, as its samples show, and what they did meanwhile.

A process that took up work during such a wait follows the wait's start. If it was done by the wait's end,
that follows it. One that works on, or that nothing waited for, holds nothing up.
"""

import re

import numpy as np

from gpuprof_nb._analysis.collectives.meetings import collectives_of
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import holding
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._analysis.replay.blocking import pauses
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, BEFORE_CALLS, Added, Steps
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.workers import STRIDE

# Of subprocess, IPython's `!`, multiprocessing and joblib. A saved profile does not keep their folders.
_WAITING_FILE = re.compile(
    r"\b(subprocess|_process_\w+|selectors|connection|popen_\w+|synchronize|queues|parallel)\.py$"
)
_WAITING_CALL = re.compile(r"os\.(system|wait\w*)")
_LULL = 3  # periods without a sample of work


def _at_work(recording: Recording, samples: HostSamples) -> np.ndarray:
    """Which samples are in the user's code, or in a library that it called for anything but a wait."""
    stacks = recording.stacks
    files, calls = (stacks[column].astype("string").fillna("").tolist() for column in ("file", "call"))
    works = [False] * (len(stacks) + 1)  # the last is for no frame
    for row, (parent, is_users) in enumerate(
        zip(parent_rows(stacks).tolist(), stacks["is_users"], strict=True)
    ):
        is_called = is_users or (works[parent] and not _WAITING_FILE.search(files[row]))
        works[row] = is_called and not _WAITING_CALL.fullmatch(calls[row])
    return np.asarray(np.array(works)[samples.node] & ~samples.is_blocked)


def _leading_lanes(samples: HostSamples, works: np.ndarray) -> np.ndarray:
    """In each other process, that of the thread which worked most."""
    process = samples.threads // STRIDE
    order = np.lexsort((-np.bincount(samples.lane, works, len(process)), process))
    leading = order[np.diff(process[order], prepend=process.min() - 1) != 0]
    return np.asarray(leading[process[leading] != process[0]])


def steps_of(recording: Recording, samples: HostSamples) -> Added:
    if not len(samples):
        return {}
    works, half = _at_work(recording, samples), samples.period_ns // 2
    if (found := collectives_of(recording)) is not None:
        works &= ~samples.within(found.held(samples))
    is_waiting = (samples.lane == 0) & ~works
    starts, ends, _ = pauses(samples, is_waiting, np.empty(0, np.int64), recording.duration_ns, samples.lane)
    rows = np.flatnonzero(works & np.isin(samples.lane, _leading_lanes(samples, works)))
    times, threads = samples.time[rows], samples.threads[samples.lane[rows]]
    is_new = np.diff(samples.lane[rows], prepend=-1, append=-1) != 0
    after_lull = is_new | (np.diff(times, prepend=0, append=0) > _LULL * samples.period_ns)
    # A lull within one wait changes nothing. Samples tell the waits' edges only to within a period.
    wait = holding(
        starts - 2 * half,
        np.minimum(ends + 2 * half, np.append(starts[1:] - 2 * half, ends[-1:] + 2 * half)),
        times,
    )
    is_edge = is_new | (after_lull & (np.diff(wait, prepend=-1, append=-1) != 0))
    began = np.flatnonzero(is_edge[:-1] & (is_new[:-1] | (wait >= 0)))
    done = np.flatnonzero(is_edge[1:] & (is_new[1:] | (wait >= 0)))
    since, until = np.maximum(times[began] - half, 0), np.minimum(times[done] + half, recording.duration_ns)
    awaited, main = wait[done] >= 0, samples.threads[0]
    returned = ends[wait[done][awaited]]
    return {
        "work start": (threads[began], since, BEFORE_CALLS),
        "work given": (
            main,
            np.minimum(np.append(starts, since.max(initial=0))[wait[began]], since),
            AFTER_CALLS,
        ),
        "work end": (threads[done][awaited], np.minimum(until[awaited], returned), AFTER_CALLS),
        "work awaited": (main, starts[wait[done][awaited]], AFTER_CALLS),
        "work taken": (main, returned, BEFORE_CALLS),
        "last work": (threads[done][~awaited], until[~awaited], AFTER_CALLS),
    }


def followed(steps: Steps) -> list[tuple[np.ndarray, np.ndarray]]:
    """Steps, and the step of another process that each followed."""
    if "work start" not in steps.of:
        return []
    # Of several steps at one instant, only the first has the wait before it.
    main, taken = np.flatnonzero(steps.thread == steps.main_thread), steps.of["work taken"]
    firsts = main[np.searchsorted(steps.time[main], steps.time[taken])] if steps.are_tied else taken
    return [(steps.of["work start"], steps.of["work given"]), (firsts, steps.of["work end"])]

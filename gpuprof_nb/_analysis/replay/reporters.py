"""Threads that only wake now and then, to report on work that the main thread is waiting for.

Such a thread stops when that work does. Taken for work of its own, its pauses would cancel every gain. So its
marks count as the main thread's, and nothing waits for it.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.intervals import holding, union
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, Added
from gpuprof_nb._model.tables import Recording, plain

_FEWEST_REPORTS = 3
_NEARLY_ALL = 0.8
_LATE = 3  # in its own periods: how far from the end of the wait its last report may be


class Reporters(NamedTuple):
    threads: list[int]
    steps: Added  # all the marks, with each report at the end of the wait that it came in


def reporters(recording: Recording, samples: HostSamples) -> Reporters:
    main, marks, waits = recording.main_thread, recording.marks, recording.waits
    threads, times = plain(marks["thread"]), plain(marks["time_ns"])
    if main is None or not samples.period_ns or len(recording.workers) or (threads == main).all():
        return Reporters([], {})
    own_waits = waits[waits["thread"] == main]
    starts, ends = union(plain(own_waits["start_ns"]), plain(own_waits["end_ns"]))
    during = holding(starts, ends, times)
    with_work = (compact(recording).sites, waits, recording.regions, compact(recording, "spans").sites)
    idle = np.setdiff1d(threads[during >= 0], np.concatenate([plain(one["thread"]) for one in with_work]))

    def only_reports(thread: int) -> bool:
        own = np.flatnonzero(threads == thread)
        if len(own) < _FEWEST_REPORTS or np.mean(during[own] >= 0) < _NEARLY_ALL:
            return False
        rests = (samples.is_blocked | samples.is_asleep)[samples.threads[samples.lane] == thread]
        period = np.median(np.diff(np.sort(times[own])))
        stopped_with_it = abs(times[own].max() - ends[during[own].max()]) <= _LATE * period
        return bool(stopped_with_it and rests.sum() >= _NEARLY_ALL * len(rests))

    if not (found := list(filter(only_reports, idle.tolist()))):
        return Reporters([], {})
    for thread in found:
        own = threads == thread
        last_end = ends[during[own].max()]  # its last report may come just after that
        moved = np.minimum(np.where(during >= 0, ends[during], times), last_end)
        threads, times = np.where(own, main, threads), np.where(own, moved, times)
    return Reporters(found, {"mark": (threads, times, AFTER_CALLS)})

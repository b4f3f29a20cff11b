"""Where one host thread seems to have waited for another. Locks and joins are not recorded, so timing tells.

A step is taken for a hand-off if it ends a pause just after another thread ends, or just after another's
step more often than chance would have it. A worker's region is always its own work: two that are about as
long end together too.
"""

from collections import OrderedDict, defaultdict
from itertools import islice

import numpy as np

from gpuprof_nb._analysis.replay.steps import Steps

_SHORTEST_PAUSE_NS = 200_000
_WAKE_UP_NS, _WAKE_UP_SHARE, _LARGEST_SHARE = 2_000_000, 0.01, 0.25
_TIMES_CHANCE = 2
# A worker follows only the threads that it saw last. Those before them seldom decide when it goes on.
_MOST_FOLLOWED = 8


def predecessors(steps: Steps) -> np.ndarray:
    """For each step, the one before on its thread. A thread's first follows the main thread's latest."""
    before = np.arange(len(steps)) - 1
    main, firsts = np.flatnonzero(steps.thread == steps.main_thread), np.flatnonzero(steps.is_first)
    before[firsts] = main[np.searchsorted(steps.time[main], steps.time[firsts], "right") - 1]
    before[main[0]] = main[0]
    return before


def _in_pauses(
    steps: Steps, resuming: np.ndarray, before: np.ndarray, processes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a resuming step and another thread's latest step in its pause, by that thread."""
    time, moments = steps.time, np.sort(steps.time[resuming])
    # Only a thread's last step before some thread resumes can be its latest.
    ahead = np.searchsorted(moments, time)
    seen = np.flatnonzero((steps.is_last | (np.diff(ahead, append=0) > 0)) & (ahead < len(moments)))
    events = np.append(seen, resuming)
    order = np.argsort(time[events], kind="stable")
    columns = (events, processes[events], steps.thread[events], time[np.append(seen, before[resuming])])
    latest: defaultdict[int, OrderedDict[int, tuple[int, int]]] = defaultdict(OrderedDict)
    later: list[int] = []
    earlier: list[int] = []
    for event, step, process, thread, since in zip(
        order.tolist(), *(column[order].tolist() for column in columns), strict=True
    ):
        threads = latest[process]
        if event < len(seen):
            threads[thread] = step, since
            threads.move_to_end(thread)
            continue
        most = None if thread == steps.main_thread else _MOST_FOLLOWED
        for other, (other_step, other_time) in islice(reversed(threads.items()), most):
            if other_time <= since:
                break
            if other != thread:
                later.append(step)
                earlier.append(other_step)
    pairs = np.array([later, earlier], np.int64)
    pairs = pairs[:, np.lexsort((pairs[0], steps.thread[pairs[1]]))]
    return pairs[0], pairs[1]


def handoffs(
    steps: Steps, before: np.ndarray, processes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a step and one that it followed, on another thread of its process."""
    if steps.is_first.sum() == 1:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    time, waiting = steps.time, steps.within(*steps.spans("wait"))
    pause = time - time[before]
    silence = np.where(steps.is_last, np.inf, np.diff(time, append=0))
    working = np.isin(np.arange(len(steps)), steps.of["region end"]) & (steps.thread != steps.main_thread)
    resuming = np.flatnonzero((pause >= _SHORTEST_PAUSE_NS) & ~waiting & ~working)
    later, earlier = _in_pauses(
        steps, resuming, before, np.zeros_like(time) if processes is None else processes
    )
    # A thread that fell silent in a wait for the device had nothing to hand over.
    kept = ~np.append(waiting, False)[earlier + 1]
    later, earlier = later[kept], earlier[kept]
    thread, moment = np.cumsum(steps.is_first), np.unique(time, return_inverse=True)[1]
    began = thread[earlier] * len(steps) + moment[before[later]]
    in_pause = earlier + 1 - np.searchsorted(thread * len(steps) + moment, began, "right")

    # How far from the other thread's steps an unrelated one could have come.
    room = np.maximum(np.minimum(pause[later], silence[earlier]), pause[later] / in_pause)
    allowed = np.minimum(_WAKE_UP_NS + _WAKE_UP_SHARE * room, _LARGEST_SHARE * room)
    close = time[later] - time[earlier] <= allowed
    seen, by_chance = (np.bincount(thread[later], weights) for weights in (close, allowed / room))
    telling = (seen >= _TIMES_CHANCE * by_chance)[thread[later]] | steps.is_last[earlier]
    handed = np.isin(later, later[close & telling])
    return later[handed], earlier[handed]

"""Where one host thread seems to have waited for another. Locks and joins are not recorded, so timing tells.

A step is taken for a hand-off if it ends a pause just after another thread ends, or just after another's
step more often than chance would have it. A worker's region is always its own work: two that are about as
long end together too.
"""

import numpy as np

from gpuprof_nb._analysis.replay.steps import Steps

_SHORTEST_PAUSE_NS = 200_000
_WAKE_UP_NS, _WAKE_UP_SHARE, _LARGEST_SHARE = 2_000_000, 0.01, 0.25
_TIMES_CHANCE = 2


def predecessors(steps: Steps) -> np.ndarray:
    """For each step, the one before on its thread. A thread's first follows the main thread's latest."""
    before = np.arange(len(steps)) - 1
    main, firsts = np.flatnonzero(steps.thread == steps.main_thread), np.flatnonzero(steps.is_first)
    before[firsts] = main[np.searchsorted(steps.time[main], steps.time[firsts], "right") - 1]
    before[main[0]] = main[0]
    return before


def handoffs(
    steps: Steps, before: np.ndarray, processes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a step and one that it followed, on another thread of its process."""
    firsts, none = np.flatnonzero(steps.is_first), np.empty(0, np.int64)
    if len(firsts) == 1:
        return none, none
    time, waiting = steps.time, steps.within(*steps.spans("wait"))
    pause = time - time[before]
    silence = np.where(steps.is_last, np.inf, np.diff(time, append=0))
    working = np.isin(np.arange(len(steps)), steps.of["region end"]) & (steps.thread != steps.main_thread)
    resuming = np.flatnonzero((pause >= _SHORTEST_PAUSE_NS) & ~waiting & ~working)
    found = []
    for first, end in zip(firsts, [*firsts[1:], len(steps)], strict=True):
        later = resuming[(steps.thread[resuming] != steps.thread[first]) & (time[resuming] >= time[first])]
        if processes is not None:
            later = later[processes[later] == processes[first]]
        earlier = first + np.searchsorted(time[first:end], time[later], "right") - 1
        in_pause = earlier + 1 - first - np.searchsorted(time[first:end], time[before[later]], "right")
        # A thread that fell silent in a wait for the device had nothing to hand over.
        kept = (in_pause > 0) & ~np.append(waiting, False)[earlier + 1]
        found.append((later[kept], earlier[kept], in_pause[kept]))
    later, earlier, in_pause = map(np.concatenate, zip(*found, strict=True))

    # How far from the other thread's steps an unrelated one could have come.
    room = np.maximum(np.minimum(pause[later], silence[earlier]), pause[later] / in_pause)
    allowed = np.minimum(_WAKE_UP_NS + _WAKE_UP_SHARE * room, _LARGEST_SHARE * room)
    close = time[later] - time[earlier] <= allowed
    thread = np.searchsorted(firsts, later, "right")
    seen, by_chance = (np.bincount(thread, weights) for weights in (close, allowed / room))
    telling = (seen >= _TIMES_CHANCE * by_chance)[thread] | steps.is_last[earlier]
    handed = np.isin(later, later[close & telling])
    return later[handed], earlier[handed]

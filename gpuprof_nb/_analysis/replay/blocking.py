"""When threads waited on a lock, a queue or a join, as their samples show, and what let them go on.

The stack says that a thread waits, but not for whom. It is taken to wait for the threads that did something
just as it went on; failing that, for those that were at work; and failing that, for the device.
"""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import idle_gaps
from gpuprof_nb._analysis.intervals import Intervals, holding, union
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, BEFORE_CALLS, Added, Steps
from gpuprof_nb._model.tables import Recording

_CLOSE = 1.25  # in periods: two instants that samples cannot tell apart
_MOST_PAIRS = 2_000_000  # of a block and a thread. Past this, only the main thread's blocks are followed.
# Who let a thread go on, the likeliest first.
_JUST_THEN, _AT_WORK, _DEVICE, _ALWAYS_THERE, _NOBODY = range(5)
_NEVER = np.iinfo(np.int64).max // 2


class Links(NamedTuple):
    """What the samples add to a graph."""

    handed: np.ndarray  # steps that end a block
    handing: np.ndarray  # and for each, a step of another thread that it followed
    woken: np.ndarray  # steps that end a block
    waking: np.ndarray  # and for each, the row of the command that it followed
    finals: np.ndarray  # the last steps of the threads that ended
    unsure: Intervals  # blocks that any of several threads may have ended


def neighbours(known: np.ndarray, times: np.ndarray) -> Intervals:
    """The latest of the sorted `known` at or before each time, and the first after it."""
    rows, padded = np.searchsorted(known, times, "right"), np.r_[-_NEVER, known, _NEVER]
    return padded[rows], padded[rows + 1]


def pauses(
    samples: HostSamples, chosen: np.ndarray, steps: np.ndarray, end_ns: int, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On the axis: each run of chosen samples with one key and no step among them, and its first sample."""
    at, origin, is_next = samples.at, samples.at - samples.time, samples.goes_on
    chosen, (step_before, step_after) = chosen & (samples.time < end_ns), neighbours(steps, at)
    earlier, later = np.maximum(at - samples.period_ns, origin), at + samples.period_ns
    earlier[1:][is_next], later[:-1][is_next] = at[:-1][is_next], at[1:][is_next]
    later = np.minimum(later, origin + end_ns)
    goes_on = chosen[1:] & chosen[:-1] & is_next & (np.diff(step_before) == 0) & (np.diff(keys) == 0)
    # A step between two samples tells the time better than they do.
    starts = np.where(step_before >= earlier, step_before, (earlier + at) // 2)
    ends = np.where(step_after <= later, step_after, (at + later) // 2)
    firsts = np.flatnonzero(chosen & ~np.append(False, goes_on))
    return starts[firsts], ends[chosen & ~np.append(goes_on, False)], firsts


class Blocking:
    """Its times are on the samples' axis."""

    def __init__(self, recording: Recording, samples: HostSamples, steps: Steps) -> None:
        self._samples, self._close = samples, round(_CLOSE * samples.period_ns)
        self._end_ns = steps.end_ns
        self._steps = np.sort(samples.of_threads(steps.thread, (steps.time, steps.time))[0])
        first, last = map(np.append, steps.spans("wait"), steps.spans("collective"))
        self._waits = union(*samples.of_threads(steps.thread[first], (steps.time[first], steps.time[last])))
        self._blocks = self._find_blocks()
        self._lanes = lanes = np.unique(samples.lane)
        self._born, self._gone = samples.born[lanes], samples.gone[lanes]
        self._has_ended = (lanes > 0) & (self._gone + self._close < self._end_ns)
        self._gone[~self._has_ended] = recording.duration_ns
        self._gaps = idle_gaps(recording)
        self._follow()

    def _find_blocks(self) -> Intervals:
        samples = self._samples
        at, is_next = samples.at, samples.goes_on
        blocked = samples.is_blocked & ~samples.within(self._waits)
        starts, ends, _ = pauses(samples, blocked, self._steps, self._end_ns, samples.lane)
        # A thread that takes over an earlier one's number waited, as it were, for whoever started it.
        last = np.flatnonzero(~is_next & (samples.lane[1:] == samples.lane[:-1]))
        step_before, step_after = neighbours(self._steps, (at[last] + at[last + 1]) // 2)
        starts = np.append(starts, np.maximum(at[last] + samples.period_ns // 2, step_before))
        ends = np.append(ends, np.minimum(at[last + 1] - samples.period_ns // 2, step_after))
        order = np.argsort(starts[lasting := ends > starts])
        return starts[lasting][order], ends[lasting][order]

    def _follow(self) -> None:
        samples, close = self._samples, self._close
        (lane, start), (_, end) = map(samples.off_axis, self._blocks)
        followed = np.flatnonzero((lane == 0) | (len(lane) * len(self._lanes) <= _MOST_PAIRS))
        # Pairs of a block and another thread that was there during it.
        block, other = (
            np.repeat(followed, len(self._lanes)),
            np.tile(np.arange(len(self._lanes)), len(followed)),
        )
        kept = (self._lanes[other] != lane[block]) & (self._born[other] < end[block])
        block, other = block[kept], other[kept]
        origin = self._lanes[other] * samples.width
        at = origin + end[block]
        # Since when that thread had stood still, if it had.
        in_block, in_wait = holding(*self._blocks, at - 1), holding(*self._waits, at - 1)
        since = np.select(
            [self._gone[other] < end[block], in_wait >= 0, in_block >= 0],
            [origin + self._gone[other], np.append(self._waits[0], 0)[in_wait], self._blocks[0][in_block]],
            at,
        )
        stops = (self._lanes * samples.width + self._gone)[self._has_ended]
        event_before, event_after = neighbours(np.sort(np.r_[self._steps, self._blocks[0], stops]), at)
        is_old = (self._lanes > 0) & (self._born < close) & ~self._has_ended
        is_eventful = (at - np.maximum(event_before, origin + start[block]) < close) & (event_before > origin)
        tier = np.select(
            [since <= origin + start[block], since < at - close, is_eventful | (event_after - at < close)],
            [_NOBODY, _NOBODY, _JUST_THEN],
            np.where(is_old[other], _ALWAYS_THERE, _AT_WORK),
        )
        gap = np.searchsorted(self._gaps.since, end + close // 2, "right") - 1
        fell_idle = np.append(self._gaps.since, 0)[gap] > np.maximum(start, end - close)
        best = np.where(fell_idle, _DEVICE, _NOBODY)
        np.minimum.at(best, block, tier)
        is_likeliest = (tier == best[block]) & (tier != _NOBODY)
        # As in a join of several threads: one that finished earlier would be waited for if it were last.
        finished = (since > origin + start[block]) & (since < at) & (in_wait < 0) & (best[block] != _NOBODY)
        linked = is_likeliest | finished
        self._handed, self._releases, self._in_wait = block[linked], since[linked], in_wait[linked] >= 0
        self._woken = np.flatnonzero(best == _DEVICE)
        self._waking = self._gaps.before[gap[self._woken]]
        is_unsure = np.bincount(block, is_likeliest & (since == at), len(lane)) > 1
        self._unsure = union(start[is_unsure], end[is_unsure])

    def steps(self) -> Added:
        """For each kind of step to add: threads, times, and the place among calls of the same instant."""
        samples, others = self._samples, self._lanes > 0
        origin = self._lanes[others] * samples.width
        first_step, last_step = (
            neighbours(self._steps, origin - 1)[1],
            neighbours(self._steps, origin + samples.width - 1)[0],
        )
        born = np.minimum(origin + self._born[others], first_step)
        started = born - origin  # by the main thread, which needs a step there for it to follow
        is_free = (holding(*self._waits, started) < 0) & (holding(*self._blocks, started) < 0)
        kinds: dict[str, tuple[np.ndarray, np.ndarray | int]] = {
            "block start": (self._blocks[0], AFTER_CALLS),
            "block end": (self._blocks[1], BEFORE_CALLS),
            "release": (self._releases, np.where(self._in_wait, BEFORE_CALLS, AFTER_CALLS)),
            "thread start": (born, BEFORE_CALLS),
            "thread end": (np.maximum(origin + self._gone[others], last_step), AFTER_CALLS),
            "spawn": (started[is_free & (started < self._end_ns)], AFTER_CALLS),
        }
        return {kind: (*samples.threads_and_times(at), tie) for kind, (at, tie) in kinds.items()}

    def links(self, steps: Steps) -> Links:
        """`steps` has those that `steps()` gave."""
        ends, finals = steps.of["block end"], steps.of["thread end"][self._has_ended[self._lanes > 0]]
        return Links(
            ends[self._handed], steps.of["release"], ends[self._woken], self._waking, finals, self._unsure
        )

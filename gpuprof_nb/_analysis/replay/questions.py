"""Gains against speed-ups, for any target and goal of one recording."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from heapq import nlargest
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import CallTree
from gpuprof_nb._analysis.collectives.meetings import collectives_of
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples, period_of
from gpuprof_nb._analysis.replay import caveats
from gpuprof_nb._analysis.replay.framework import SAMPLED
from gpuprof_nb._analysis.replay.goals import LATENCY, Goal, Goals
from gpuprof_nb._analysis.replay.graph import Graph, Outcome, Work
from gpuprof_nb._analysis.replay.sweep import Sweep
from gpuprof_nb._analysis.replay.targets import FUNCTION, LINE, REGION, Target, Targets
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import MODULE, PHASE
from gpuprof_nb._model.tables import Recording, table_of_rows

SPEEDUPS = tuple(tenths / 10 for tenths in range(1, 11))
METHOD = "replay"
_NOTHING = (
    "There is nothing to speed up: this profile has no timed command, no region and too few samples of "
    "your code."
)
# Of two targets that gain about as much, the narrower one says better what to change.
_WORTH = {LINE: 0.9, REGION: 0.8, PHASE: 0.85, MODULE: 0.85, FUNCTION: 0.5}
_EXACT = 1e-11
_FEWEST_PERIODS = 3  # of sampling, for a profile that has nothing but samples
_MOST_TRIED = 12
_MOST_REPLAYED = 8  # the largest targets; without them, a sweep can leave more of the graph out


class Curve(NamedTuple):
    target: Target
    gains: list[float]


def read_speedups(speedups: float | Iterable[float] | None) -> list[float]:
    if speedups is None:
        return list(SPEEDUPS)
    given: list[Any] = (
        list(speedups) if isinstance(speedups, Iterable) and not isinstance(speedups, str) else [speedups]
    )
    if not given:
        raise ValueError("no speed-up was given; leave `speedups` out for 0.1 to 1")
    for one in given:
        if isinstance(one, bool) or not isinstance(one, Real):
            raise TypeError(f"a speed-up is a number from 0 to 1, not {one!r}")
        if not 0 <= float(one) <= 1:
            raise ValueError(
                f"a speed-up is the share of time removed, from 0 to 1 (0.5 is twice as fast); not {one}"
            )
    return list(dict.fromkeys(map(float, given)))


def has_work(recording: Recording) -> bool:
    periods = recording.duration_ns / (period_of(recording) or np.inf)
    return bool(
        (compact(recording)["end_ns"] != MISSING).any()
        or len(recording.regions)
        or recording.tables.size("spans")
        or len(recording.compilations)
        or collectives_of(recording)
        or (periods >= _FEWEST_PERIODS and recording.stacks["is_users"].any())
    )


class Replay:
    """Raises ValueError, with the reason, for a recording that cannot be replayed."""

    def __init__(self, recording: Recording) -> None:
        if (reason := caveats.refusal(recording)) is not None:
            raise ValueError(reason)
        if not has_work(recording):
            raise ValueError(_NOTHING)
        self.recording = recording
        tree = CallTree(recording, compact(recording).sites, compact(recording, "compilations").sites)
        samples = HostSamples(recording, tree)
        self.graph = Graph(recording, samples)
        self.targets = Targets(recording, self.graph, tree, samples)
        self.goals = Goals(recording, self.graph.steps)
        if not self.targets.all:
            raise ValueError(_NOTHING)

    @cached_property
    def _caveats(self) -> list[caveats.Caveat]:
        return caveats.caveats(self.recording, self.graph)

    @cached_property
    def _critical(self) -> Work:
        return self.graph.critical(self.graph.unchanged())

    @cached_property
    def _most_gain(self) -> dict[Target, float]:
        """The whole profile gains no more than a target's share of the critical path."""
        on_path = self.targets.time_on(self._critical)
        return {target: time / self.goals.whole.recorded_ns for target, time in on_path.items()}

    def caveats(self, goal: Goal) -> list[str]:
        several = goal.kind == LATENCY and self.graph.steps.is_first.sum() > 1
        return [one.text for one in self._caveats] + [caveats.ARRIVALS] * bool(several)

    def own_caveats(self, target: Target) -> list[str]:
        framework = self.targets.framework
        return [SAMPLED] if framework and framework.is_sampled and target.kind == MODULE else []

    @cached_property
    def _doubtful_ns(self) -> dict[Target, float]:
        return self.targets.time_on(caveats.doubts(self._caveats, self.graph))

    @cached_property
    def _lent_ns(self) -> dict[Target, float]:
        shares = caveats.lent(self.graph, self._critical)
        return self.targets.time_on(shares) if shares.commands.any() else {}

    def bounds(self, target: Target, goal: Goal, speedup: float, gain: float) -> tuple[float, float]:
        """The range that sampling leaves, widened by the most that the caveats could add."""
        spread, scale = abs(gain) * self.targets.margin(target), speedup / goal.recorded_ns
        doubt = min(scale * self._doubtful_ns[target], max(0, scale * self.targets.total_ns[target] - gain))
        low, high = gain - spread, gain + spread + doubt
        # Kernels that take turns on a device hold each other up, but each only for its own turns.
        if (lent := scale * self._lent_ns.get(target, 0)) > 0:
            in_turns = min(scale * self.targets.total_ns[target] - lent, gain + lent)
            low, high = min(low, in_turns), max(high, in_turns)
        return max(low, min(gain, 0)), max(gain, min(high, speedup))

    def gain(self, goal: Goal, outcome: Outcome, speedup: float) -> float:
        gain = round(goal.gain(outcome), 12) + 0.0
        # Skewed clocks can make a path a hair longer than the profile.
        return min(gain, speedup) if goal.kind is None else gain

    def curve(self, target: Target, goal: Goal, speedups: Sequence[float]) -> Curve:
        whole = goal.kind is None
        if whole and not self._most_gain[target]:
            return Curve(target, [0.0] * len(speedups))
        work, gains = self.targets.work(target), {0.0: 0.0}

        def gain_at(speedup: float) -> float:
            if speedup not in gains:
                gains[speedup] = self.gain(goal, self.graph.replay(work, speedup), speedup)
            return gains[speedup]

        largest = max(speedups)
        if whole and largest and not len(self.graph.outlasting.node):
            # The whole profile's curve is concave and rises: few replays fix most curves exactly.
            if abs(gain_at(largest) - largest * self._most_gain[target]) < _EXACT:
                gains |= {s: round(s * self._most_gain[target], 12) for s in speedups if s != largest}
            for speedup in sorted(speedups):
                if gain_at(speedup) == gains[largest]:
                    gains |= {s: gains[largest] for s in speedups if s > speedup}
        return Curve(target, [gain_at(speedup) for speedup in speedups])

    def _swept(self, targets: Sequence[Target], speedups: Sequence[float]) -> list[Curve]:
        """The whole profile's curves, in a time that grows as n log n with the number of targets."""
        numbers = np.array([self.targets.number(one) for one in targets])
        most, largest = np.array([self._most_gain[one] for one in targets]), max(speedups)
        whole_ns = self.goals.whole.recorded_ns
        sweep = Sweep(self.graph, self.targets.parts, most.max() * whole_ns + 1)
        gains, at_largest = np.outer(most, speedups), sweep.advances(numbers, [largest])[:, 0] / whole_ns
        # A concave curve that ends at 0 is level, and one that ends at its bound is straight.
        gains[at_largest == 0] = 0
        if len(rows := np.flatnonzero((at_largest > 0) & (abs(at_largest - largest * most) >= _EXACT))):
            gains[rows] = sweep.advances(numbers[rows], speedups) / whole_ns
        return list(map(Curve, targets, np.minimum(gains.round(12), speedups).tolist()))

    def ranked(self, targets: Sequence[Target], goal: Goal, speedups: Sequence[float]) -> list[Curve]:
        """By the gain at the largest speed-up, then at all of them. Of equals, commands come first."""
        last = speedups.index(max(speedups))
        swept: dict[Target, Curve] = {}
        if goal.kind is None:
            gaining = sorted(filter(self._most_gain.get, targets), key=lambda one: -self._most_gain[one])
            gaining = [one for one in gaining if one.kind not in (PHASE, MODULE)]  # which have no parts
            if len(gaining) > 2 * _MOST_REPLAYED:
                swept = {one.target: one for one in self._swept(gaining[_MOST_REPLAYED:], speedups)}
        curves = (swept.get(target) or self.curve(target, goal, speedups) for target in targets)
        return sorted(curves, key=lambda curve: (-round(curve.gains[last], 9), -round(sum(curve.gains), 9)))

    def best(self, allowed: Callable[[Target], bool] = lambda _: True) -> Curve | None:
        """What the whole profile would gain most from losing altogether, of what a person can change."""

        def worth(target: Target, gain: float) -> tuple[float, int]:
            weight = _WORTH.get(target.kind, 1) * self.targets.lasting[target]
            return round(gain * weight, 9), -self.targets.number(target)

        targets = (one for one in self.targets.all if allowed(one) and one not in self.targets.wrappers)
        best = None
        for target in nlargest(_MOST_TRIED, targets, key=lambda one: worth(one, self._most_gain[one])):
            if best is not None and worth(target, self._most_gain[target]) < worth(
                best.target, best.gains[0]
            ):
                break
            curve = self.curve(target, self.goals.whole, [1.0])
            best = max(best or curve, curve, key=lambda one: worth(one.target, one.gains[0]))
        return best

    def promising(self, goal: Goal, most: int) -> list[Target]:
        """The likeliest to gain, less the lines and functions that are another target by another name."""
        targets, total = self.targets, self.targets.total_ns
        size = self._most_gain if goal.kind is None else total
        of_commands = {total[one] for one in targets.all if one.is_command}
        distinct = [
            one
            for one in targets.all
            if one.kind not in (LINE, FUNCTION, MODULE)
            or (total[one] not in of_commands and one not in targets.wrappers)
        ]
        chosen = set(sorted(distinct, key=lambda one: (-size[one], -total[one]))[:most])
        return [one for one in distinct if one in chosen]

    def table(self, named: list[Target] | None, goals: list[Goal], speedups: list[float]) -> pd.DataFrame:
        """Of all targets, those that only wrap others come last."""
        targets, last = (self.targets.all, self.targets.wrappers) if named is None else (named, set())
        rows = []
        for goal in goals:
            general = self.caveats(goal)
            ranked = self.ranked(targets, goal, speedups)
            for target, gains in sorted(ranked, key=lambda curve: curve.target in last):
                caveat = " ".join([*general, *self.own_caveats(target)]) or None
                rows += [
                    (
                        *target[:2],
                        goal.name,
                        *pair,
                        METHOD,
                        caveat,
                        *self.bounds(target, goal, *pair),
                        goal.rate(pair[1]),
                    )
                    for pair in zip(speedups, gains, strict=True)
                ]
        return table_of_rows("what_if", rows)

"""What-if for the views: the best target in words, curves, and predicted timelines."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.host import period_of
from gpuprof_nb._analysis.replay.framework import steps_a_second
from gpuprof_nb._analysis.replay.goals import LATENCY, THROUGHPUT, Goal
from gpuprof_nb._analysis.replay.graph import Outcome
from gpuprof_nb._analysis.replay.prediction import predict
from gpuprof_nb._analysis.replay.questions import SPEEDUPS, Replay, has_work
from gpuprof_nb._analysis.replay.targets import FUNCTION, LAUNCH, LINE, REGION, Target
from gpuprof_nb._model.collectives import COMMUNICATION
from gpuprof_nb._model.missing import KERNELS_ALONE
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.spans import MODULE, PHASE
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration, format_value
from gpuprof_nb._views import labels
from gpuprof_nb._views.result.critical import CriticalTimeline
from gpuprof_nb._views.result.tables import FindingText
from gpuprof_nb._views.result.timeline import Timeline
from gpuprof_nb._views.scene import MOST_BARS, Message, Scene

# Of commands, waits, regions and marks. Past this, the result does not wait for the best target.
MOST_ROWS_UNASKED = 200_000
_SAMPLES_PER_ROW = 10  # which take as long to replay
_CURVES, _MOST_POINTS = 6, 30
_SPEEDUPS = (0.0, *SPEEDUPS)
_LEAST_GAIN, _SURE = 0.005, 0.05
_TITLE = "Best target"
_SUBJECTS = {LINE: "this line", LAUNCH: "the calls of {}", PHASE: "the {} phase"} | {
    kind: f"the {kind} {{}}" for kind in ("kernel", REGION, FUNCTION, MODULE)
}


class Best(NamedTuple):
    text: FindingText
    # The rest is there only where something is worth speeding up.
    subject: str = ""
    gain: str = ""
    saved_ns: float = 0  # if it were twice as fast
    place: Place = (None, None)


def _percent(gain: float) -> str:
    if 0 < gain < 0.0005:
        return "<0.1%"
    return f"{gain:.1%}" if 0 < abs(gain) < 0.095 or 0.995 <= gain < 0.9995 else f"{gain:.0%}"


def _verdict(goal: Goal, gain: float) -> str:
    def figure(nanoseconds: float) -> str:
        if goal.kind == THROUGHPUT:
            return format_value(1e9 * goal.units / nanoseconds, "1/s") if nanoseconds >= 1 else "no limit"
        return format_duration(nanoseconds / (goal.units if goal.kind == LATENCY else 1))

    before, after = figure(goal.recorded_ns), figure(goal.recorded_ns * (1 - gain))
    return f"gain {_percent(gain)}: {goal.kind or 'time'} {before} → {after}"


class WhatIf:
    def __init__(self, recording: Recording, timeline: Timeline) -> None:
        self._recording, self._timeline = recording, timeline
        self.rows = sum(map(recording.tables.size, ("commands", "waits", "regions", "marks")))
        self.rows += recording.tables.size("host_samples") // _SAMPLES_PER_ROW
        self.rows += recording.tables.size("spans") // _SAMPLES_PER_ROW
        # The recorded timeline and the predicted one, which a zoom asks for again.
        self._latest: dict[bool, tuple[tuple[int, float], CriticalTimeline, Outcome]] = {}

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self._recording)

    @cached_property
    def best(self) -> Best | None:
        """None where there is nothing to speed up."""
        if not has_work(self._recording):
            return None
        if self.rows > MOST_ROWS_UNASKED:
            return Best(FindingText(_TITLE, "not worked out", "The profile is large.", "Call what_if()."))
        try:
            return self._best()
        except Exception as error:  # the measured results must still be shown
            cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            return Best(FindingText(_TITLE, "unknown", cause, ""))

    def _best(self) -> Best:
        replay = self._replay
        whole, best = replay.goals.whole, replay.best()
        count = len(replay.caveats(whole))
        advice = f"what_if() gives {'a caveat' if count == 1 else f'{count} caveats'}." if count else ""
        if best is None or (most := best.gains[0]) < _LEAST_GAIN:
            if KERNELS_ALONE in self._recording.notes:
                return Best(
                    FindingText(_TITLE, "unknown", "The file does not say what the host waited for.", advice)
                )
            evidence = f"Predicted: no single kernel, copy or line would gain {_LEAST_GAIN:.1%}."
            if not period_of(self._recording):
                is_ours = self._recording.about.get("recorder", "gpuprof_nb") == "gpuprof_nb"
                region = "gp.region" if is_ours else "one of the recorder's named ranges"
                advice = f"Put {region} around each part of the host's own work."
            return Best(FindingText(_TITLE, "none", evidence, advice))
        target = best.target
        (half,) = replay.curve(target, whole, [0.5]).gains
        saving = f"{self._range(target, 0.5, half)} of the time"
        evidence = f"Predicted: twice as fast, it would save {saving}"
        evidence += self._steps_a_second(lambda: replay.graph.replay(replay.targets.work(target), 0.5)) + "; "
        if (text := self._range(target, 1, most)) == _percent(most):
            text += f" ({format_duration(most * whole.recorded_ns)})"
        evidence += f"at most {text}."
        if target.kind in (REGION, FUNCTION, PHASE, MODULE):
            if period_of(self._recording):
                evidence += self._runner_up(LINE, lambda one: one.kind == LINE)
            evidence += self._runner_up("command", lambda one: one.is_command)
        kind = f" · {target.kind}" * (target.kind != COMMUNICATION)
        return Best(
            FindingText(_TITLE, self._name(target) + kind, evidence, advice),
            _SUBJECTS.get(target.kind, "{}").format(self._name(target)),
            f"twice as fast would save {saving}",
            half * whole.recorded_ns,
            replay.targets.place(target),
        )

    def _steps_a_second(self, outcome: Callable[[], Outcome]) -> str:
        """Before and after, in brackets; or nothing without a loop."""
        replay = self._replay
        rates = replay.targets.framework and steps_a_second(self._recording, replay.graph, outcome())
        return f" ({' → '.join(format_value(rate, '') for rate in rates)} steps a second)" if rates else ""

    def _range(self, target: Target, speedup: float, gain: float) -> str:
        """One figure only where the recording supports it."""
        low, high = self._replay.bounds(target, self._replay.goals.whole, speedup, gain)
        return _percent(gain) if max(high - gain, gain - low) < _SURE else f"{low:.0%} to {high:.0%}"

    def _runner_up(self, what: str, allowed: Callable[[Target], bool]) -> str:
        if (best := self._replay.best(allowed)) is None:
            return ""
        if (most := self._range(best.target, 1, best.gains[0])) == _percent(best.gains[0]) and best.gains[
            0
        ] < _LEAST_GAIN:
            return f" No {what} would gain {_LEAST_GAIN:.1%}."
        return f" The best {what} is {self._name(best.target)}, with at most {most}."

    def curves(self, point: str | None) -> dict[str, Any]:
        try:
            replay = self._replay
        except ValueError as error:
            return {"reason": str(error)}
        goal = replay.goals.named(point)[0]
        ranked = replay.ranked(replay.promising(goal, _CURVES), goal, _SPEEDUPS)
        colours = self._colours([curve.target for curve in ranked])
        return {
            "points": replay.goals.names(_MOST_POINTS),
            "speedups": _SPEEDUPS,
            "caveats": [
                *replay.caveats(goal),
                *{text for one in ranked for text in replay.own_caveats(one.target)},
            ],
            "curves": [
                {
                    "target": replay.targets.all.index(target),
                    "colour": colours[target],
                    "cells": [self._name(target), target.kind, _percent(gains[5]), _percent(gains[-1])],
                    "gains": gains,
                }
                for target, gains in ranked
            ],
        }

    def verdicts(self, gains: list[float]) -> list[str]:
        """In words, for the whole profile."""
        return [_verdict(self._replay.goals.whole, gain) for gain in gains]

    def _colours(self, targets: list[Target]) -> dict[Target, str]:
        """Those of their bars, where that keeps them apart."""
        codes = {name: code for code, name in enumerate(self._timeline.names)}
        owners: dict[str, Target] = {}
        for target in targets:
            if target.kind == REGION:
                owners.setdefault(labels.region_look(target.name, target.code)[1], target)
            elif target.is_command and target.name in codes:
                owners.setdefault(self._timeline.look_of(codes[target.name])[1], target)
        colours = {target: colour for colour, target in owners.items()}
        spare = (colour for colour in reversed(labels.PALETTE) if colour not in owners)
        return {target: colours.get(target) or next(spare) for target in targets}

    def predicted(
        self, question: dict[str, Any], start_ns: int, end_ns: int, most_bars: int = MOST_BARS
    ) -> Message:
        """The timeline if `target` were shorter by `speedup`, and what `point` would gain."""
        replay, speedup = self._replay, float(question["speedup"])
        key, slot = (question["target"], speedup), speedup > 0
        if slot not in self._latest or self._latest[slot][0] != key:
            work = replay.targets.work(replay.targets.all[question["target"]])
            prediction = predict(self._recording, replay.graph, work, speedup)
            self._latest[slot] = key, CriticalTimeline(prediction, self._timeline), prediction.outcome
        _, timeline, outcome = self._latest[slot]
        elapsed_ns = self._recording.duration_ns - round(outcome.nodes[-1])
        bars = timeline.bars(start_ns, end_ns, most_bars)
        scene = Scene(elapsed_ns, "", timeline.lanes, timeline.look_of, timeline.site_text, bars, [], {})
        scene.workers = timeline.workers
        content, buffers = scene.message()
        goal = replay.goals.named(question.get("point"))[0]
        gain = replay.gain(goal, outcome, speedup)
        verdict = _verdict(goal, gain) + ("" if goal.kind else self._steps_a_second(lambda: outcome))
        return content | {"gain": gain, "verdict": verdict}, buffers

    def _name(self, target: Target) -> str:
        short = self._replay.targets.short_name(target)
        return shorten(short) if target.kind in (REGION, FUNCTION) else short

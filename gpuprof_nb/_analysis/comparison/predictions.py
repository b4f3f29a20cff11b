"""What what-if would have predicted, from the run before, for the changes that were in fact made."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.comparison.matching import matched
from gpuprof_nb._analysis.comparison.side import Side
from gpuprof_nb._analysis.comparison.totals import Kernel
from gpuprof_nb._analysis.idle import profiled_ns, users_time
from gpuprof_nb._analysis.lines import by_line
from gpuprof_nb._analysis.replay.graph import Work
from gpuprof_nb._analysis.replay.questions import Replay
from gpuprof_nb._analysis.replay.targets import Target
from gpuprof_nb._analysis.verdicts import FASTER
from gpuprof_nb._model.tables import Recording, rows_of

TOGETHER = "all of these"
_MOST_TARGETS, _MOST_LINES = 3, 8
# Of the whole time; and of a line's own, which sampling and a busy host both blur.
_LEAST_SAVED, _LEAST_SPEEDUP = 0.03, 0.3


def _line(replay: Replay, place: Place) -> Target | None:
    with suppress(ValueError):  # it took no time
        return replay.targets.named(f"{place[0]}:{place[1]}")[0]
    return None


def _host_lines(recording: Recording) -> list[Place]:
    """Those that spent more time of their own than on a device or waiting for one, the largest first."""
    table = by_line(recording).dropna(subset="line")
    table["own_ns"] = table["host_ns"].fillna(table["compile_ns"]) - table["wait_ns"]
    table = table[table["own_ns"] > table["device_ns"].fillna(0)].sort_values("own_ns", ascending=False)
    return rows_of(table[["file", "line"]])


def _time_for_each_unit(replay: Replay, side: Side) -> dict[Target, float]:
    """Only within the part that is compared, so that set-up is not spread over the units."""
    times = replay.targets.time_in(users_time(side.recording))
    return {target: ns / side.units for target, ns in times.items()}


def _changed_lines(
    replay: Replay, old_ns: dict[Target, float], after: Recording, part: Side
) -> dict[Target, float]:
    own = {place: _line(replay, place) for place in _host_lines(replay.recording)}
    targets = {place: target for place, target in own.items() if target and old_ns[target]}
    if not (places := [*targets][:_MOST_LINES]):
        return {}
    pairs = matched(
        replay.recording, after, places, rows_of(by_line(after).dropna(subset="line")[["file", "line"]])
    )
    later, found = Replay(after), {}
    new_ns = _time_for_each_unit(later, part)
    for place in places:
        target, twin = targets[place], _line(later, pairs[place]) if place in pairs else None
        speedup = 1 - (new_ns[twin] if twin else 0) / old_ns[target]
        if (
            speedup >= max(_LEAST_SPEEDUP, 2 * replay.targets.margin(target))
            and target not in replay.targets.wrappers
        ):
            found[target] = speedup
    return found


def predictions(
    wholes: Sequence[Side], parts: Sequence[Side], kernels: list[Kernel], work_ratio: float, unit_ns: float
) -> list[tuple[Any, ...]]:
    """Target, kind, speed-up, and the gain with its range, as shares of `unit_ns`, a unit's time before.

    `work_ratio` is how many times as much work the run after holds.
    """
    before, after = (side.recording for side in wholes)
    # With no samples, the time of a line is not known.
    tries_lines = all(one.tables.size("host_samples") for one in (before, after))
    totals = {one[:2]: one.total.divided(1, work_ratio) for one in kernels}
    faster = {key: 1 - (total.ratio or 0) for key, total in totals.items() if total.verdict == FASTER}
    if not faster and not tries_lines:
        return []
    try:
        replay = Replay(before)
    except ValueError:  # what-if would have had no answer either
        return []
    targets, goal, old_ns = replay.targets, replay.goals.whole, _time_for_each_unit(replay, parts[0])
    speedups = {one: faster[one[:2]] for one in targets.all if one.is_command and one[:2] in faster}
    with suppress(ValueError):
        speedups |= _changed_lines(replay, old_ns, after, parts[1]) if tries_lines else {}
    saved = {target: speedup * old_ns[target] for target, speedup in speedups.items()}
    chosen = sorted(
        (one for one in saved if saved[one] >= _LEAST_SAVED * unit_ns), key=lambda one: -saved[one]
    )
    scale, rows = profiled_ns(before) / (unit_ns * parts[0].units), list[tuple[Any, ...]]()
    shares, works = targets.shares_in(users_time(parts[0].recording)), []
    for target in chosen[:_MOST_TARGETS]:
        speedup = speedups[target]
        works.append(
            Work(*(speedup * ns * own for ns, own in zip(targets.work(target), shares, strict=True)))
        )
        gain = replay.gain(goal, replay.graph.replay(works[-1], 1.0), speedup)
        gains = (gain, *replay.bounds(target, goal, speedup, gain))
        rows.append((*target[:2], speedup, *(min(1, scale * one) for one in gains)))
    if len(rows) > 1:
        # A command may belong to a line as well as to its own name.
        joint = Work(np.max([work[0] for work in works], axis=0), np.sum([work[1] for work in works], axis=0))
        gain = replay.gain(goal, replay.graph.replay(joint, 1.0), 1.0)
        rows.append((TOGETHER, None, None, min(1, scale * gain), None, None))
    return rows

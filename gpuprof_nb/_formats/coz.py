"""What-if curves as a Coz profile. Each record is a prediction, and its names say so."""

from collections.abc import Iterator
from pathlib import Path

from gpuprof_nb._analysis.replay.goals import LATENCY, Goal
from gpuprof_nb._analysis.replay.questions import SPEEDUPS, Replay
from gpuprof_nb._formats.writing import atomically
from gpuprof_nb._model.names import printable

MOST_TARGETS, MOST_POINTS = 50, 20
_SPEEDUPS = (0.0, *SPEEDUPS)
# Coz's viewer needs the speed-up 0 as a baseline, and drops an experiment with fewer visits than this.
_LEAST_VISITS = 5


def _record(kind: str, fields: dict[str, object]) -> str:
    return "\t".join([kind, *(f"{key}={value}" for key, value in fields.items())]) + "\n"


def _field(name: str) -> str:
    """Readers split a field at its equals signs."""
    return printable(name).replace("=", "\\x3d")


def _experiments(replay: Replay, goal: Goal) -> Iterator[str]:
    repeats = -(-_LEAST_VISITS // max(1, goal.units))
    visits, name = repeats * max(1, goal.units), _field(f"{goal.name or 'whole profile'} (predicted)")
    point = _record("throughput-point", {"name": name, "delta": visits})
    if goal.kind == LATENCY:
        # Readers take latency from Little's law, so this is the passes run one after another.
        point = _record(
            "latency-point", {"name": name, "arrivals": visits, "departures": visits, "difference": 1}
        )
    for target, gains in replay.ranked(replay.promising(goal, MOST_TARGETS), goal, _SPEEDUPS):
        for speedup, gain in zip(_SPEEDUPS, gains, strict=True):
            experiment = {
                "selected": _field(f"{replay.targets.short_name(target)} [{target.kind}]"),
                "speedup": f"{speedup:.2f}",
                "duration": max(1, round(repeats * goal.recorded_ns * (1 - gain))),
                "selected-samples": 0,
                "predicted": 1,
            }
            yield _record("experiment", experiment) + point


def write(replay: Replay, path: Path) -> None:
    points = [goal for name in replay.goals.names(MOST_POINTS) for goal in replay.goals.named(name)]
    with atomically(path) as file:
        file.write(_record("startup", {"time": 0, "predicted": 1}).encode())
        for goal in (replay.goals.whole, *points):
            file.write("".join(_experiments(replay, goal)).encode())
        file.write(_record("runtime", {"time": replay.recording.duration_ns}).encode())

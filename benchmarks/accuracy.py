"""What-if's predictions against really shortening the work."""

import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyopencl as cl

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave
from benchmarks.shapes import BROKEN_ASSUMPTIONS, SHAPES, Bench, Shape

ROUNDS = 7
SPEEDUPS = (0.3, 0.6)


def _seconds(bench: Bench, shape: Shape, speedup: float) -> float:
    bench.target, bench.speedup = shape.target, speedup
    began = time.perf_counter()
    points = shape.program(bench)
    return points[shape.point] if points and shape.point else time.perf_counter() - began


def _gains(bench: Bench, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """In percent: each recording's predictions, and the truth, which is timed with no profiler."""
    profiles = []

    def record() -> float:
        with gp.Session() as session:
            seconds = _seconds(bench, shape, 0)
        profiles.append(session.profile)
        return seconds

    variants = {str(speedup): partial(_seconds, bench, shape, speedup) for speedup in (0, *SPEEDUPS)}
    seconds = interleave({**variants, "record": record}, ROUNDS)
    true = [1 - np.median(seconds[str(speedup)] / seconds["0"]) for speedup in SPEEDUPS]
    predicted = [profile.what_if(shape.target, SPEEDUPS, shape.point)["gain"] for profile in profiles[1:]]
    return 100 * np.array(predicted), 100 * np.array(true)


def _row(name: str, predicted: np.ndarray, true: np.ndarray) -> Result:
    medians, truths = (" and ".join(f"{g:.1f}" for g in gains) for gains in (np.median(predicted, 0), true))
    return Result(name, f"predicted {medians}; true {truths}")


def run() -> Iterator[Result]:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    for platform in cl.get_platforms():
        bench, errors = Bench(platform.get_devices()[0]), []
        for shape in (*SHAPES, *BROKEN_ASSUMPTIONS):
            predicted, true = _gains(bench, shape)
            yield _row(f"{platform.name}: {shape.name}", predicted, true)
            if shape in SHAPES:
                errors.append(predicted - true)
        for what, found in (("median of the recordings", np.median(errors, 1)), ("one recording", errors)):
            mean, worst = np.abs(found).mean(), np.abs(found).max()
            yield Result(
                f"{platform.name}: error in points, {what}",
                f"mean {mean:.1f}, worst {worst:.1f}",
                "mean 3, worst 8",
                mean <= 3 and worst <= 8,
            )

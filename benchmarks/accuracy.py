"""What-if's predictions against really shortening the work."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import psutil
import pyopencl as cl

import gpuprof_nb as gp
from benchmarks.measure import Result, interleave
from benchmarks.shapes import BROKEN_ASSUMPTIONS, SHAPES, Bench, Shape

ROUNDS = 7
SPEEDUPS = (0.3, 0.6)
# The device is the CPU, so a run beside other work is another program: its kernels take up to twice as long.
_MOST_OTHER_CORES, _PATIENCE_S = 0.25, 120

T = TypeVar("T")


def _other_cores(action: Callable[[], T]) -> tuple[T, float]:
    """Its result, and how many cores other processes kept busy meanwhile."""

    def clocks() -> np.ndarray:
        times = psutil.cpu_times()
        return np.array([time.perf_counter(), times.idle + getattr(times, "iowait", 0), time.process_time()])

    before, result = clocks(), action()
    elapsed, idle, own = clocks() - before
    return result, (psutil.cpu_count() or 1) - (idle + own) / elapsed


def _undisturbed(action: Callable[[], T]) -> T:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        if _other_cores(partial(time.sleep, 0.1))[1] <= _MOST_OTHER_CORES:
            result, others = _other_cores(action)
            if others <= _MOST_OTHER_CORES:
                return result
    raise TimeoutError(f"other work kept the machine busy for {_PATIENCE_S} s")


def _seconds(bench: Bench, shape: Shape, speedup: float) -> float:
    bench.target, bench.speedup = shape.target, speedup
    began = time.perf_counter()
    points = shape.program(bench)
    return points[shape.point] if points and shape.point else time.perf_counter() - began


def _gains(bench: Bench, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """In percent: each recording's predictions with their ranges, and the truth, timed with no profiler."""
    profiles = []

    def recorded() -> gp.Session:
        with gp.Session() as session:
            _seconds(bench, shape, 0)
        return session

    def record() -> float:
        profiles.append(_undisturbed(recorded).profile)
        return 0

    variants = {str(s): partial(_undisturbed, partial(_seconds, bench, shape, s)) for s in (0, *SPEEDUPS)}
    seconds = interleave({**variants, "record": record}, ROUNDS)
    true = [1 - np.median(seconds[str(speedup)] / seconds["0"]) for speedup in SPEEDUPS]
    tables = [profile.what_if(shape.target, SPEEDUPS, shape.point) for profile in profiles[1:]]
    predicted = [[table[column] for table in tables] for column in ("gain", "gain_low", "gain_high")]
    return 100 * np.array(predicted), 100 * np.array(true)


def _row(name: str, predicted: np.ndarray, true: np.ndarray) -> Result:
    medians = (f"{gain:.1f} ({low:.0f} to {high:.0f})" for gain, low, high in np.median(predicted, 1).T)
    truths, worst = " and ".join(f"{gain:.1f}" for gain in true), np.abs(predicted[0] - true).max()
    return Result(name, f"predicted {' and '.join(medians)}; true {truths}; worst error {worst:.1f}")


def compare(device: cl.Device, shapes: Sequence[Shape], uncounted: Sequence[Shape] = ()) -> Iterator[Result]:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    bench, name, errors, misses = Bench(device), device.platform.name, [], []
    for shape in (*shapes, *uncounted):
        try:
            predicted, true = _gains(bench, shape)
        except TimeoutError as error:
            yield Result(f"{name}: {shape.name}, and all after it", f"not measured: {error}", met=False)
            return
        yield _row(f"{name}: {shape.name}", predicted, true)
        if shape in shapes:
            errors.append(predicted[0] - true)
            misses.append(np.clip(true, predicted[1], predicted[2]) - true)
    for what, found in (
        ("median of the recordings", np.median(errors, 1)),
        ("one recording", errors),
        ("one recording's range", misses),
    ):
        mean, worst = np.abs(found).mean(), np.abs(found).max()
        measured, met = f"mean {mean:.1f}, worst {worst:.1f}", mean <= 3 and worst <= 8
        yield Result(f"{name}: error in points, {what}", measured, "mean 3, worst 8", met)


def run() -> Iterator[Result]:
    for platform in cl.get_platforms():
        yield from compare(platform.get_devices()[0], SHAPES, BROKEN_ASSUMPTIONS)

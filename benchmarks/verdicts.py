"""How often the verdicts are right on a real kernel, beside `%timeit` and `torch.utils.benchmark`.

Run it while the machine is busy. Each tool gets one second for the two variants together.
"""

import math
import random
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from IPython.core.magics.execution import TimeitResult

import gpuprof_nb as gp
from benchmarks.measure import Result
from benchmarks.shapes import Bench
from gpuprof_nb._analysis.comparison.pair import Pair

TRIALS, PAIRS, BUDGET_S, CHANGE = 100, 50, 1.0, 1.1
KERNEL_MS, PAIRS_A_TRIAL = 2, 20
Variant = Callable[[], object]


class Answer(NamedTuple):
    low: float
    high: float
    called: str | None  # `faster`, `slower`, or None for neither


def _ours(first: Variant, second: Variant, finish: Variant) -> Answer:
    row = gp.benchmark({"first": first, "second": second}, BUDGET_S).iloc[1]
    return Answer(row.ratio_low, row.ratio_high, row.verdict if row.verdict in ("faster", "slower") else None)


def _by_ranges(first: tuple[float, float], second: tuple[float, float]) -> Answer:
    """The other tools give no verdict. Their readers see a difference where the ranges do not overlap."""
    low, high = second[0] / first[1], second[1] / first[0] if first[0] > 0 else math.inf
    return Answer(low, high, "slower" if low > 1 else "faster" if high < 1 else None)


def _timeit(first: Variant, second: Variant, finish: Variant) -> Answer:
    """The mean and standard deviation of seven runs, as `%timeit` prints them."""

    def printed(variant: Variant) -> tuple[float, float]:
        timer = timeit.Timer(lambda: (variant(), finish()))
        loops = max(1, round(BUDGET_S / 2 / 7 / (timer.timeit(5) / 5)))
        runs = timer.repeat(7, loops)
        result = TimeitResult(loops, 7, min(runs) / loops, max(runs) / loops, runs, 0, 3)
        return result.average - result.stdev, result.average + result.stdev

    return _by_ranges(printed(first), printed(second))


def _torch(first: Variant, second: Variant, finish: Variant) -> Answer:
    """The quartiles of `blocked_autorange`."""
    from torch.utils.benchmark import Timer

    def quartiles(variant: Variant) -> tuple[float, float]:
        timer = Timer("variant(); finish()", globals={"variant": variant, "finish": finish})
        low, high = np.percentile(timer.blocked_autorange(min_run_time=BUDGET_S / 2).times, (25, 75))
        return low, high

    return _by_ranges(quartiles(first), quartiles(second))


def _timed_pair(bench: Bench) -> float:
    """One pair's ratio. The launch and the wait do not grow, so the true ratio is less than the work's."""

    def seconds(ratio: float) -> float:
        began = timeit.default_timer()
        bench.launch("a", KERNEL_MS * ratio)
        bench.queue.finish()
        return timeit.default_timer() - began

    taken = {ratio: seconds(ratio) for ratio in random.sample((1, CHANGE), 2)}
    return taken[CHANGE] / taken[1]


def _benchmarks(bench: Bench) -> Iterator[Result]:
    tools = {"`gp.benchmark`": _ours, "`%timeit`": _timeit}
    tools |= {"`torch.utils.benchmark`": _torch} if find_spec("torch") else {}
    turns = [(tool, ratio) for tool in tools for ratio in (1, CHANGE)]
    answers: dict[tuple[str, float], list[Answer]] = {turn: [] for turn in turns}
    ratios: list[float] = []
    for trial in range(TRIALS):
        ratios += (_timed_pair(bench) for _ in range(PAIRS_A_TRIAL))
        for tool, ratio in random.Random(trial).sample(turns, len(turns)):
            variants = (lambda ms=KERNEL_MS * own: bench.launch("a", ms) for own in (1, ratio))
            answers[tool, ratio].append(tools[tool](*variants, bench.queue.finish))
    truth = float(np.median(ratios))
    yield Result(f"The true ratio, from {len(ratios):,} pairs timed between the trials", f"{truth:.4f}")
    for tool, function in tools.items():
        same, changed = answers[tool, 1], answers[tool, CHANGE]
        alarms = sum(one.called is not None for one in same)
        found = sum(one.called == "slower" for one in changed)
        held = sum(one.low <= truth <= one.high for one in changed)
        width = np.median([one.high - one.low for one in changed]) / 2
        for what, count, target, is_met in (
            ("the same code is called different", alarms, "at most 5", alarms <= 5),
            ("a 10% change is found", found, "at least 90", found >= 90),
            (f"the interval (typically ±{width:.1%}) holds the true ratio", held, "at least 90", held >= 90),
        ):
            yield Result(f"{tool}: {what}", f"{count} of {TRIALS}", *(target, is_met) * (function is _ours))


def _gate(bench: Bench) -> Iterator[Result]:
    def profile(factor: float) -> gp.Profile:
        with gp.Session(metrics="none") as session:
            for _ in range(50):
                bench.launch("a", factor * KERNEL_MS)
            bench.queue.finish()
        return session.profile

    outcomes: dict[int, Counter[str]] = {factor: Counter() for factor in (1, 2, 3)}
    crowded = []
    for _ in range(PAIRS):
        before = profile(1)
        crowded.append(before.stats["crowded_share"] or 0)
        for factor, counts in outcomes.items():
            pair = Pair(before._recording, profile(factor)._recording)
            if any(pair.is_slower(measure, 0.05) for measure in pair.gated()):
                counts["fails"] += 1
            else:
                counts["cannot judge" if any(map(pair.is_obscured, pair.gated())) else "passes"] += 1
    yield Result("The share of a run that other processes took, median", f"{np.median(crowded):.0%}")
    for factor, counts in outcomes.items():
        work = "the same code" if factor == 1 else f"{factor} times the work"
        told = ", ".join(f"{outcome} {count}" for outcome, count in counts.most_common())
        yield Result(f"`--fail-above 5%` on {PAIRS} pairs of single runs, with {work}", told)


def run() -> Iterator[Result]:
    bench = Bench(cl.get_platforms()[-1].get_devices()[0])
    # On a busy machine, only the quickest launch tells how much work a millisecond is.
    events = [bench.launch("a", 1) for _ in range(100)]
    bench.queue.finish()
    bench._rounds_per_ms *= 1e6 / min(event.profile.end - event.profile.start for event in events)
    yield from _gate(bench)
    yield from _benchmarks(bench)

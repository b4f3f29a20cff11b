"""Timing variants of some work against each other."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from time import perf_counter_ns
from typing import Any

import pandas as pd

from gpuprof_nb._analysis import rounds
from gpuprof_nb._api.benchmark.trial import Trial
from gpuprof_nb._api.benchmark.waiting import Devices
from gpuprof_nb._capture.interrupts import Held
from gpuprof_nb._importers.progress import progress
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.missing import may_have_locked_clocks
from gpuprof_nb._model.units import parse_interval
from gpuprof_nb._session.running import is_profiling, notes_so_far
from gpuprof_nb._views.static.benchmarked import Point, benchmark_table, settings_text, show

Variant = Callable[..., object]
_BAR = {"desc": "Benchmark", "bar_format": "{l_bar}{bar}| {elapsed}", "mininterval": 0.25}
_UNDER_A_PROFILE = (
    "A profile was being recorded, so these times include its cost, which is larger for a variant with more "
    "launches."
)


def _named(variants: Variant | Mapping[str, Variant]) -> dict[str, Variant]:
    if not isinstance(variants, Mapping):
        if not callable(variants):
            raise TypeError(
                f"expected a function or a dict of them, not {type(variants).__name__}; "
                "pass `lambda: f(x)`, and not `f(x)`"
            )
        return {getattr(variants, "__name__", type(variants).__name__): variants}
    for name, function in variants.items():
        if not callable(function):
            raise TypeError(f"the variant {name!r} must be a function, not {type(function).__name__}")
    named = {str(name): function for name, function in variants.items()}
    if not named or len(named) < len(variants):
        raise ValueError("give at least one variant, and give each a name of its own")
    return named


def _settings(over: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(over, Mapping):
        raise TypeError(f"`over` is a dict such as {{'n': [10, 100]}}, not {type(over).__name__}")
    choices = []
    for name, values in over.items():
        if not isinstance(name, str) or name in SCHEMAS["benchmark"]:
            raise ValueError(f"a parameter cannot be called {name!r}; it needs a name that no column has")
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"the values of {name!r} must be a list, not {type(values).__name__}")
        choices.append(list(values))
        if not choices[-1]:
            raise ValueError(f"the parameter {name!r} has no values")
    return [dict(zip(over, values, strict=True)) for values in product(*choices)]


def _table(trials: list[tuple[dict[str, Any], Trial]], notes: list[str]) -> pd.DataFrame:
    measured = ((setting, trial.measured()) for setting, trial in trials)
    return benchmark_table(
        [Point(own, rounds.rows(one), [*rounds.notes(one)]) for own, one in measured], notes
    )


def benchmark(
    variants: Variant | Mapping[str, Variant],
    budget: str | float = "10s",
    over: Mapping[str, Iterable[Any]] | None = None,
) -> pd.DataFrame:
    """Time a function, or a dict of them against the first, waiting for the device after each call.

    The variants warm up, and then take turns in random order until the ratios are tight or `budget` is spent.
    `over={"n": [10, 100]}` does that for each value, which the functions get as a keyword argument.
    After an exception or Ctrl-C, what was measured is shown, and is the exception's `benchmark` attribute.
    """
    __tracebackhide__ = True
    functions, settings = _named(variants), _settings({} if over is None else over)
    left_ns = budget_ns = parse_interval(budget, "budget")
    notes = [_UNDER_A_PROFILE] * is_profiling()
    notes += [rounds.LOCKED_CLOCKS] * may_have_locked_clocks(notes_so_far())
    trials: list[tuple[dict[str, Any], Trial]] = []

    def advance() -> None:
        reach(round(100 * (len(trials) - 1 + min(1, (perf_counter_ns() - trial.began_ns) / share_ns))))

    try:
        with progress(100 * len(settings), "%", **_BAR) as reach, Devices() as devices:
            for done, setting in enumerate(settings):
                # What one setting saves goes to the later ones, but none is starved by a slow one.
                share_ns = math.ceil(max(left_ns / (len(settings) - done), budget_ns / len(settings)))
                bound = {name: partial(one, **setting) if setting else one for name, one in functions.items()}
                trials.append((setting, trial := Trial(bound, devices)))
                trial.run(share_ns, advance)
                left_ns -= perf_counter_ns() - trial.began_ns
    except BaseException as error:
        if trials:
            with Held():
                _hand_over(error, trials, notes)
        raise
    return _table(trials, notes)


def _hand_over(error: BaseException, trials: list[tuple[dict[str, Any], Trial]], notes: list[str]) -> None:
    setting, last = trials[-1]
    where = f" in {last.calling!r}" * bool(last.calling) + f" at {settings_text(setting)}" * bool(setting)
    ending = f"The benchmark ended early, with {type(error).__name__}{where}."
    error.add_note(ending)
    vars(error)["benchmark"] = table = _table(trials, [ending, *notes])
    if table["rounds"].any():
        error.add_note("What it had measured is shown above, and is this exception's `benchmark` attribute.")
        show(table)

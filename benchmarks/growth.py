"""How the time to show and to analyse a profile grows with its names, lines, threads and the like."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gpuprof_nb as gp
from benchmarks import varied
from benchmarks.measure import Result, interleave, ratio
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.static.html import as_html
from gpuprof_nb._views.static.text import as_text

ROUNDS = 3
FEW, MANY = 500, 5_000
# Ten times as many may take 13.7 times as long if the time grows as n log n.
N_LOG_N = 13.7

Action = Callable[[gp.Profile], object]


def _show(profile: gp.Profile) -> None:
    """All that a cell's result needs."""
    explorer = Explorer(profile._recording)
    as_text(explorer), as_html(explorer), explorer.message()


def _explore(profile: gp.Profile) -> None:
    explorer = Explorer(profile._recording)
    middle = [profile.stats["duration_ns"] // 4, profile.stats["duration_ns"] // 2]
    for ask in ("zoom", "select", "kernel", "curves", "predict"):
        explorer.answer({"ask": ask, "range": middle, "picked": 0, "target": 0, "speedup": 0.5})


def _export(name: str, profile: gp.Profile) -> None:
    with tempfile.TemporaryDirectory() as folder:
        profile.export(Path(folder, name))


HEADLINE: dict[str, Action] = {"`what_if()`": gp.Profile.what_if, "Showing the result": _show}
OTHERS: dict[str, Action] = {
    "the view's questions": _explore,
    **{
        f"`{name}()`": getattr(gp.Profile, name)
        for name in (
            "findings",
            "summary",
            "breakdown",
            "by_line",
            "by_cell",
            "by_kernel",
            "progress",
            "timeseries",
        )
    },
    "`compare()`": lambda profile: repr(gp.compare(profile, profile)),
    **{
        f"export to {suffix}": partial(_export, f"x{suffix}")
        for suffix in (".json", ".speedscope.json", ".html", ".coz")
    },
}


def _cpu_seconds(action: Action, profile: gp.Profile) -> float:
    began = time.process_time()
    action(profile)
    return time.process_time() - began


def _growth(action: Action, few: gp.Profile, many: gp.Profile) -> tuple[float, str]:
    variants = {"few": partial(_cpu_seconds, action, few), "many": partial(_cpu_seconds, action, many)}
    seconds = interleave(variants, ROUNDS)
    median, text = ratio(seconds["many"], seconds["few"])
    return median, f"{text}, to {min(seconds['many']):.2f} s"


def run() -> Iterator[Result]:
    target = f"n log n: {N_LOG_N}× or less"
    for what, shape in varied.SHAPES.items():
        few, many = varied.profile(shape, FEW), varied.profile(shape, MANY)
        scope = f"{MANY:,} {what} against {FEW}"
        for name, action in HEADLINE.items():
            median, text = _growth(action, few, many)
            yield Result(f"{name}, {scope}", text, target, median <= N_LOG_N)
        (median, text), name = max((_growth(action, few, many), name) for name, action in OTHERS.items())
        yield Result(f"The worst of the rest, {scope}: {name}", text, target, median <= N_LOG_N)

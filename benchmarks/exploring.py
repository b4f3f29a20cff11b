"""Questions about a million commands."""

import json
from collections.abc import Iterator
from functools import partial

import gpuprof_nb as gp
from benchmarks import million
from benchmarks.measure import Result, median_seconds
from gpuprof_nb._views.result.explorer import Explorer

ROUNDS = 5


def _answer(explorer: Explorer, **question: object) -> None:
    json.dumps(explorer.answer(question)[0])


def run() -> Iterator[Result]:
    profile = million.profile()
    explorer, duration = Explorer(profile._recording), profile.stats["duration_ns"]

    def zoom_seconds(share: float) -> float:
        middle = [duration * (1 - share) / 2, duration * (1 + share) / 2]
        return median_seconds(partial(_answer, explorer, ask="zoom", range=middle, picked=0), ROUNDS)

    summary = median_seconds(profile.summary, ROUNDS)
    yield Result("`summary()`, a million commands", f"{summary:.3f} s", "under 0.5 s", summary < 0.5)
    zoom = max(map(zoom_seconds, (1, 0.9, 0.5, 0.1, 0.01, 0.001, 1e-6)))
    yield Result("A zoom's answer, slowest of 7 widths", f"{zoom:.3f} s", "under 0.2 s", zoom < 0.2)
    for what, action in {
        "The tables for half the time": partial(_answer, explorer, ask="tables", range=[0, duration / 2]),
        "One kernel's details": partial(_answer, explorer, ask="kernel", picked=0),
        "`by_line()`": profile.by_line,
        "`findings()`": profile.findings,
        "`compare()`": partial(gp.compare, profile, profile),
        "The whole view, when the cell ends": lambda: Explorer(profile._recording).message(),
    }.items():
        yield Result(what, f"{median_seconds(action, ROUNDS):.2f} s")

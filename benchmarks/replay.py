"""How long what-if takes."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import million
from benchmarks.measure import Result, interleave, ratio
from gpuprof_nb import Profile

ROUNDS = 7
COMMANDS = 100_000


def _seconds(profile: Profile, target: list[str] | None, speedup: float | None) -> float:
    began = time.perf_counter()
    profile.what_if(target, speedup)
    return time.perf_counter() - began


def run() -> Iterator[Result]:
    profile, larger = million.profile(COMMANDS), million.profile(10 * COMMANDS)
    names = profile.summary()["name"].tolist()
    variants = {
        "one": partial(_seconds, profile, names[:1], 0.5),
        "twenty": partial(_seconds, profile, names[:20], None),
        "all": partial(_seconds, profile, None, None),
        "larger": partial(_seconds, larger, names[:1], 0.5),
    }
    seconds = interleave(variants, ROUNDS)
    one, twenty, every = (float(np.median(seconds[name])) for name in ("one", "twenty", "all"))
    yield Result(
        "What-if on 100,000 commands: the graph and one question", f"{one:.2f} s", "under 1 s", one < 1
    )
    yield Result("The graph, and 20 targets at 10 speed-ups", f"{twenty:.2f} s", "under 5 s", twenty < 5)
    yield Result(f"The graph, and all {2 * len(names)} targets", f"{every:.2f} s")
    median, text = ratio(seconds["larger"] / 10, seconds["one"])
    yield Result(
        "Time for each command, a million against 100,000", text, "linear: 1.25× or less", median <= 1.25
    )

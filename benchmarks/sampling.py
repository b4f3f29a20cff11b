"""The sampler, while the profiled process holds the GIL."""

import ctypes
import time
from collections.abc import Iterator

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result

ROUNDS = 3
SECONDS = 5


def _hold_the_gil() -> None:
    ctypes.PyDLL(None).sleep(SECONDS)  # PyDLL does not release it


def _python_loop() -> None:
    end = time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        pass


def _longest_gap_ms(profile: gp.Profile, metric: str) -> float:
    times = profile.samples.query("metric == @metric")["time_ns"].to_numpy()
    return float(np.diff([0, *times, profile.stats["duration_ns"]]).max() / 1e6)


def run() -> Iterator[Result]:
    held, fast = [], []
    for _ in range(ROUNDS):
        with gp.Session() as session:
            _hold_the_gil()
        held.append(session.profile)
        with gp.Session(interval="100us") as session:
            _python_loop()
        fast.append(session.profile)
    for metric, period in (("host.memory", "10 ms"), ("host.cpu", "40 ms")):
        gap = max(_longest_gap_ms(profile, metric) for profile in held)
        what = f"Longest gap in `{metric}` (every {period}) while the GIL is held for {SECONDS} s"
        yield Result(what, f"{gap:.1f} ms", "under 50 ms", gap < 50)
    rate = min(profile.stats["samples_per_second"]["host.memory"] for profile in fast)
    lost = sum(profile.dropped["samples"] for profile in fast)
    yield Result(
        "`host.memory` at `--interval 100us`, beside a Python loop",
        f"{rate:,.0f} samples/s, {lost} lost",
        "9,000/s or more, none lost",
        rate >= 9000 and not lost,
    )

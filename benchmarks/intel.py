"""Intel's metric stream at full rate, against the stand-in driver: it measures this package, not a GPU."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views.live.feed import Feed
from tests.backends.intel.building import build_stand_ins, environment, what_is_missing

SECONDS, BUSY_SECONDS, REPORTS_A_SECOND = 60, 10, 10_000
LABEL = "Intel's stream, against a stand-in"


def _record(seconds: float, is_busy: bool) -> dict[str, float]:
    """With the live view's updates made and serialised, as in a notebook."""
    updates = []
    with gp.Session(metrics="ComputeBasic", backends="intel") as session:
        running = session._running
        feed = Feed(running.metrics, running.interval_ns)

        def show(snapshot: Snapshot, elapsed_ns: int) -> None:
            json.dumps(feed.update(snapshot, elapsed_ns)[0])
            updates.append(elapsed_ns)

        running.watch(show)
        cpu_s, end = time.process_time(), time.perf_counter() + seconds
        time.sleep(0 if is_busy else seconds)
        while time.perf_counter() < end:
            pass
        cpu_s = time.process_time() - cpu_s
    stop_s, profile = time.perf_counter() - end, session.profile
    series = list(profile._recording.series())
    # By the reports' own times, so that a loss which went uncounted would show.
    missing = sum(int((np.round(np.diff(one.times) / one.resolution_ns) - 1).clip(0).sum()) for one in series)
    return {
        "metrics": len(series),
        "reports": min(len(one.times) for one in series),
        "lost": max(missing, profile.dropped["samples"]),
        "core": cpu_s / seconds,
        "sampler": profile.stats["sampler"]["cpu_ns"] / 1e9 / seconds,
        "updates": len(updates) / seconds,
        "stop_s": stop_s,
    }


def _in_own_process(folder: Path, seconds: float, is_busy: bool) -> Any:
    code = f"import json, benchmarks.intel as b; print(json.dumps(b._record({seconds}, {is_busy})))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment(folder, folder)))


def _completeness(what: str, got: dict[str, float], seconds: float) -> Result:
    measured = f"{got['reports']:,} reports × {got['metrics']} metrics, {got['lost']:,} values lost"
    is_met = got["lost"] == 0 and got["reports"] >= REPORTS_A_SECOND * seconds and got["metrics"] >= 40
    return Result(f"{LABEL}: {what}", measured, "10,000 × 40 a second, none lost", is_met)


def run() -> Iterator[Result]:
    if reason := what_is_missing():
        yield Result(LABEL, f"not run: {reason}")
        return
    with TemporaryDirectory() as name:
        build_stand_ins(folder := Path(name))
        idle, busy = _in_own_process(folder, SECONDS, False), _in_own_process(folder, BUSY_SECONDS, True)
    yield _completeness(f"{SECONDS} s", idle, SECONDS)
    core = idle["core"]
    yield Result(
        f"{LABEL}: the user's process, live view on", f"{core:.1%} of a core", "under 10%", core < 0.1
    )
    yield Result(f"{LABEL}: the sampler, with the stand-in's own work", f"{idle['sampler']:.1%} of a core")
    yield Result(f"{LABEL}: making the tables after {SECONDS} s", f"{idle['stop_s']:.1f} s")
    yield _completeness(f"{BUSY_SECONDS} s beside a Python loop", busy, BUSY_SECONDS)
    yield Result(f"{LABEL}: live updates beside that loop", f"{busy['updates']:.1f} a second")

"""How right the samples of the host's stacks are, beside other profilers', and what stacks cost."""

import ctypes
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory

import numpy as np

import gpuprof_nb as gp
from benchmarks.measure import Result
from gpuprof_nb._native import function

SECONDS, DEPTH, COMMANDS = 20, 30, 1_000_000
# It times its own lines. The last three are C calls: one holds the GIL, one releases it, and one is short.
PROGRAM = f"""\
import hashlib, json, sys, time
spent, data, clock = {{}}, bytes(2_000_000), time.perf_counter
def work():
    began = clock()
    while (a := clock()) - began < {SECONDS}:
        time.sleep(0.003); b = clock()
        for _ in range(100_000): pass
        c = clock(); sum(range(300_000)); d = clock()
        hashlib.sha256(data); e = clock()
        abs(1); f = clock()
        for line, seconds in enumerate((b - a, c - b, d - c, e - d, f - e), 6):
            spent[line] = spent.get(line, 0) + seconds
def deep(depth):
    deep(depth - 1) if depth else work()
deep({DEPTH})
open("spent.json", "w").write(json.dumps(spent))
"""


def _run(folder: Path, *command: str) -> None:
    subprocess.run([*command, "program.py"], cwd=folder, check=True, capture_output=True)


def _ours(folder: Path) -> Counter[int]:
    _run(folder, sys.executable, "-m", "gpuprof_nb", "run", "--save", "run.gpuprof")
    lines = gp.load(folder / "run.gpuprof").by_line().dropna(subset="line")
    return Counter(dict(zip(lines["line"], lines["host_ns"], strict=True)))


def _py_spy(folder: Path) -> Counter[int]:
    options = ("--rate", "200", "--idle", "--format", "raw", "--output", "spied.txt")
    subprocess.run(
        ["py-spy", "record", *options, "--", sys.executable, "program.py"], cwd=folder, capture_output=True
    )
    seen: Counter[int] = Counter()
    for row in (folder / "spied.txt").read_text().splitlines():
        if "work (program.py:" in row:
            seen[int(row.partition("work (program.py:")[2].partition(")")[0])] += int(row.split()[-1])
    return seen


def _pyinstrument(folder: Path) -> Counter[int]:
    """Its reports are by function, but its records have lines."""
    _run(
        folder,
        sys.executable,
        "-m",
        "pyinstrument",
        "--interval",
        "0.005",
        "-r",
        "pyisession",
        "-o",
        "records.json",
    )
    seen: Counter[int] = Counter()
    for stack, seconds in json.loads((folder / "records.json").read_text())["frame_records"]:
        for frame in stack:
            if frame.startswith("work\0"):
                seen[int(frame.rpartition("\1l")[2].partition("\1")[0])] += round(1e6 * seconds)
    return seen


def _accuracy() -> Iterator[Result]:
    profilers = {"gpuprof_nb": _ours}
    profilers |= {"py-spy": _py_spy} if which("py-spy") else {}
    profilers |= {"pyinstrument": _pyinstrument} if find_spec("pyinstrument") else {}
    for name, sample in profilers.items():
        with TemporaryDirectory() as folder:
            (Path(folder) / "program.py").write_text(PROGRAM)
            seen, spent = sample(Path(folder)), json.loads((Path(folder) / "spent.json").read_text())
        worst = 100 * max(
            abs(seen[int(line)] / seen.total() - own / sum(spent.values())) for line, own in spent.items()
        )
        target = ("within 2 points", worst <= 2) if sample is _ours else ()
        yield Result(f"Worst error in a line's share of host time, {name}", f"{worst:.1f} points", *target)


def _share_of_a_core(is_busy: bool, idle_threads: int) -> float:
    """The sampler's own thread, and the Python that takes its samples."""
    cpu_ns, done, polled_ns = function("core_sampler_cpu_ns", ctypes.c_int64), threading.Event(), [0]

    def deep(depth: int) -> None:
        if depth:
            return deep(depth - 1)
        until = time.perf_counter() + 5
        while time.perf_counter() < until:
            sum(range(1000)) if is_busy else time.sleep(5)
        return None

    def timed_poll() -> object:
        began = time.thread_time_ns()
        rows = poll()
        polled_ns[0] += time.thread_time_ns() - began
        return rows

    for _ in range(idle_threads):
        threading.Thread(target=done.wait).start()
    with gp.Session(metrics="none") as session:
        host = session._running._pipeline.host
        poll, host.poll = host.poll, timed_poll
        began_ns, before_ns = time.perf_counter_ns(), cpu_ns()
        deep(DEPTH)
        share = (cpu_ns() - before_ns + polled_ns[0]) / (time.perf_counter_ns() - began_ns)
    done.set()
    return share


def _bytes_a_command() -> Iterator[Result]:
    import pyopencl as cl

    queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
    kernel = cl.Program(context, "kernel void empty() {}").build().empty
    with gp.Session(metrics="none") as session:
        for number in range(COMMANDS):
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
            if number % 1000 == 999:
                queue.finish()
    profile, sizes = session.profile, []
    recording = profile._recording
    commands = recording.commands.assign(stack=recording.commands["stack"].where(np.zeros(COMMANDS, bool)))
    with TemporaryDirectory() as folder:
        for one in (profile, gp.Profile(recording.with_tables(commands=commands))):
            one.save(path := Path(folder) / "run.gpuprof")
            sizes.append(path.stat().st_size)
    frames = profile.stacks.memory_usage(deep=True).sum()
    saved, held = (
        (own + frames) / COMMANDS for own in (sizes[0] - sizes[1], profile.commands["stack"].nbytes)
    )
    measured = f"{held:.2f} B in pandas, {saved:.3f} B in a file"
    yield Result(
        "Stacks of a million commands from one loop, each", measured, "at most 8 B", max(held, saved) <= 8
    )


def run() -> Iterator[Result]:
    yield from _accuracy()
    cases = {
        "a busy thread": (True, 0),
        "a sleeping thread": (False, 0),
        "a busy thread and 20 idle ones": (True, 20),
    }
    for name, case in cases.items() if sys.platform == "linux" else ():
        share = 100 * _share_of_a_core(*case)
        yield Result(
            f"Sampling {name}, {DEPTH} frames deep", f"{share:.2f}% of a core", "at most 1%", share <= 1
        )
    yield from _bytes_a_command()

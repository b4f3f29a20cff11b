"""Tests gpuprof_nb on this machine's GPUs, with no network, and writes report.md and records.zip.

It installs nothing: what this Python lacks is unpacked into a temporary folder.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple
from zipfile import ZipFile

HERE = Path(__file__).parent.resolve()
NEEDED = ("numpy", "pandas", "pyarrow")
SECONDS, MOST_CHARACTERS = 450, 100_000
PYTEST = ("-m", "pytest", "-m", "gpu", "-v", "--tb=short", "--timeout=60", "-p", "no:cacheprovider")
OPENCL_TESTS = ("commands", "waits", "launches", "differential", "harmless")


class Step(NamedTuple):
    name: str
    arguments: tuple  # of Python
    seconds: float  # at most, so that a hang leaves time for the others


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def steps(records):
    def tests(name, seconds, *files):
        return Step(f"Tests: {name}", (*PYTEST, *(f"tests/backends/{file}.py" for file in files)), seconds)

    return [
        Step("gpuprof check", ("-m", "gpuprof_nb", "check"), 90),
        Step("Raw records", ("-m", "tests.bundle.record", records), 45),
        tests("NVIDIA", 200, "nvidia/test_on_a_gpu"),
        tests("AMD", 120, "amd/test_on_a_gpu", "amd/test_counters_on_a_gpu"),
        tests("Intel", 120, "intel/test_on_a_gpu"),
        Step("Benchmarks: NVIDIA", ("-m", "benchmarks", "nvidia"), 120),
        *(tests(f"OpenCL {name}", 40, f"opencl/test_{name}") for name in OPENCL_TESTS),
    ]


def unpack(wheels, site):
    """The machine's own versions are kept, since its PyTorch was built with them."""
    for wheel in wheels.glob("*.whl"):
        name = wheel.name.partition("-")[0]
        with suppress(PackageNotFoundError):
            if name != "gpuprof_nb" and version(name):
                continue
        with ZipFile(wheel) as packed:
            packed.extractall(site)


def run_step(step, seconds, environment):
    if seconds <= 0:
        return Outcome(step.name, "not run: no time was left", 0, "")
    began = time.monotonic()
    with TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-X", "faulthandler", *step.arguments],
            cwd=HERE,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = process.wait(seconds)
            verdict = (
                f"crashed: {signal.strsignal(-status)}" if status < 0 else "FAILED" if status else "done"
            )
        except subprocess.TimeoutExpired:
            verdict = f"stopped after {seconds:.0f} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver never ends
                process.wait(1)
        output.seek(0)
        return Outcome(step.name, verdict, time.monotonic() - began, output.read()[-MOST_CHARACTERS:])


def report(outcomes):
    def last_line(one):
        return (one.output.strip().splitlines() or [""])[-1].strip("= |").replace("|", "/")

    rows = [f"| {one.name} | {one.verdict} | {one.seconds:.0f} s | {last_line(one)} |" for one in outcomes]
    logs = [f"\n## {one.name}\n\n````\n{one.output.strip()}\n````" for one in outcomes if one.output]
    heading = [
        "# gpuprof_nb on this machine\n",
        "| Step | Result | Time | Its last line |",
        "|---|---|---|---|",
    ]
    return "\n".join([*heading, *rows, *logs, ""])


def run_steps(chosen, seconds, environment, write):
    deadline, outcomes = time.monotonic() + seconds, []
    for step in chosen:
        outcomes.append(run_step(step, min(step.seconds, deadline - time.monotonic()), environment))
        print(f"{step.name}: {outcomes[-1].verdict}", flush=True)
        write(report(outcomes))  # each time, in case the machine goes down
    return all(one.verdict == "done" for one in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for the two files")
    out = parser.parse_args().out.resolve()
    if missing := [name for name in NEEDED if find_spec(name) is None]:
        sys.exit(f"This Python needs {', '.join(missing)}, which are too large for the bundle.")
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as site, TemporaryDirectory() as records:
        unpack(HERE / "wheels", site)
        sys.path.insert(0, site)
        from gpuprof_nb._formats.paths import without_folders

        def write(text):
            (out / "report.md").write_text(without_folders(text), "utf-8")  # people post it
            shutil.make_archive(str(out / "records"), "zip", records)

        path = os.pathsep.join(filter(None, (site, str(HERE), os.environ.get("PYTHONPATH"))))
        passed = run_steps(steps(records), SECONDS, os.environ | {"PYTHONPATH": path}, write)
    print(f"The report and the records are in {out}.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()

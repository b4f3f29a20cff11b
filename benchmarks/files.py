"""Saving, loading and exporting a million commands."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import million
from benchmarks.measure import Result, median_seconds
from gpuprof_nb._formats import chrome, csv, file
from gpuprof_nb._model.units import format_value

ROUNDS = 3


def run() -> Iterator[Result]:
    recording = million.profile()._recording
    steps: list[tuple[str, Callable[[Path], object], str, int | None]] = [
        ("`save()`", partial(file.save, recording), "run.gpuprof", 2),
        ("`load()`", file.load, "run.gpuprof", 2),
        ("Export to `.json`", partial(chrome.write, recording), "run.json", None),
        ("Export to `.json.gz`", partial(chrome.write, recording), "run.json.gz", None),
        ("Export to `.csv`", partial(csv.write, recording.commands), "run.csv", None),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for what, step, name, limit_s in steps:
            path = Path(folder, name)
            seconds = median_seconds(partial(step, path), ROUNDS)
            measured = f"{seconds:.2f} s, {format_value(path.stat().st_size, 'B')}"
            target = () if limit_s is None else (f"under {limit_s} s", seconds < limit_s)
            yield Result(f"{what}, a million commands", measured, *target)

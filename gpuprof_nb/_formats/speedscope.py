"""speedscope's own format: the flame graphs' sums, and each thread's stacks in order of time."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from gpuprof_nb._analysis import flame
from gpuprof_nb._analysis.sample_runs import Runs
from gpuprof_nb._formats.json_columns import as_json
from gpuprof_nb._formats.tracks import step_text, thread_name
from gpuprof_nb._formats.writing import atomically
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._store.batch import Codes

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def _in_order(runs: Runs, paths: flame.Paths) -> Iterator[tuple[flame.Path, int]]:
    """An empty stack stands for a time with no samples, so that the axis is the profile's."""
    reached_ns = 0
    for stack, start_ns, end_ns in zip(*(column.tolist() for column in runs), strict=True):
        if start_ns > reached_ns:
            yield (), start_ns - reached_ns
        yield paths.of_sample(stack), end_ns - start_ns
        reached_ns = end_ns


def write(recording: Recording, path: Path) -> None:
    paths, steps = flame.Paths(flame.frames_of(recording), folds=False), Codes[flame.Step]()
    coded = cache(lambda own: [*map(steps.code, own)])

    def profile(name: str, times: Iterable[tuple[flame.Path, int]]) -> dict[str, Any]:
        stacks, weights = zip(*((coded(own), ns) for own, ns in times), strict=True)
        scale = {"unit": "nanoseconds", "startValue": 0, "endValue": sum(weights)}
        return {"type": "sampled", "name": name, **scale, "samples": stacks, "weights": weights}

    def frame(step: flame.Step) -> dict[str, Any]:
        place = {"file": step.file and recording.full_label_of(step.file), "line": step.line}
        return {"name": step_text(recording, step), **{key: value for key, value in place.items() if value}}

    # speedscope lays samples out in the order given, so these are sorted to keep each caller in one piece.
    sums = {name: measure(recording, paths) for name, measure in flame.MEASURES.items()}
    profiles = [
        profile(name, sorted(times.items(), key=lambda item: coded(item[0])))
        for name, times in sums.items()
        if times
    ]
    for thread, runs in flame.thread_runs(recording).items():
        profiles.append(
            profile(f"{' '.join(thread_name(recording, thread))} over time", _in_order(runs, paths))
        )
    content = {"exporter": "gpuprof_nb", "$schema": _SCHEMA, "profiles": profiles}
    with atomically(path) as file:
        file.write(as_json(content | {"shared": {"frames": list(map(frame, steps.values))}}).encode())

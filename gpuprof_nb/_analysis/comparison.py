"""Two recordings, before and after a change."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._model.missing import DROPPED, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain, table_of_rows
from gpuprof_nb._model.units import format_count

_FEWEST_BATCHES, _MOST_BATCHES = 3, 8
# Student's t for three batches, at 95%. With more it is generous, which allows for drift between runs.
_STANDARD_ERRORS = 4.3
_LEAST_NOISE = 0.02


class _Total(NamedTuple):
    calls: int
    total_ns: int | None  # None unless every call has times
    error_ns: float | None  # the total's standard error; None with too few calls to tell


_ABSENT = _Total(0, 0, 0.0)


def _total(durations: np.ndarray, shapes: np.ndarray) -> _Total:
    calls = len(durations)
    if (durations == MISSING).any():
        return _Total(calls, None, None)
    if calls < _FEWEST_BATCHES:
        return _Total(calls, int(durations.sum()), None)
    residuals = durations.astype(float)
    shapes, distinct = pd.factorize(shapes)
    if len(distinct) <= calls // 4:  # a larger launch taking longer is not noise
        residuals -= (np.bincount(shapes, residuals) / np.bincount(shapes))[shapes]
    # Neighbouring launches are slow together, so consecutive batches stand in for repeated runs.
    means = [batch.mean() for batch in np.array_split(residuals, min(calls, _MOST_BATCHES))]
    return _Total(calls, int(durations.sum()), float(calls * np.std(means, ddof=1) / np.sqrt(len(means))))


def _totals(commands: pd.DataFrame) -> dict[Any, _Total]:
    durations = plain(commands["duration_ns"])
    shapes, _ = codes_of(commands["global_size"], commands["bytes"])
    groups = commands.groupby(["name", "kind"], observed=True, sort=False).indices
    return {key: _total(durations[rows], shapes[rows]) for key, rows in groups.items()}


def _sum(totals: list[_Total]) -> _Total:
    calls = sum(one.calls for one in totals)
    if any(one.total_ns is None for one in totals):
        return _Total(calls, None, None)
    total = sum(one.total_ns or 0 for one in totals)
    unknown = sum(one.total_ns or 0 for one in totals if one.error_ns is None)
    # Errors add in full, since one disturbance slows every kernel. A little time of unknown
    # noise is all taken for noise.
    error = sum(one.error_ns or 0 for one in totals) + unknown / _STANDARD_ERRORS
    return _Total(calls, total, error if unknown <= 0.1 * total else None)


def _ratio(before: float | None, after: float | None) -> float | None:
    return after / before if before and after is not None else None


def _within_noise(before: _Total, after: _Total) -> bool | None:
    if before.total_ns is None or after.total_ns is None:
        return None
    if not before.calls or not after.calls:
        return before.calls == after.calls
    if before.error_ns is None or after.error_ns is None:
        return None
    noise = max(_STANDARD_ERRORS * np.hypot(before.error_ns, after.error_ns), _LEAST_NOISE * before.total_ns)
    return bool(abs(after.total_ns - before.total_ns) <= noise)


def _kernel_row(key: tuple[str, str], before: _Total, after: _Total) -> tuple[Any, ...]:
    both = (before, after)
    means = [
        round(one.total_ns / one.calls) if one.calls and one.total_ns is not None else None for one in both
    ]
    totals = (before.total_ns, after.total_ns, _ratio(before.total_ns, after.total_ns))
    return (*key, before.calls, after.calls, *means, _ratio(*means), *totals, _within_noise(*both))


def _single_figures(recording: Recording) -> dict[str, int | None]:
    commands, waits = recording.commands, recording.waits
    timed = not commands["end_ns"].isna().any()
    copied = commands["bytes"][commands["kind"] == "copy"]
    return {
        "elapsed": recording.duration_ns,
        "device busy": length(plain(commands["start_ns"]), plain(commands["end_ns"])) if timed else None,
        "host waiting": int((waits["end_ns"] - waits["start_ns"]).sum()),
        "launches": int((commands["kind"] == "kernel").sum()),
        "bytes copied": None if copied.isna().any() else int(copied.sum()),
    }


def caveats(before: Recording, after: Recording) -> list[str]:
    return [
        f"The profile from {when} lost {format_count(count, what[:-1])}, so its totals are too low."
        for when, recording in (("before", before), ("after", after))
        for what in ("commands", "waits")
        if (count := recording.dropped.get(what))
    ] + [
        f"The profile from {when} is partial ({', '.join(missing)}), so its totals may be too low."
        for when, recording in (("before", before), ("after", after))
        if (missing := missing_from(recording))
        and (missing != [DROPPED] or not any(recording.dropped.values()))
    ]


def compare(before: Recording, after: Recording) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The overall table, and the one for each kernel, with the largest change first."""
    old, new = _totals(before.commands), _totals(after.commands)
    kernels = [_kernel_row(key, old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in old | new]
    kernels.sort(key=lambda row: (None in row[7:9], -abs((row[8] or 0) - (row[7] or 0)), row[:2]))

    first, second = _single_figures(before), _single_figures(after)

    def single(measure: str, unit: str) -> tuple[Any, ...]:
        a, b = first[measure], second[measure]
        # One reading of a time says nothing of its noise, while a count has none.
        return measure, unit, a, b, _ratio(a, b), None if unit == "ns" or None in (a, b) else a == b

    def summed(kind: str) -> tuple[Any, ...]:
        a, b = (_sum([total for key, total in totals.items() if key[1] == kind]) for totals in (old, new))
        return (
            f"{kind} time",
            "ns",
            a.total_ns,
            b.total_ns,
            _ratio(a.total_ns, b.total_ns),
            _within_noise(a, b),
        )

    overall = [
        *(single("elapsed", "ns"), single("device busy", "ns"), summed("kernel"), summed("copy")),
        *(single("host waiting", "ns"), single("launches", ""), single("bytes copied", "B")),
    ]
    return table_of_rows("compared_overall", overall), table_of_rows("compared_kernels", kernels)

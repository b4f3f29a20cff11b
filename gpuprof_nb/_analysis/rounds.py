"""What a benchmark's rounds say of its variants."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._analysis.findings import throttling
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import holding
from gpuprof_nb._analysis.selection import on_device
from gpuprof_nb._analysis.verdicts import Estimate, median_of, quickest_of, warm_up_of
from gpuprof_nb._model.missing import may_have_locked_clocks, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration

LOCKED_CLOCKS = (
    "NVIDIA's hardware counters were being sampled, which can lock the GPU's clocks. Without them, these "
    "times and their ratios may differ."
)

# An interval is tight within 1%, or within 3% of a large difference. Both are in logarithms.
_TIGHT, _TIGHT_SHARE = 0.01, 0.03
_TELLING_OVERHEAD, _TELLING_MEAN, _TELLING_CROWDED = 0.1, 1.25, 0.1
_BATCHES = 8


class Measured(NamedTuple):
    """Each list but `notes` has an entry for each variant."""

    names: list[str]
    times: list[np.ndarray]  # of one call, in each round
    traced: list[np.ndarray]  # the start and end of each call that is in `commands`
    overheads_ns: list[float]  # the part of each time that timing adds
    same_results: list[bool | None]
    commands: Recording | None
    clocks: Recording | None
    notes: list[str]
    crowded: float = 0  # the share of the rounds' time that other processes took


def settled(times: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each variant, of the whole rounds that came after any warm-up."""
    rounds = min(map(len, times))
    whole = np.array([own[:rounds] for own in times])
    return whole[:, max(map(warm_up_of, whole)) :]


def _of_quickest(first: np.ndarray, other: np.ndarray) -> Estimate | None:
    old, new = quickest_of(first), quickest_of(other)
    return old and new and Estimate(new.value / old.value, new.low / old.high, new.high / old.low)


def _ratios(times: np.ndarray, crowded: float) -> tuple[list[Estimate], bool]:
    """Against the first row, and whether any is of the quickest calls."""
    # Within each round, so that whatever slows a whole round cancels out.
    typical = [median_of(own / times[0]) for own in times[1:]]
    found = typical.copy()
    # Other processes only ever add time, and may hit so many calls that no median can settle.
    for row, usual in enumerate(typical if crowded >= _TELLING_CROWDED else ()):
        quick = _of_quickest(times[0], times[row + 1])
        if quick and quick.half_width < usual.half_width and usual.low <= quick.value <= usual.high:
            found[row] = quick
    return found, found != typical


def is_tight(times: Sequence[np.ndarray], crowded: float = 0) -> bool:
    rounds = settled(times)
    if len(rounds) == 1:
        return median_of(rounds[0]).half_width <= _TIGHT
    ratios, _ = _ratios(rounds, crowded)
    return all(one.half_width <= max(_TIGHT, _TIGHT_SHARE * abs(math.log(one.value))) for one in ratios)


def _device_times(recording: Recording | None, traced: list[np.ndarray]) -> list[int | None]:
    """Of a typical call, from each variant's later calls. Unknown where no tracer saw any work."""
    if recording is None or missing_from(recording) or not len(commands := compact(recording)):
        return [None] * len(traced)
    enqueued = np.where(commands["enqueued_ns"] == MISSING, commands["start_ns"], commands["enqueued_ns"])
    durations = np.where(commands["end_ns"] == MISSING, np.nan, commands["duration_ns"])
    found: list[int | None] = []
    for spans in traced:
        starts, ends = spans[len(spans) // 2 :].T
        totals = np.bincount(holding(starts, ends, enqueued) + 1, durations, len(starts) + 1)[1:]
        known = totals[~np.isnan(totals)]
        found.append(round(np.median(known)) if len(known) else None)
    return found


def rows(measured: Measured) -> list[tuple[Any, ...]]:
    """Of the table `benchmark`."""
    times, found = settled(measured.times), list[tuple[Any, ...]]()
    devices = _device_times(measured.commands, measured.traced)
    ratios = [Estimate(1, 1, 1), *_ratios(times, measured.crowded)[0]] if times.size else []
    for row, (name, device_ns, same) in enumerate(
        zip(measured.names, devices, measured.same_results, strict=True)
    ):
        if not times.size:
            found.append((name, 0, None, device_ns, *[None] * 7, same))
            continue
        ratio, (elapsed_ns, *bounds) = ratios[row], map(round, median_of(times[row]))
        judged = (*ratio, ratio.within_noise, ratio.verdict if row else None)
        found.append((name, times.shape[1], elapsed_ns, device_ns, *judged, *bounds, same))
    return found


def _hidden_by_medians(names: list[str], times: np.ndarray) -> Iterator[str]:
    """A cost that comes in few calls, but all through the rounds, which a busy machine's stalls do not."""
    if times.shape[1] < 4 * _BATCHES:
        return
    means = np.array([batch.mean(axis=1) for batch in np.array_split(times, _BATCHES, axis=1)])
    medians = np.median(times, axis=1)
    excess = means / medians
    for row, name in enumerate(names):
        others = np.delete(excess, row, axis=1).min(axis=1) if len(names) > 1 else 1
        if (excess[:, row] > _TELLING_MEAN * np.maximum(others, 1)).all():
            yield (
                f"Some calls of {name!r} are much slower than the rest: its mean is "
                f"{format_duration(times[row].mean())}. The figures are medians, which leave those out."
            )


def notes(measured: Measured) -> Iterator[str]:
    yield from measured.notes
    if (times := settled(measured.times)).size:
        if measured.crowded >= _TELLING_CROWDED:
            quickest = ", so ratios are of the quickest calls" * _ratios(times, measured.crowded)[1]
            yield f"Other processes had the cores for about {measured.crowded:.0%} of the time{quickest}."
        yield from _hidden_by_medians(measured.names, times)
        for name, own, overhead_ns in zip(measured.names, times, measured.overheads_ns, strict=True):
            if overhead_ns > _TELLING_OVERHEAD * np.median(own):
                yield (
                    f"Timing {name!r} and waiting for an idle device take {format_duration(overhead_ns)} of "
                    "its time, which pulls its ratio towards 1. Give each call more work."
                )
    if (clocks := measured.clocks) is not None:
        if may_have_locked_clocks(clocks.notes):
            yield LOCKED_CLOCKS
        # Another user's device may be throttled too.
        used = [*measured.commands.device_names] if measured.commands is not None else []
        for own in [on_device(clocks, device) for device in used] or [clocks]:
            yield from (f"Clocks throttled. {finding.evidence}" for finding in throttling.find(own))
    if measured.commands is not None and missing_from(measured.commands):
        yield from (f"Device time is unknown. {note}" for note in measured.commands.notes)

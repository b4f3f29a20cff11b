"""A profile of known work, against what the runtime says of that work."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._backends.known_work import BUSY_REGION, Truth
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS
from gpuprof_nb._model.tables import Sampled
from gpuprof_nb._model.units import format_duration, format_value

PASS, FAIL, ABSENT, READ, NOTE, USES = "pass", "FAIL", "absent", "read", "note", "uses"
_TIME_TOLERANCE, _COUNTER_TOLERANCE = 0.02, 0.1
# A desktop draws on the same GPU, so the idle level need not be 0.
_LEAST_STEP_PERCENT, _EDGE_NS = 20, 20_000_000
_DERIVED = {metric.name for metric in (*FROM_COMMANDS, BUFFER_BYTES)}


class Row(NamedTuple):
    verdict: str
    what: str
    detail: str = ""


def _row(
    what: str, got: float, expected: float, tolerance: float = 0, text: Callable[[float], str] = "{:,}".format
) -> Row:
    within = f" within {tolerance:.0%}" if tolerance else ""
    verdict = PASS if abs(got - expected) <= tolerance * expected else FAIL
    return Row(verdict, what, f"{text(got)}, expected {text(expected)}{within}")


def compared(truth: Truth, profile: Profile, device: str | None, is_traced: bool) -> Iterator[Row]:
    yield from (Row(USES, *pair) for pair in truth.versions.items())
    if truth.untraced:
        yield Row(FAIL, f"No work could be traced: {truth.untraced}")
    if truth.kernels is not None:
        yield from (
            _of_commands(truth, profile)
            if is_traced
            else [Row(FAIL, "kernels and copies were not traced: see the note")]
        )
    series = {one.metric.name: one for one in profile._recording.series() if one.device == device}
    for name, one in series.items():
        if name in truth.high_when_busy:
            yield _of_activity(profile, one)
        elif name not in _DERIVED:
            yield _of_counter(truth, one)
    metrics = profile.metrics
    absent = metrics[~metrics["available"] & ~metrics["metric"].isin([*_DERIVED, *series])]
    absent = absent[absent["device"].isna() | (absent["device"] == device)]
    for reason, names in absent.groupby("reason", sort=False)["metric"]:
        yield Row(ABSENT, f"{', '.join(names)}: {reason}")
    yield _row("records lost", sum(profile.dropped.values()), 0)
    yield from (Row(NOTE, note) for note in profile.notes if note not in absent["reason"].tolist())


def _of_commands(truth: Truth, profile: Profile) -> Iterator[Row]:
    commands = profile.commands
    kernels, copies = (commands[commands["kind"] == kind] for kind in ("kernel", "copy"))
    yield _row("kernels", len(kernels), truth.kernels or 0)
    if truth.kernel_ns is not None:
        yield _row(
            "kernel time",
            int(kernels["duration_ns"].sum()),
            truth.kernel_ns,
            _TIME_TOLERANCE,
            format_duration,
        )
    if truth.copied_bytes is not None:
        yield _row("bytes copied", int(copies["bytes"].sum()), truth.copied_bytes)


def _of_activity(profile: Profile, series: Sampled) -> Row:
    """It must step up as the work begins and down as it ends, which tests the samples' times too."""
    regions = profile.regions
    start_ns, end_ns = regions.loc[regions["name"] == BUSY_REGION, ["start_ns", "end_ns"]].iloc[0]
    edges = (start_ns - _EDGE_NS, start_ns, end_ns - _EDGE_NS, end_ns)
    parts = [series.values[(series.times > since) & (series.times <= since + _EDGE_NS)] for since in edges]
    what = f"{series.metric.name}, in time with the work"
    if not all(map(len, parts)):
        return Row(FAIL, what, "no samples around its start or its end")
    before, first, last, after = (float(part.mean()) for part in parts)
    verdict = PASS if min(first - before, last - after) >= _LEAST_STEP_PERCENT else FAIL
    steps = f"{before:.0f}% to {first:.0f}% at its start, {last:.0f}% to {after:.0f}% at its end"
    return Row(verdict, what, f"{steps}, expected steps of {_LEAST_STEP_PERCENT} or more")


def _of_counter(truth: Truth, series: Sampled) -> Row:
    name, unit, _ = series.metric
    text = partial(format_value, unit=unit)
    if name in truth.rises:
        return _row(
            f"{name}, rise",
            series.values.max() - series.values[0],
            truth.rises[name],
            _COUNTER_TOLERANCE,
            text,
        )
    if name in truth.integrals:
        seconds = np.diff(series.times, prepend=series.times[0] - series.resolution_ns) / 1e9
        total = partial(format_value, unit=unit.removesuffix("/s") if unit.endswith("/s") else f"{unit}·s")
        return _row(
            f"{name}, total", series.values @ seconds, truth.integrals[name], _COUNTER_TOLERANCE, total
        )
    spread = f"{text(series.values.min())} to {text(series.values.max())}"
    return Row(READ, name, f"{spread}, every {format_duration(series.resolution_ns)}")

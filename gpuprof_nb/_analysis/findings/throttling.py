"""A device whose clock was held down."""

from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, least_stake_ns
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import covered, length, union
from gpuprof_nb._model.metrics import CLOCK, THROTTLE_HEAT, THROTTLE_OTHER, THROTTLE_POWER
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, Sampled
from gpuprof_nb._model.units import format_value

_LEAST_SHARE, _LEAST_READINGS = 0.2, 3
_CAUSES = {
    THROTTLE_POWER.name: (
        "its power limit",
        "Try a lower precision or fewer trips to memory, or ask for a higher power limit.",
    ),
    THROTTLE_HEAT.name: ("heat", "Check its cooling. Until then, times depend on how warm it is."),
    THROTTLE_OTHER.name: ("its hardware", "Check its power supply and cables."),
}


def find(recording: Recording) -> Iterator[Finding]:
    clocks = {series.device: series for series in recording.series([CLOCK.name])}
    commands = compact(recording)
    for device, metric, resolution_ns, times, values in recording.series(_CAUSES):
        mine = commands.where(commands.sites["device"] == device) & (commands["end_ns"] != MISSING)
        if not (slowed := values > 0).any() or (len(commands) and not mine.any()):
            continue  # or it was not this profile's device
        own = commands.take(mine)
        starts, ends = own["start_ns"], own["end_ns"]
        # Readings count as far as the device was at work; with no commands to say so, all count.
        busy_ns = covered(*union(starts, ends), times - resolution_ns, times)
        weights = busy_ns if len(own) else np.ones(len(times))
        share = weights[slowed].sum() / max(1, weights.sum())
        if share < _LEAST_SHARE or np.count_nonzero(weights[slowed]) < _LEAST_READINGS:
            continue
        cause, advice = _CAUSES[metric.name]
        evidence = (
            f"{device} was slowed by {cause} for {share:.0%} of {'its busy' if len(own) else 'the'} time"
        )
        stake_ns = 0.0
        if device in clocks:
            mean, peak = _clock(clocks[device], times[slowed], weights[slowed])
            evidence += f": its clock averaged {format_value(mean, 'Hz')}"
            if mean < 0.99 * peak:
                evidence += f", against a peak of {format_value(peak, 'Hz')}"
            stake_ns = share * length(starts, ends) * (1 - mean / peak) if peak else 0
        place: Place = (None, None)
        if len(own):
            place = heaviest_call(
                own, covered(*union(times[slowed] - resolution_ns, times[slowed]), starts, ends)
            )
        # A device that was slowed throughout shows no drop, and still deserves a word.
        known_stake_ns = round(stake_ns) if stake_ns >= least_stake_ns(recording) else None
        yield Finding("throttling", known_stake_ns, *place, f"{evidence}.", advice)


def _clock(clock: Sampled, times: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean of the readings nearest to these times, and the highest of all."""
    nearest = np.searchsorted((clock.times[:-1] + clock.times[1:]) // 2, times)
    return float(np.average(clock.values[nearest], weights=weights)), float(clock.values.max())

"""Device memory that only grows."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.findings.common import Finding, heaviest_place
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.metrics import ALLOCATED
from gpuprof_nb._model.records import CACHED, EARLIER
from gpuprof_nb._model.spans import STEP
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration, format_value

_METRICS = ("device.buffer_bytes", "device.memory", ALLOCATED.name)
_PARTS = 5
_LEAST_BYTES = 1_000_000


def find(recording: Recording) -> Iterator[Finding]:
    commands, reported = compact(recording), set()
    series = sorted(recording.series(_METRICS), key=lambda one: one.metric != ALLOCATED)
    for device, metric, _, times, values in series:
        if metric == ALLOCATED:
            first, last = np.searchsorted(times, _steady_steps(recording), "right")
        elif (commands.sites["device"] == device).any():  # or else it holds other processes' memory
            first, last = (values > 0).argmax(), np.searchsorted(times, commands["end_ns"].max(), "right")
        else:
            continue
        if device in reported or last - first < 2 * _PARTS:
            continue
        # The floor of each part, which temporary buffers do not move.
        floors = [part.min() for part in np.array_split(values[first:last], _PARTS)]
        rising = all(later > earlier for earlier, later in pairwise(floors))
        if rising and floors[-1] - floors[0] >= _LEAST_BYTES and values[-1] >= floors[-1]:
            reported.add(device)
            yield Finding(
                "growing memory",
                None,
                *_keeper(recording, device, int(times[first])),
                f"{metric.name} on {device} climbed from {format_value(floors[0], 'B')} to "
                f"{format_value(values[-1], 'B')} over {format_duration(times[last - 1] - times[first])}, "
                "and was not given back.",
                "Look for device arrays that a list or a cache keeps; reuse one buffer, or keep host copies. "
                "gp.memory() names what keeps them.",
            )


def _steady_steps(recording: Recording) -> tuple[int, int]:
    """PyTorch's memory rightly climbs as a model is built, in the first step, and as text is generated."""
    spans = compact(recording, "spans")
    ends = spans["end_ns"][spans.where((spans.sites["kind"] == STEP) & (spans.sites["name"] != "generate"))]
    return (int(ends.min()), int(ends.max())) if len(ends) >= 2 * _PARTS else (0, 0)


def _keeper(recording: Recording, device: str, since_ns: int) -> Place:
    """The line that first used the most bytes that were never freed."""
    changes = recording.allocations
    changes = changes[(changes["device"] == device) & (changes["time_ns"] > since_ns)]
    changes = changes[~changes["kind"].isin([CACHED, EARLIER])]
    return heaviest_place(changes, changes["bytes"].to_numpy()) if len(changes) else (None, None)

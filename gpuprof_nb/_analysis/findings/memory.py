"""Device memory that only grows."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.findings.common import Finding, heaviest_place
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration, format_value

_METRICS = ("device.buffer_bytes", "device.memory")
_PARTS = 5
_LEAST_BYTES = 1_000_000


def find(recording: Recording) -> Iterator[Finding]:
    last_end_ns = compact(recording)["end_ns"].max(initial=0)
    # A device with none of this profile's commands holds other processes' memory.
    unreported = set(compact(recording).sites["device"])
    for device, metric, _, times, values in recording.series(_METRICS):
        first, last = int((values > 0).argmax()), np.searchsorted(times, last_end_ns, "right")
        if device not in unreported or last - first < 2 * _PARTS:
            continue
        # The floor of each part, which temporary buffers do not move.
        floors = [part.min() for part in np.array_split(values[first:last], _PARTS)]
        rising = all(later > earlier for earlier, later in pairwise(floors))
        if rising and floors[-1] - floors[0] >= _LEAST_BYTES and values[-1] >= floors[-1]:
            unreported.remove(device)
            yield Finding(
                "growing memory",
                None,
                *_keeper(recording, device, int(times[first])),
                f"{metric.name} on {device} climbed from {format_value(floors[0], 'B')} to "
                f"{format_value(values[-1], 'B')} over {format_duration(times[last - 1] - times[first])}, "
                "and was not given back.",
                "Look for device arrays that a list or a cache keeps; reuse one buffer, or keep host copies.",
            )


def _keeper(recording: Recording, device: str, since_ns: int) -> Place:
    """The line that first used the most bytes that were never freed."""
    changes = recording.allocations
    changes = changes[(changes["device"] == device) & (changes["time_ns"] > since_ns)]
    return heaviest_place(changes, changes["bytes"].to_numpy()) if len(changes) else (None, None)

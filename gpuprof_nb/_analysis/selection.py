"""A part of a recording: a range of time, or one device."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuprof_nb._model.metrics import PROGRESS, USER
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain


def _overlapping(rows: pd.DataFrame, start_ns: int, end_ns: int) -> pd.DataFrame:
    starts = plain(rows["start_ns"])
    return rows.loc[
        np.asarray((starts != MISSING) & (starts <= end_ns) & (plain(rows["end_ns"]) >= start_ns))
    ]


def _clipped(rows: pd.DataFrame, start_ns: int, end_ns: int) -> pd.DataFrame:
    rows = _overlapping(rows, start_ns, end_ns)
    return rows.assign(
        start_ns=np.maximum(rows["start_ns"], start_ns), end_ns=np.minimum(rows["end_ns"], end_ns)
    )


def between(recording: Recording, start_ns: int, end_ns: int) -> Recording:
    """Commands that overlap the range count whole, so durations stay true. Host spans are cut to it."""
    samples = recording.samples
    first, last = np.searchsorted(samples["time_ns"].to_numpy(), [start_ns, end_ns + 1])
    return replace(
        recording,
        commands=_overlapping(recording.commands, start_ns, end_ns),
        waits=_clipped(recording.waits, start_ns, end_ns),
        compilations=_clipped(recording.compilations, start_ns, end_ns),
        samples=samples.iloc[first:last],
    )


def on_device(recording: Recording, device: str) -> Recording:
    """The host's own counters and waits stay, and so does what the user's code reported."""
    shown = [device, *recording.counter_devices.get(device, ()), "host", PROGRESS, USER]
    return replace(
        recording,
        commands=recording.commands[recording.commands["device"] == device],
        samples=recording.samples[recording.samples["device"].isin(shown)],
        metrics=recording.metrics[recording.metrics["device"].isin(shown)],
        device_names={key: name for key, name in recording.device_names.items() if key == device},
    )

"""A part of a recording: a range of time, or one device."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.metrics import PROGRESS, USER
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import RECORDED, Cut
from gpuprof_nb._model.tables import Compact, Recording, plain


def _cut(recording: Recording, name: str, start_ns: int, end_ns: int) -> pd.DataFrame | Compact:
    def overlaps(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.flatnonzero((starts != MISSING) & (starts <= end_ns) & (ends >= start_ns))

    declared = RECORDED[name]
    if declared.cut is Cut.WHOLE:
        spans = compact(recording, name)
        return spans.take(overlaps(spans["start_ns"], spans["end_ns"]))
    rows = recording.tables[name]
    if declared.cut is Cut.INSTANTS:
        return rows.iloc[overlaps(times := plain(rows[declared.when]), times)]
    rows = rows.iloc[overlaps(plain(rows["start_ns"]), plain(rows["end_ns"]))]
    return rows.assign(
        start_ns=np.maximum(rows["start_ns"], start_ns), end_ns=np.minimum(rows["end_ns"], end_ns)
    )


def between(recording: Recording, start_ns: int, end_ns: int) -> Recording:
    """Each table is cut to the range in the way that it declares."""
    names = (name for name, declared in RECORDED.items() if declared.cut is not Cut.NOTHING)
    tables = {name: _cut(recording, name, start_ns, end_ns) for name in names}
    return replace(recording, selected_ns=(start_ns, end_ns)).with_tables(**tables)


def on_device(recording: Recording, device: str) -> Recording:
    """The host's own counters and waits stay, and so does what the user's code reported."""
    shown = [device, *recording.counter_devices.get(device, ()), "host", PROGRESS, USER]
    names = {key: name for key, name in recording.device_names.items() if key == device}
    commands = compact(recording)
    return replace(recording, device_names=names).with_tables(
        commands=commands.take(commands.where(commands.sites["device"] == device)),
        samples=recording.samples[recording.samples["device"].isin(shown)],
        metrics=recording.metrics[recording.metrics["device"].isin(shown)],
    )

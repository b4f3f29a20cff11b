"""Memory in use, from a record of each allocation and release."""

import pandas as pd

from gpuprof_nb._importers.trace import Columns, Trace
from gpuprof_nb._model.metrics import MEMORY


def add_allocations(trace: Trace, rows: Columns) -> None:
    """`rows` has start, process, address and is_freed; and for an allocation, its device and bytes."""
    events = pd.DataFrame(rows).sort_values("start", kind="stable")
    is_new, block = events["is_freed"] == 0, [events["process"], events["address"]]
    held = events["bytes"].clip(lower=0).where(is_new, 0)
    change = held - held.groupby(block).shift(fill_value=0)
    # What was allocated before the recording began has no device here, so its release is not counted.
    device = events["device"].where(is_new).groupby(block).ffill().dropna()
    levels = change[device.index].groupby(device).cumsum()
    trace.memory.extend(device=device, start=events["start"][device.index].clip(lower=0), bytes=levels)
    trace.metrics[MEMORY.name] = MEMORY._replace(description="Memory allocated during the recording, peak")

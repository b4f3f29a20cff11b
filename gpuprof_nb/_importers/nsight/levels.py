"""An Nsight Systems export's GPU metrics, and its memory in use."""

import re

import numpy as np
import pandas as pd

from gpuprof_nb._importers.allocations import add_allocations
from gpuprof_nb._importers.database import Database, real, text
from gpuprof_nb._importers.nsight.identities import PROCESS, Identities
from gpuprof_nb._importers.trace import Trace
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.tables import Sampled

_METRICS, _NAMES, _MEMORY = "GPU_METRICS", "TARGET_INFO_GPU_METRICS", "CUDA_GPU_MEMORY_USAGE_EVENTS"
_ON_DEVICE = "memKind IN (2, 3, 5)"  # plain, array and static
_SHARE = re.compile(r" \[[^]]*%\]$")


def read_memory(database: Database, trace: Trace, ids: Identities) -> None:
    rows = database.read(
        _MEMORY,
        _ON_DEVICE,
        start="start",
        process=f"globalPid {PROCESS}",
        device="deviceId",
        address="address",
        bytes="bytes",
        is_freed="memoryOperationType",
    )
    rows["process"] = ids.processes(rows["process"])
    rows["device"] = trace.codes.of_keys(ids.device, rows["process"], rows["device"])
    add_allocations(trace, rows)


def _metric(name: str, values: np.ndarray) -> tuple[Metric, np.ndarray]:
    description = f"Nsight Systems' {name}"
    if "Clock Frequency" in name:
        # Whatever the name says, these are hertz, in a signed number of 32 bits.
        return Metric(name.removesuffix(" [MHz]"), "Hz", description), np.where(values < 0, 2**32, 0) + values
    return Metric(_SHARE.sub("", name), "%" * bool(_SHARE.search(name)), description), values


def read_metrics(database: Database, trace: Trace, ids: Identities) -> None:
    if _NAMES not in database:
        return
    # The lowest byte of a type's id is the GPU's.
    names = database.rows(_NAMES, "typeId & 255", "metricId", text("metricName"))
    named = {(gpu, number): name for gpu, number, name in names if name}
    whole = _METRICS not in database or not database.rows(_METRICS, "1", where="typeof(value) != 'integer'")
    rows = database.read(
        _METRICS,
        "timestamp >= 0 AND value IS NOT NULL",
        time="timestamp",
        key="(metricId << 8) | (typeId & 255)",
        value="value" if whole else real("value"),
    )
    found = {}
    for key, own in pd.Series(rows["key"]).groupby(rows["key"]).indices.items():
        number, gpu = divmod(int(str(key)), 256)
        times, firsts = np.unique(rows["time"][own], return_index=True)
        if len(times) > 1 and (gpu, number) in named:
            metric, values = _metric(named[gpu, number], rows["value"][own][firsts].astype(np.float64))
            period_ns = round(np.median(np.diff(times)))
            found[gpu, metric.name] = Sampled(ids.label(gpu), metric, period_ns, times, values)
    trace.sampled += found.values()

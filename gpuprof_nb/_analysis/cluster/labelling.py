"""The last step in joining processes: one order of ids, and the `worker` columns."""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.regions import rows_by_id
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import OF_WORKERS
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.workers import ID_BITS, host_label

NO_WORKER = -1
_WITH_IDS = ("commands", "waits", "dependencies", "command_counters")


def positions(rows: pd.DataFrame) -> np.ndarray:
    """Each row's worker, as a row of the `workers` table."""
    return rows["worker"].cat.codes.to_numpy(np.int64)


def labelled(recording: Recording, known: dict[str, np.ndarray]) -> Recording:
    """The ids of commands and waits still carry their workers' positions; `known` has the other tables'.

    A series belongs to the worker whose process it measures, or that alone ran commands on its device.
    """
    names = recording.workers["worker"].tolist()
    dtype = pd.CategoricalDtype(pd.Index(names, dtype="string"))
    tables: dict[str, Any] = {name: getattr(recording, name) for name in OF_WORKERS}
    codes = known | {name: plain(tables[name]["id"]) >> ID_BITS for name in _WITH_IDS}
    owners = _owners(recording, codes["commands"]) | {host_label(name): at for at, name in enumerate(names)}
    for name in ("samples", "metrics"):
        devices = pd.Categorical(tables[name]["device"])
        of_device = np.array([*(owners.get(one, NO_WORKER) for one in devices.categories), NO_WORKER])
        codes[name] = np.maximum(of_device[devices.codes], known.get(name, NO_WORKER))
    for name, rows in tables.items():
        tables[name] = rows.assign(worker=pd.Categorical.from_codes(codes[name], dtype=dtype))
    tables |= _renumbered(tables)
    return recording.with_tables(**tables)


def _owners(recording: Recording, workers: np.ndarray) -> dict[str, int]:
    by_device = pd.Series(workers).groupby(recording.commands["device"].array, observed=True)
    firsts, lasts = by_device.min(), by_device.max()
    owners = {str(device): int(first) for device, first in firsts[firsts == lasts].items()}
    same = recording.counter_devices
    return {label: owner for device, owner in owners.items() for label in (device, *same.get(device, ()))}


def _renumbered(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """From 0, by the time of the call. Each worker's calls keep their own order."""
    commands, waits = tables["commands"], tables["waits"]
    enqueued = plain(commands["enqueued_ns"])
    called = np.where(enqueued == MISSING, plain(commands["start_ns"]), enqueued)
    ids = np.append(plain(commands["id"]), plain(waits["id"]))
    by_id = np.argsort(ids, kind="stable")
    moments = pd.Series(np.maximum(np.append(called, plain(waits["start_ns"])), 0)[by_id])
    in_time = by_id[np.argsort(moments.groupby(ids[by_id] >> ID_BITS).cummax().to_numpy(), kind="stable")]
    new = np.empty(len(ids), np.int64)
    new[in_time] = np.arange(len(ids))
    new = np.append(new, -1)  # for an id whose row was lost

    renumbered = {}
    for name in _WITH_IDS:
        rows = tables[name]
        columns = {c: new[rows_by_id(ids, plain(rows[c]))] for c in ("id", "after") if c in rows}
        kept = np.flatnonzero(np.minimum.reduce([*columns.values()]) >= 0)
        order = kept[np.argsort(columns["id"][kept], kind="stable")]
        renumbered[name] = rows.assign(**columns).iloc[order].reset_index(drop=True)
    return renumbered

"""The last step in joining processes: one order of ids, and the `worker` columns."""

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.schema import CALLS, OF_WORKERS, RECORDED, Role
from gpuprof_nb._model.tables import Recording, nullable, plain
from gpuprof_nb._model.workers import ID_BITS, STRIDE, host_label

NO_WORKER = -1


def positions(rows: pd.DataFrame) -> np.ndarray:
    """Each row's worker, as a row of the `workers` table."""
    return rows["worker"].cat.codes.to_numpy(np.int64)


def labelled(recording: Recording, known: dict[str, np.ndarray]) -> Recording:
    """A row's id or thread tells its worker, unless `known` does.

    A series belongs to the worker whose process it measures, or that alone ran commands on its device.
    """
    names = recording.workers["worker"].tolist()
    dtype = pd.CategoricalDtype(pd.Index(names, dtype="string"))
    tables = {name: recording.tables[name] for name in OF_WORKERS}
    codes = {name: known[name] if name in known else _workers(name, rows) for name, rows in tables.items()}
    owners = _owners(recording, codes["commands"]) | {host_label(name): at for at, name in enumerate(names)}
    for name, rows in tables.items():
        for field in RECORDED[name].having(Role.DEVICE, rows) if (codes[name] == NO_WORKER).any() else ():
            devices = pd.Categorical(rows[field])
            of_device = np.array([*(owners.get(one, NO_WORKER) for one in devices.categories), NO_WORKER])
            codes[name] = np.where(codes[name] == NO_WORKER, of_device[devices.codes], codes[name])
        tables[name] = rows.assign(worker=pd.Categorical.from_codes(codes[name], dtype=dtype))
    return recording.with_tables(**_renumbered({**recording.tables, **tables}))


def _workers(name: str, rows: pd.DataFrame) -> np.ndarray:
    """The ids of regions are final by now. All others still carry their worker's position."""
    table = RECORDED[name]
    ids = [field for field in table.having(Role.ID, rows) if table.columns[field].ids != "regions"]
    workers = np.full(len(rows), NO_WORKER)
    for field in table.having(Role.THREAD, rows)[:1]:
        workers = plain(rows[field]) // STRIDE
    for field in ids[:1]:
        workers = np.maximum(workers, plain(rows[field]) >> ID_BITS)
    return np.asarray(np.maximum(workers, NO_WORKER))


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
    new = np.append(new, MISSING)  # for an id whose row was lost

    renumbered = {}
    for name, rows in tables.items():
        columns = {c: new[rows_by_id(ids, plain(rows[c]))] for c in RECORDED[name].with_ids(CALLS, rows)}
        optional = {c: nullable(columns.pop(c)) for c in list(columns) if rows[c].dtype == "Int64"}
        renumbered[name] = rows = rows.assign(**columns, **optional)
        if needed := list(columns.values()):
            kept = np.flatnonzero(np.minimum.reduce(needed) != MISSING)
            order = kept[np.argsort(needed[0][kept], kind="stable")]
            renumbered[name] = rows.iloc[order].reset_index(drop=True)
    return renumbered

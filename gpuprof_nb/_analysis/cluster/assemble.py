"""From a cluster's snapshot to the public tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.assemble import assemble
from gpuprof_nb._analysis.cluster.labelling import NO_WORKER, labelled
from gpuprof_nb._analysis.cluster.sums import CounterSums, summed_levels
from gpuprof_nb._analysis.counters import samples_table
from gpuprof_nb._analysis.framework.backward import with_forward_lines
from gpuprof_nb._analysis.lookup import Values
from gpuprof_nb._analysis.regions import RecordedRegions
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS, USER, Metric
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.tables import Recording, nullable, plain, stacked, table, table_of_rows
from gpuprof_nb._model.workers import ID_BITS
from gpuprof_nb._store.batch import take
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._store.table import Frozen


def assemble_any(snapshot: Snapshot, run: Run) -> Recording:
    if not isinstance(snapshot, ClusterSnapshot):
        return with_forward_lines(assemble(snapshot, run))
    recording = assemble(replace(snapshot, tables=snapshot.tables | _as_of_one_process(snapshot)), run)
    regions = recording.regions
    last_ns = recording.duration_ns
    rows = [
        one._replace(start_ns=min(one.start_ns, last_ns), end_ns=min(one.end_ns, last_ns))
        for one in snapshot.workers
    ]
    recording = recording.with_tables(
        workers=table_of_rows("workers", [row[: len(SCHEMAS["workers"])] for row in rows]),
        tasks=_tasks(snapshot),
        # A clock fit may have moved between the two ends.
        regions=regions.assign(end_ns=regions["end_ns"].clip(lower=regions["start_ns"])),
    )
    recording = recording.with_tables(samples=_while_watched(recording))
    arrivals = snapshot.tables["arrivals"]
    known = {
        "regions": arrivals["region"][np.argsort(arrivals["time_ns"], kind="stable")] >> ID_BITS,
        "samples": _reporters(recording.samples, snapshot),
    }
    return with_forward_lines(_with_counter_sums(labelled(recording, known)))


def _as_of_one_process(snapshot: ClusterSnapshot) -> dict[str, Frozen]:
    commands, timings = dict(snapshot.tables["commands"]), dict(snapshot.tables["timings"])
    commands = take(commands, np.argsort(commands["id"], kind="stable"))
    timings = take(timings, np.isin(timings["id"], commands["id"]))
    # What a worker left unfinished is not in flight for ever.
    is_over = np.array([worker.is_over for worker in snapshot.workers])
    left = np.setdiff1d(commands["id"][is_over[commands["id"] >> ID_BITS]], timings["id"])
    never = {"id": left, "start_ns": np.full(len(left), MISSING), "end_ns": np.full(len(left), MISSING)}
    tables = {
        "commands": commands,
        "timings": {field: np.append(column, never[field]) for field, column in timings.items()},
        "levels": summed_levels(dict(snapshot.tables["levels"]), {}),
    }
    return {name: Frozen([], rows) for name, rows in tables.items()}


def _tasks(snapshot: ClusterSnapshot) -> pd.DataFrame:
    arrivals, departures, keys = (dict(snapshot.tables[n]) for n in ("arrivals", "departures", "task_keys"))
    ids = RecordedRegions(arrivals, departures).enclosing(keys["region"], np.full(len(keys["key"]), MISSING))
    rows = pd.DataFrame({"id": ids, "key": keys["key"]})
    own, inputs = (rows[(ids != MISSING) & (keys["is_input"] == flag)] for flag in (0, 1))
    # A key may be computed again, as after a worker's death. Regions' ids are in order of time.
    made_by = own.rename(columns={"id": "after"}).sort_values("after").assign(made=lambda r: r["after"])
    pairs = pd.merge_asof(inputs.sort_values("id"), made_by, left_on="id", right_on="made", by="key")
    pairs = pairs.dropna(subset="after")
    free = np.setdiff1d(own["id"], pairs["id"])
    later = np.append(pairs["id"].to_numpy(np.int64), free)
    earlier = np.append(pairs["after"].to_numpy(np.int64), np.full(len(free), MISSING))
    order = np.lexsort((earlier, later))
    return table("tasks", {"id": later[order], "after": nullable(earlier[order])})


def _while_watched(recording: Recording) -> pd.DataFrame:
    """Before a device's first worker joined and after its last one left, no commands does not mean idle."""
    samples, commands, workers = recording.samples, recording.commands, recording.workers
    devices = samples["device"].cat.categories
    used = commands["device"].cat.set_categories(devices).cat.codes.to_numpy()
    users = plain(commands["id"]) >> ID_BITS
    since, until = np.full(len(devices) + 1, np.iinfo(np.int64).max), np.zeros(len(devices) + 1, np.int64)
    np.minimum.at(since, used, plain(workers["start_ns"])[users])
    np.maximum.at(until, used, plain(workers["end_ns"])[users] + recording.stats["interval_ns"] * 3 // 2)
    codes, times = samples["device"].cat.codes.to_numpy(), samples["time_ns"].to_numpy()
    is_derived = samples["metric"].isin([metric.name for metric in (*FROM_COMMANDS, BUFFER_BYTES)])
    unwatched = is_derived.to_numpy() & ((times <= since[codes]) | (times > until[codes]))
    unwatched &= (samples["device"] != USER).to_numpy()
    return samples[~unwatched].reset_index(drop=True) if unwatched.any() else samples


def _reporters(samples: pd.DataFrame, snapshot: ClusterSnapshot) -> np.ndarray:
    """Who gave each value to `gp.counter`. The samples hold those in order of time, then of series."""
    counters = dict(snapshot.tables["counters"])
    workers = np.full(len(samples), NO_WORKER)
    order = np.lexsort((counters["series"], counters["time_ns"]))
    workers[(samples["device"] == USER).to_numpy()] = counters["worker"][order]
    return workers


def _with_counter_sums(recording: Recording) -> Recording:
    """Its tables have their `worker` columns."""
    samples, metrics, interval_ns = recording.samples, recording.metrics, recording.stats["interval_ns"]
    given, described = (rows[rows["device"].isin([USER])] for rows in (samples, metrics))
    counters = [Metric(*row) for row in described[["metric", "unit", "description"]].to_numpy()]
    rows = {
        "time_ns": given["time_ns"].to_numpy(),
        "value": given["value"].to_numpy(),
        "series": given["metric"].cat.set_categories([one.name for one in counters]).cat.codes.to_numpy(),
        "worker": given["worker"].cat.codes.to_numpy(),
    }
    sums = list(CounterSums(interval_ns).advance(rows, counters))
    if not sums:
        return recording

    def joined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
        return stacked([old, new.assign(worker=old["worker"].iloc[:0].reindex(new.index))])

    values = samples_table([Values(USER, one.metric.name, one.times, one.values) for one in sums])
    return recording.with_tables(
        samples=joined(samples, values).sort_values("time_ns", kind="stable", ignore_index=True),
        metrics=joined(
            metrics, table_of_rows("metrics", [(USER, *one.metric, interval_ns, True, None) for one in sums])
        ),
    )

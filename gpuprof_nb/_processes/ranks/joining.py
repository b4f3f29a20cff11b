"""One recording from those of a job's processes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.activity import activity, peak_levels
from gpuprof_nb._analysis.cluster.labelling import NO_WORKER, labelled
from gpuprof_nb._analysis.cluster.sums import with_counter_sums
from gpuprof_nb._analysis.counters import Values, samples_table, window_edges, work_by_device
from gpuprof_nb._analysis.progress_series import ProgressSeries
from gpuprof_nb._analysis.regions import rows_by_id
from gpuprof_nb._model import schema
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS, PROGRESS, USER
from gpuprof_nb._model.missing import ENDS_EARLY, counts_losses, missing_from, partial_stats
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import (
    Recording,
    Tables,
    categories,
    nullable,
    plain,
    rows_of,
    stacked,
    table,
    table_of_rows,
)
from gpuprof_nb._model.units import format_count
from gpuprof_nb._model.workers import HOST, ID_BITS, DeviceLabels, Numbering, attributed, host_label

RECORDED = [name for name in schema.RECORDED if name not in ("workers", "tasks")]
_DERIVED = [metric.name for metric in (*FROM_COMMANDS, BUFFER_BYTES)]
_TIMES = ("time_ns", "enqueued_ns", "start_ns", "end_ns")
_IDS_OF_REGIONS = {"regions": ("id", "parent"), "commands": ("region",)}
# No rank leads the others, so the job's beginning and end stand on a thread of their own.
_JOB_THREAD = -1
_OF_THE_JOB = ("recorder", "started", "versions", "metric_groups")


class Rank(NamedTuple):
    name: str
    recording: Recording
    origin_ns: int  # on its machine's wall clock
    machine: str | None
    devices: dict[str, Any]  # by label: what tells the physical device, where the file says


def joined(ranks: Sequence[Rank], notes: Sequence[str], missing: Sequence[str]) -> Recording:
    origin_ns, labels = min(rank.origin_ns for rank in ranks), DeviceLabels()
    parts = [_Part(rank, at, origin_ns, ranks[0].machine, labels) for at, rank in enumerate(ranks)]
    tables: dict[str, Any] = {name: _stacked(name, [part.table(name) for part in parts]) for name in RECORDED}
    tables |= _regions_in_order(tables)
    dropped = Counter[str]()
    for rank in ranks:
        dropped.update(rank.recording.dropped)
    duration_ns = max(part.row[4] for part in parts)
    interval_ns = max(1, *(one for part in parts if type(one := part.stats.get("interval_ns")) is int), 10**6)
    recording = Recording(
        Tables(**tables, workers=table_of_rows("workers", [part.row for part in parts])),
        duration_ns=duration_ns,
        dropped=dict(dropped),
        notes=[*notes, *attributed([(rank.name, rank.recording.notes) for rank in ranks])],
        stats={"duration_ns": duration_ns, "interval_ns": interval_ns}
        | partial_stats([*missing, *_missing_within(ranks)], dropped),
        sources={file: source for rank in ranks for file, source in rank.recording.sources.items()},
        main_thread=_JOB_THREAD,
        **_about_devices(parts, ranks[0].recording.about, origin_ns),
    )
    recording = _counted_once(recording, interval_ns)
    known = {name: rows["at"].to_numpy() for name in RECORDED if "at" in (rows := getattr(recording, name))}
    plain_tables: dict[str, Any] = {name: table(name, getattr(recording, name)) for name in RECORDED}
    for name in ("samples", "metrics"):  # `labelled` knows whose a device's series is
        is_users = (plain_tables[name]["device"] == USER).fillna(False).to_numpy(bool) & (name == "samples")
        known[name] = np.where(is_users, known[name], NO_WORKER)
    return with_counter_sums(labelled(recording.with_tables(**plain_tables), known))


def _missing_within(ranks: Sequence[Rank]) -> list[str]:
    phrases = [phrase for rank in ranks for phrase in missing_from(rank.recording)]
    # A rank that ends early leaves a hole beside those that go on.
    if 0 < (count := phrases.count(ENDS_EARLY)) < len(ranks):
        return [f"{format_count(count, 'rank')} cut short", *(one for one in phrases if one != ENDS_EARLY)]
    return phrases


class _Part:
    """One rank's tables, in the terms of the whole."""

    def __init__(
        self, rank: Rank, position: int, origin_ns: int, first_machine: str | None, labels: DeviceLabels
    ) -> None:
        self.recording, self.stats = rank.recording, rank.recording.stats
        self.numbering = Numbering(position)
        self._rank, self._position, self._labels = rank, position, labels
        self._shift_ns = rank.origin_ns - origin_ns
        self._is_near = rank.machine is not None and rank.machine == first_machine
        host = rank.recording.about.get("host")
        self.row = (
            *(rank.name, host if isinstance(host, str) else None, None),
            *(self._shift_ns, self._shift_ns + rank.recording.duration_ns, 0 if self._is_near else None),
        )

    def label(self, device: str) -> str:
        rank = self._rank
        if device in (HOST, PROGRESS, USER):
            return host_label(rank.name) if device == HOST else device
        identity = rank.devices.get(device)
        wanted = device if isinstance(identity, str) and self._is_near else f"{rank.name}/{device}"
        return self._labels.label(identity if isinstance(identity, str) else (rank.name, device), wanted)

    def table(self, name: str) -> pd.DataFrame:
        rows: pd.DataFrame = getattr(self.recording, name)
        changed: dict[str, Any] = {c: rows[c] + self._shift_ns for c in _TIMES if c in rows}
        ids = {"id", "after", *_IDS_OF_REGIONS.get(name, ())}.intersection(rows.columns)
        changed |= {column: rows[column] + (self._position << ID_BITS) for column in ids}
        for column, renumber in (("thread", self.numbering.thread), ("queue", self.numbering.queue)):
            if column in rows:
                codes, own = pd.factorize(rows[column])
                changed[column] = nullable(np.array([*map(renumber, own.tolist()), MISSING])[codes])
        if "device" in rows:
            devices = pd.Categorical(rows["device"])
            changed["device"] = categories([*map(self.label, devices.categories), None], devices.codes)
        return table(name, {str(c): changed.get(str(c), own) for c, own in rows.items()}).assign(
            at=self._position
        )


def _stacked(name: str, parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = stacked(parts)
    by = {"regions": "start_ns", "marks": "time_ns", "allocations": "time_ns"}.get(name)
    return rows if by is None else rows.sort_values(by, kind="stable", ignore_index=True)


def _regions_in_order(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    ids = plain(tables["regions"]["id"])

    def renumbered(column: "pd.Series[int]") -> Any:
        rows = rows_by_id(ids, plain(column))
        return pd.Series(nullable(np.where(rows < 0, MISSING, rows)), dtype=column.dtype)

    return {
        name: tables[name].assign(**{column: renumbered(tables[name][column]) for column in columns})
        for name, columns in _IDS_OF_REGIONS.items()
    }


def _about_devices(parts: list[_Part], first: dict[str, Any], origin_ns: int) -> dict[str, Any]:
    names: dict[str, str] = {}
    on_host: set[str] = set()
    same: dict[str, list[str]] = {}
    roofline: dict[str, Any] = {}
    unordered: dict[str, list[int]] = {}
    for part in parts:
        own, label = part.recording, part.label
        names |= {label(device): name for device, name in own.device_names.items()}
        on_host |= set(map(label, own.host_devices))
        same |= {label(device): [*map(label, others)] for device, others in own.counter_devices.items()}
        if isinstance(ceilings := own.about.get("roofline"), dict):
            roofline |= {label(device): entry for device, entry in ceilings.items()}
        for device, queues in own.unordered_queues.items():
            unordered.setdefault(label(device), []).extend(map(part.numbering.queue, queues))
    about = {key: value for key, value in first.items() if key in _OF_THE_JOB}
    if foreign := [part.recording for part in parts if not counts_losses(part.recording)]:
        about["recorder"] = foreign[0].about["recorder"]
    about |= {key: value for key, value in (("counter_devices", same), ("roofline", roofline)) if value}
    sizes = [size for part in parts if type(size := part.recording.about.get("world_size")) is int]
    about |= {"world_size": max(sizes)} if sizes else {}
    return {
        "device_names": names,
        "host_devices": sorted(on_host),
        "unordered_queues": unordered,
        "about": about | {"origin_ns": origin_ns},
    }


def _counted_once(recording: Recording, interval_ns: int) -> Recording:
    """A shared device's readings are one rank's. What follows from commands and points is made anew."""
    samples, metrics, commands = recording.samples, recording.metrics, recording.commands
    users = commands.groupby("device", observed=True)["at"].nunique()
    shared = list(users.index[users > 1])

    def is_made_anew(rows: pd.DataFrame) -> "pd.Series[bool]":
        return rows["device"].isin([PROGRESS]) | (rows["device"].isin(shared) & rows["metric"].isin(_DERIVED))

    metrics = metrics.sort_values("available", ascending=False, kind="stable")
    metrics = metrics.drop_duplicates(["device", "metric"]).sort_index()
    metrics = metrics[
        metrics["device"].notna() | ~metrics["metric"].isin(metrics["metric"][metrics["available"]])
    ]
    read_by = samples.groupby(["device", "metric"], observed=True)["at"].transform("min")
    kept = samples[((samples["at"] == read_by) | (samples["device"] == USER)) & ~is_made_anew(samples)]
    offered = {*rows_of(metrics.loc[metrics["available"], ["device", "metric"]])}
    fresh = [one for one in _activity(recording, shared, interval_ns) if one[:2] in offered]
    metrics = metrics.assign(resolution_ns=metrics["resolution_ns"].mask(is_made_anew(metrics), interval_ns))
    is_pace, described = metrics["device"].isin([PROGRESS]), []
    for metric, values in _pace(recording, interval_ns) if is_pace.any() else ():
        fresh.append(values)
        described.append((PROGRESS, *metric, interval_ns, True, None))
    samples = _stacked("samples", [kept, samples_table(fresh).assign(at=NO_WORKER)])
    return recording.with_tables(
        samples=samples.sort_values("time_ns", kind="stable", ignore_index=True),
        metrics=_stacked("metrics", [metrics[~is_pace], table_of_rows("metrics", described).assign(at=0)]),
    )


def _activity(recording: Recording, devices: list[str], interval_ns: int) -> Iterator[Values]:
    edges, commands = window_edges(recording.duration_ns, interval_ns), recording.commands
    for device, work in work_by_device(commands[commands["device"].isin(devices)]):
        if device in devices:
            values, changes = activity(work, edges), recording.allocations.query("device == @device")
            levels = np.cumsum(plain(changes["bytes"]), dtype=float)
            values[BUFFER_BYTES.name] = peak_levels(plain(changes["time_ns"]), levels, edges)
            yield from (Values(device, metric, edges[1:], own) for metric, own in values.items())


def _pace(recording: Recording, interval_ns: int) -> Iterator[tuple[Any, Values]]:
    marks, regions = recording.marks, recording.regions
    codes, names = pd.factorize(np.append(*(rows["name"].to_numpy(object) for rows in (marks, regions))))
    ids, ends = plain(regions["id"]), plain(regions["end_ns"])
    rows = {
        "marks": {
            "time_ns": plain(marks["time_ns"]),
            "count": plain(marks["count"]),
            "name": codes[: len(marks)],
        },
        "arrivals": {
            "time_ns": plain(regions["start_ns"]),
            "region": ids,
            "parent": plain(regions["parent"]),
            "name": codes[len(marks) :],
        },
        "departures": {"time_ns": ends[ends != MISSING], "region": ids[ends != MISSING]},
    }
    for curve in ProgressSeries(names.tolist(), interval_ns).advance(rows, recording.duration_ns):
        yield curve.metric, Values(PROGRESS, curve.metric.name, curve.times, curve.values)

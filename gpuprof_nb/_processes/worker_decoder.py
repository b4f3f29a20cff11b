"""In the notebook: one process's batches, turned into rows of the cluster's store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuprof_nb._capture.callsite import PICKLED
from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._model.records import MISSING, Site, Unfinished, read_site
from gpuprof_nb._model.workers import HOST, ID_BITS, DeviceLabels, Numbering, Worker, host_label
from gpuprof_nb._processes.pickled import Origins
from gpuprof_nb._store.batch import Catalog, Columns
from gpuprof_nb._store.cluster import ClusterStore
from gpuprof_nb._store.codec import decode

_NEVER = np.iinfo(np.int64).max
_MOST_CODES = np.iinfo(np.uint16).max
_WITH_IDS = ("id", "after", "region", "parent")


class Common:
    """What all processes' rows have in common."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.store = ClusterStore(self.catalog)
        self.labels = DeviceLabels()
        self.ceilings_keys: dict[str, str] = {}
        # Several workers may see one GPU. Its series are kept from one, and from another once that has ended.
        self.pollers: dict[tuple[str | None, str], WorkerDecoder] = {}
        self.polled: dict[tuple[str | None, str], Series] = {}
        self.departures = 0
        self.origins = Origins()

    def counter_code(self, metric: Metric) -> int:
        known = self.catalog.counters
        if any(other.name == metric.name and other.unit != metric.unit for other in known.values):
            metric = metric._replace(name=f"{metric.name} ({metric.unit or 'no unit'})")
        return _bounded(known.code(metric))


def _bounded(code: int) -> int:
    if code > _MOST_CODES:
        raise ValueError(f"the cluster has over {_MOST_CODES:,} series; ask for fewer metrics")
    return code


class WorkerDecoder:
    def __init__(
        self, common: Common, position: int, name: str, host: str, threads: int | None, is_near: bool
    ) -> None:
        self.worker = Worker(name, host, threads, 0, 0, None, 0, False)
        self.numbering = Numbering(position)
        self.state: dict[str, Any] = {}  # the newest of each of its facts, with the cluster's labels
        self.unfinished: list[Unfinished] = []
        self.behind: dict[str, int] = {}  # rows that it is known to have, and has not sent
        self._common, self._position = common, position
        self._prefix = "" if is_near else f"{host.partition('.')[0]}/"
        self._labels = {HOST: host_label(name)}
        self._sites = self._names = self._series = self._counters = np.empty(0, np.int64)
        self._polled: list[Series] = []
        self._kept_since_ns, self._departures_seen = np.empty(0, np.int64), 0
        self._levels: dict[int, float] = {}
        self._first_id = 0

    def take(self, batch: bytes, shift_ns: int, uncertainty_ns: int) -> bool:
        """`shift_ns` is when its session began. True if the batch says more than rows and times."""
        facts, tables = decode(batch)
        self._learn(facts)
        for name, rows in tables:
            own = self._translated(
                name, self._since_the_start(name, rows, -uncertainty_ns - shift_ns), shift_ns
            )
            self._common.store.add_rows({name: self._not_twice(own) if name == "samples" else own})
        self.behind, worker = facts.get("behind", {}), self.worker
        if worker.clock_uncertainty_ns is None:
            worker = worker._replace(start_ns=max(0, shift_ns), end_ns=max(0, shift_ns))
        if "as_of_ns" in facts:
            self.unfinished = [
                Unfinished(self._site(site), since_ns + shift_ns, is_running)
                for site, since_ns, is_running in facts["unfinished"]
            ]
            end_ns = max(worker.end_ns, facts["as_of_ns"] + shift_ns)
            running = [one.since_ns for one in self.unfinished if one.may_be_running and one.site.device]
            worker = worker._replace(end_ns=end_ns, settled_ns=min([end_ns, *running]))
        self._common.store.cut_if_full(worker.end_ns)
        self.worker = worker._replace(
            clock_uncertainty_ns=max(uncertainty_ns, worker.clock_uncertainty_ns or 0)
        )
        return not facts.keys() <= {"as_of_ns", "unfinished", "behind", "sites"}

    def end(self) -> None:
        self.worker = self.worker._replace(is_over=True)
        self._common.departures += 1

    def _label(self, device: str) -> str:
        if device not in self._labels:
            self._labels[device] = self._common.labels.label((self._prefix, device), self._prefix + device)
        return self._labels[device]

    def _site(self, fields: Sequence[Any]) -> Site:
        site = read_site(fields)
        if site.file is not None and site.file.startswith(PICKLED):
            file = self._common.origins.file_of(site.file)
            site = site._replace(file=file, line=None if file is None else site.line)
        thread, queue = self.numbering.thread, self.numbering.queue
        return site._replace(
            thread=None if site.thread is None else thread(site.thread),
            regions_of=None if site.regions_of is None else thread(site.regions_of),
            queue=None if site.queue is None else queue(site.queue),
            device=site.device and self._label(site.device),
        )

    def _learn(self, facts: dict[str, Any]) -> None:
        common, catalog, label = self._common, self._common.catalog, self._label
        for device, (identity, key) in facts.get("devices", {}).items():
            self._labels.setdefault(device, common.labels.label(identity, self._prefix + device))
            if key is not None:
                common.ceilings_keys.setdefault(label(device), key)
        for code, fields in facts.get("sites", ()):
            if code >= len(self._sites):
                self._sites = np.append(self._sites, np.zeros(code + 1, np.int64))
            self._sites[code] = catalog.sites.code(self._site(fields))
        if names := facts.get("point_names"):
            self._names = np.append(self._names, [*map(catalog.points.code, names)])
        if counters := facts.get("counters"):
            self._counters = np.append(
                self._counters, [common.counter_code(Metric(*one)) for one in counters]
            )
        if keys := facts.get("series_keys"):
            codes = [_bounded(catalog.series.code((label(device), metric))) for device, metric in keys]
            self._series = np.append(self._series, codes)
        if "polled" in facts:
            self._polled = [
                Series(device and label(device), Metric(*metric), *rest)
                for device, metric, *rest in facts["polled"]
            ]
        if keys or "polled" in facts or self._departures_seen != common.departures:
            self._claim_series()
        self._relabel(facts)

    def _relabel(self, facts: dict[str, Any]) -> None:
        label, state = self._label, self.state
        for key in ("dropped", "notes", "missing", "empty_reasons", "metrics", "why_absent", "metric_groups"):
            if key in facts:
                state[key] = facts[key]
        for key in ("device_names", "clock_uncertainty_ns"):
            if key in facts:
                state[key] = {label(device): value for device, value in facts[key].items()}
        if "counter_devices" in facts:
            same = facts["counter_devices"].items()
            state["counter_devices"] = {label(device): [*map(label, others)] for device, others in same}
        if "host_devices" in facts:
            state["host_devices"] = [*map(label, facts["host_devices"])]
        if "unordered_queues" in facts:
            queues = facts["unordered_queues"]
            state["unordered_queues"] = [(label(device), self.numbering.queue(n)) for device, n in queues]

    def _claim_series(self) -> None:
        common = self._common
        self._departures_seen = common.departures
        since = np.full(len(common.catalog.series.values) + len(self._polled), _NEVER)
        since[: len(self._kept_since_ns)] = self._kept_since_ns[: len(since)]
        for series in self._polled:
            key = series.device, series.metric.name
            poller = common.pollers.get(key)
            if poller in (None, self):
                common.polled[key] = series
            if series.device and series.reason is None and (poller is None or poller.worker.is_over):
                common.pollers[key], common.polled[key] = self, series
                code = _bounded(common.catalog.series.code((series.device, series.metric.name)))
                since[code] = -1 if poller is None else poller.worker.end_ns
        self._kept_since_ns = since

    def _not_twice(self, samples: Columns) -> Columns:
        return _where(samples, samples["time_ns"] > self._kept_since_ns[samples["series"]])

    def _since_the_start(self, name: str, rows: Columns, start_ns: int) -> Columns:
        """A worker starts before the notebook does, and may be at work already."""
        if start_ns > 0 and name in ("commands", "waits"):
            called = rows["enqueued_ns" if name == "commands" else "start_ns"]
            older = rows["id"][(called < start_ns) & (called != MISSING)]
            self._first_id = max(self._first_id, 1 + int(older.max(initial=-1)))
        if "id" in rows:
            return _where(rows, rows.get("after", rows["id"]) >= self._first_id) if self._first_id else rows
        if start_ns <= 0 or name in ("levels", "task_keys"):
            return rows
        return _where(rows, rows["start_ns" if name == "compilations" else "time_ns"] >= start_ns)

    def _translated(self, name: str, rows: Columns, shift_ns: int) -> Columns:
        own = dict(rows)
        for field, column in rows.items():
            if field.endswith("_ns") or field in _WITH_IDS:
                step = self._position << ID_BITS if field in _WITH_IDS else shift_ns
                own[field] = np.where(column == MISSING, MISSING, column + step)
            elif field == "site":
                own[field] = self._sites[column]
            elif field == "name":
                own[field] = self._names[column]
            elif field == "series":
                own[field] = (self._counters if name == "counters" else self._series)[column]
            elif field == "thread":
                threads, codes = np.unique(column, return_inverse=True)
                own[field] = np.array([*map(self.numbering.thread, threads.tolist())], np.int64)[codes]
        if name == "counters":
            own["worker"] = np.full(len(own["value"]), self._position)
        elif name == "levels":
            own["value"] = self._changes(own["series"], own["value"])
        return own

    def _changes(self, series: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Unlike levels, these add up over the workers that share a device."""
        changes = np.empty(len(levels))
        for code in np.unique(series).tolist():
            own = levels[series == code]
            changes[series == code] = np.diff(own, prepend=self._levels.get(code, 0))
            self._levels[code] = own[-1]
        return changes


def _where(rows: Columns, chosen: np.ndarray) -> Columns:
    return rows if chosen.all() else {field: column[chosen] for field, column in rows.items()}

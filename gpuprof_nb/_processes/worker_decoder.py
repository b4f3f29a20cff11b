"""One process's batches in the terms of the whole: its clock, ids, threads, queues, labels and codes.

Each column's role in the schema says what happens to it, so a new table or column needs nothing here.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpuprof_nb._capture.callsite import PICKLED
from gpuprof_nb._model.metrics import ALLOCATED, RESERVED, Metric, Series
from gpuprof_nb._model.records import MISSING, Frame, Site, Unfinished, read_site
from gpuprof_nb._model.schema import CALLS, SITE_FIELDS, TABLES, Column, Role
from gpuprof_nb._model.workers import HOST, ID_BITS, DeviceLabels, Numbering, Worker, host_label, of_worker
from gpuprof_nb._processes.pickled import Origins
from gpuprof_nb._store.batch import Catalog, Columns, moved, take
from gpuprof_nb._store.cluster import ClusterStore
from gpuprof_nb._store.codec import Part

_NEVER = np.iinfo(np.int64).max
_MOST_CODES = np.iinfo(np.uint16).max
_AS_THEY_ARE = (
    *("dropped", "notes", "missing", "empty_reasons"),
    *("metrics", "why_absent", "metric_groups", "host_period_ns"),
)


class Common:
    """What all processes' rows have in common."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.store = ClusterStore(self.catalog)
        self.labels = DeviceLabels()
        self.ceilings: dict[str, Any] = {}  # by device, as `about["roofline"]` has them
        # Several ranks may poll one GPU. Its series are kept from one, and from another once that has ended.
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
        raise ValueError(f"the processes have over {_MOST_CODES:,} series; ask for fewer metrics")
    return code


class WorkerDecoder:
    def __init__(self, common: Common, position: int, worker: Worker, prefix: str) -> None:
        self.worker, self.position = worker, position
        self.numbering = Numbering(position)
        self.state: dict[str, Any] = {}  # the newest of each of its facts, with the cluster's labels
        self.unfinished: list[Unfinished] = []
        self.behind: dict[str, int] = {}  # rows that it is known to have, and has not sent
        self._common, self._prefix = common, prefix
        self._labels = {HOST: host_label(worker.name)}
        # For each of the catalog's lists: the whole's code for each of its own.
        self._codes = dict.fromkeys((Role.SITE, Role.POINT, Role.SERIES, Role.COUNTER), np.empty(0, np.int64))
        self._frames: dict[int, int] = {}
        self._renames: dict[Role, Callable[[Any], Any]] = {
            Role.THREAD: self.numbering.thread,
            Role.QUEUE: self.numbering.queue,
            Role.DEVICE: self._label,
            Role.STACK: self._frames.__getitem__,
            Role.ID: lambda own: own + (position << ID_BITS),
        }
        self._polled: list[Series] = []
        self._kept_since_ns, self._departures_seen = np.empty(0, np.int64), 0
        self._levels: dict[int, float] = {}
        self._first_id = 0
        self._has_begun = False

    def take(
        self, facts: dict[str, Any], tables: list[Part], shift_ns: int, uncertainty_ns: int | None
    ) -> bool:
        """True if the batch says more than rows and times."""
        self._learn(facts)
        start_ns = -shift_ns - (uncertainty_ns or 0)
        for name, rows in tables:
            own = self._translated(name, self._since_the_start(name, rows, start_ns), shift_ns)
            self._common.store.add_rows({name: self._not_twice(own) if name == "samples" else own})
        self.behind, worker = facts.get("behind", {}), self.worker
        if not self._has_begun:
            self._has_begun = True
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
        known = [one for one in (uncertainty_ns, worker.clock_uncertainty_ns) if one is not None]
        self.worker = worker._replace(clock_uncertainty_ns=max(known, default=None))
        return not facts.keys() <= {"as_of_ns", "unfinished", "behind", "sites", "frames"}

    def _label(self, device: str) -> str:
        if device not in self._labels:
            self._labels[device] = self._common.labels.label((self._prefix, device), self._prefix + device)
        return self._labels[device]

    def _series_label(self, device: str, metric: str) -> str:
        """Each process has its own allocator, also on a device that it shares."""
        is_own = metric in (ALLOCATED.name, RESERVED.name)
        return of_worker(self._label(device), self.worker.name) if is_own else self._label(device)

    def _site(self, fields: Sequence[Any]) -> Site:
        site = read_site(fields)
        if site.file is not None and site.file.startswith(PICKLED):
            file, line = self._common.origins.place(site.file, site.line)
            site = site._replace(file=file, line=line)
        renamed = {
            field: self._renames[column.role](own)
            for field, column in SITE_FIELDS.items()
            if column.role in self._renames and (own := getattr(site, field)) is not None
        }
        return site._replace(**renamed)

    def _frame(self, frame: Frame) -> Frame:
        if frame.file.startswith(PICKLED):
            file, line = self._common.origins.place(frame.file, frame.line)
            frame = frame._replace(file=file or PICKLED, line=line, is_users=file is not None)
        return frame if frame.parent is None else frame._replace(parent=self._frames[frame.parent])

    def _add_codes(self, role: Role, codes: Iterable[int]) -> None:
        if new := list(codes):
            self._codes[role] = np.append(self._codes[role], new)

    def _learn(self, facts: dict[str, Any]) -> None:
        common, catalog, label = self._common, self._common.catalog, self._label
        for device, (identity, key) in facts.get("devices", {}).items():
            self._labels.setdefault(device, common.labels.label(identity, self._prefix + device))
            if key is not None:
                common.ceilings.setdefault(label(device), {"key": key, "ceilings": None})
        common.ceilings |= {label(device): one for device, one in facts.get("ceilings", {}).items()}
        for code, fields in facts.get("frames", ()):
            self._frames[code] = catalog.frames.code(self._frame(Frame(*fields)))
        for code, fields in facts.get("sites", ()):
            if code >= len(self._codes[Role.SITE]):
                self._add_codes(Role.SITE, [0] * (code + 1))
            self._codes[Role.SITE][code] = catalog.sites.code(self._site(fields))
        self._add_codes(Role.POINT, map(catalog.points.code, facts.get("point_names", ())))
        self._add_codes(Role.COUNTER, map(common.counter_code, map(Metric._make, facts.get("counters", ()))))
        keys = [
            (self._series_label(device, metric), metric) for device, metric in facts.get("series_keys", ())
        ]
        self._add_codes(Role.SERIES, (_bounded(catalog.series.code(key)) for key in keys))
        if "polled" in facts:
            self._polled = [
                Series(device and self._series_label(device, metric[0]), Metric(*metric), *rest)
                for device, metric, *rest in facts["polled"]
            ]
        if keys or "polled" in facts or self._departures_seen != common.departures:
            self._claim_series()
        self._relabel(facts)

    def _relabel(self, facts: dict[str, Any]) -> None:
        label, state = self._label, self.state
        state |= {key: facts[key] for key in _AS_THEY_ARE if key in facts}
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
        return take(samples, samples["time_ns"] > self._kept_since_ns[samples["series"]])

    def _since_the_start(self, name: str, rows: Columns, start_ns: int) -> Columns:
        """A worker starts before the notebook does, and may be at work already."""
        table = TABLES[name]
        if calls := table.with_ids(CALLS, rows):
            if start_ns > 0 and table.when and table.columns[calls[0]].is_key:
                older = rows[calls[0]][(rows[table.when] < start_ns) & (rows[table.when] != MISSING)]
                self._first_id = max(self._first_id, 1 + int(older.max(initial=-1)))
            if not self._first_id:
                return rows
            return take(rows, np.all([(rows[c] >= self._first_id) | (rows[c] == MISSING) for c in calls], 0))
        return take(rows, rows[table.when] >= start_ns) if start_ns > 0 and table.when else rows

    def _column(self, declared: Column, values: np.ndarray, shift_ns: int) -> np.ndarray:
        if (role := declared.role) in self._codes:
            return np.asarray(self._codes[role][values])
        if role in (Role.TIME, Role.ID):
            return moved(values, shift_ns if role is Role.TIME else self.position << ID_BITS)
        if role in self._renames:
            distinct, rows = np.unique(values, return_inverse=True)
            renamed = [one if one == MISSING else self._renames[role](one) for one in distinct.tolist()]
            return np.array(renamed, np.int64)[rows]
        return values

    def _translated(self, name: str, rows: Columns, shift_ns: int) -> Columns:
        own = {field: self._column(one, rows[field], shift_ns) for field, one in TABLES[name].stored.items()}
        if name == "counters":
            own["worker"] = np.full(len(own["value"]), self.position)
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

"""The live view's data for a cluster: lanes by worker, or a heat map when there are many."""

from collections import defaultdict
from typing import Any

import numpy as np

from gpuprof_nb._analysis.cluster.busy import BusyIntervals
from gpuprof_nb._analysis.cluster.sums import CounterSums, summed_levels
from gpuprof_nb._analysis.progress_series import Passes, ProgressSeries
from gpuprof_nb._model.collectives import is_collective
from gpuprof_nb._model.metrics import PROGRESS, USER, Metric
from gpuprof_nb._model.records import Site
from gpuprof_nb._model.spans import COLLECTIVE
from gpuprof_nb._model.workers import HOST, ID_BITS, STRIDE
from gpuprof_nb._store.batch import Columns, take
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views import labels
from gpuprof_nb._views.heat import OF_COMMANDS, OF_REGIONS, Heat, LiveHeat
from gpuprof_nb._views.live import feed
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.reduce import BAR, make_bars, merge_bars, thin_points
from gpuprof_nb._views.scene import COLLECTIVES, HELD, REGIONS, WAITS, Look, Message, Scene, Track
from gpuprof_nb._views.worker_lanes import HIDDEN, WorkerLanes, are_many

_HEAT_EVERY = 5  # updates
_MOST_OPEN, _MOST_REGION_NAMES = 64, 24
_FIRST_REGION = HELD - 1  # the codes of regions' names go on downwards
# Curves add all workers up, so these rows wait until every worker has reported their time.
_HELD_BACK = ("marks", "arrivals", "departures", "counters", "levels")
_WHOLE_RUN_NS = 2**53


def _joined(first: Columns | None, second: Columns) -> Columns:
    return second if first is None else {field: np.append(first[field], second[field]) for field in second}


class ClusterFeed(Feed):
    """Its work follows the number of new rows: nothing is done for each of many workers or devices."""

    _lists_devices = False

    def __init__(self, metrics: list[Metric], interval_ns: int) -> None:
        super().__init__(metrics, interval_ns)
        self._worker_lanes, self._used_lanes = WorkerLanes(), set[int]()
        self._passes = ProgressSeries([], interval_ns)
        self._sums = CounterSums(interval_ns)
        self._region_names: list[str] = []
        self._held: dict[str, Columns] = {}
        self._levels: dict[int, float] = {}
        self._heats = {what: LiveHeat(what) for what in (OF_COMMANDS, OF_REGIONS)}
        self._heat_shown = OF_REGIONS
        self._are_many = False

    def update(self, snapshot: Snapshot, elapsed_ns: int) -> Message:
        assert isinstance(snapshot, ClusterSnapshot)
        names = [worker.name for worker in snapshot.workers]
        if are_many(names) and not self._are_many:
            self._leave_lanes()
        self._region_names = snapshot.point_names
        new = {name: self._unread(name, table) for name, table in snapshot.tables.items()}
        held = self._collective_bars(
            snapshot, take(new["spans"], self._is_drawn(new["spans"]["id"] >> ID_BITS))
        )
        bars = np.concatenate([self._commands(snapshot, new), self._host_bars(new), held])
        self._steps.advance(new["spans"], snapshot.sites)
        bars = merge_bars(bars, 4 * feed._NEW_BARS)
        points = {key: thin_points(one, feed._NEW_POINTS) for key, one in self._curves(snapshot, new).items()}
        compacted = self._remember(bars, points, elapsed_ns)
        if is_whole := self._is_whole(compacted, elapsed_ns):
            bars, points = self._bars, self._points
        unfinished = self._unfinished(snapshot)
        self._used_lanes |= {*map(int, set(bars["lane"].tolist())), *(item["lane"] for item in unfinished)}
        lanes, workers = self._worker_lanes.labels(
            self._used_lanes, range(1 if self._are_many else len(names)), names
        )
        heat = self._heat(snapshot, names) if is_whole or self._number % _HEAT_EVERY == 0 else None
        scene = Scene(
            elapsed_ns=elapsed_ns,
            headline=labels.headline(
                elapsed_ns,
                self._command_count,
                snapshot.dropped,
                names,
                snapshot.missing,
                loop=self._steps.heading,
            ),
            lanes=lanes,
            look_of=self._look_of,
            site_text=lambda code: feed._site_text(snapshot.sites[code]),
            bars=bars,
            tracks=[
                Track(device, metric, points.get((device, metric.name), feed._NO_POINTS))
                for device, metric in self._reported.series + self._sampled(snapshot)
            ],
            device_names=snapshot.device_names,
            counter_devices=snapshot.counter_devices,
            workers=workers,
            heat=heat.message() if heat and self._are_many else None,
        )
        content, buffers = scene.message()
        self._number += 1
        followed = _WHOLE_RUN_NS if self._are_many else feed.FOLLOWED_NS
        content |= {"number": self._number, "replace": is_whole, "followed": followed}
        content |= {"steps": self._steps.sheet} if self._steps.sheet else {}
        return content | {
            "top": self._top,
            "notes": snapshot.notes,
            "unfinished": unfinished,
        }, buffers

    def _leave_lanes(self) -> None:
        self._are_many = self.replace_next = True
        self._bars, self._used_lanes = np.empty(0, BAR), set()
        self._activity.clear()
        self._points = {key: own for key, own in self._points.items() if key[0] in (HOST, PROGRESS, USER)}

    def _is_drawn(self, workers: np.ndarray) -> np.ndarray:
        return workers == 0 if self._are_many else workers >= 0

    def _lane_of(self, site: Site) -> int:
        if (site.kind == COLLECTIVE or is_collective(site.name)) and (worker := _worker_of(site)) is not None:
            return self._worker_lanes.of_queue(worker, COLLECTIVES)
        return 0 if site.queue is None else self._worker_lanes.of_queue(site.queue // STRIDE, site.queue)

    def _look_of(self, name: int) -> Look:
        if name == REGIONS:
            return labels.REGIONS_LOOK
        if name <= _FIRST_REGION:
            return labels.region_look(self._region_names[_FIRST_REGION - name], _FIRST_REGION - name)
        return super()._look_of(name)

    def _commands(self, snapshot: Snapshot, new: dict[str, Columns]) -> np.ndarray:
        ended = self._ended(snapshot, new, follows_activity=not self._are_many)
        workers, lanes = ended["id"] >> ID_BITS, ended["lane"]
        self._heats[OF_COMMANDS].add(BusyIntervals(workers, ended["start_ns"], ended["end_ns"]))
        if (workers > 0).any():
            self._heat_shown = OF_COMMANDS
        queueless = lanes == 0  # such a site does not tell its worker
        for worker in np.unique(workers[queueless]).tolist():
            lanes[queueless & (workers == worker)] = self._worker_lanes.of_queue(worker, None)
        return feed.command_bars(take(ended, self._is_drawn(workers)))

    def _host_bars(self, new: dict[str, Columns]) -> np.ndarray:
        self._passes.match(new["arrivals"], new["departures"])
        ended, waits = self._passes.ended, new["waits"]
        self._heats[OF_REGIONS].add(BusyIntervals(ended.id >> ID_BITS, ended.start, ended.end))
        lanes, names, ended = self._region_lanes(ended)
        none = np.full(len(lanes), -1)
        waits = take(waits, self._is_drawn(waits["id"] >> ID_BITS))
        same = np.full(len(waits["id"]), WAITS)
        lanes_of_waits = self._worker_lanes.of_host(waits["id"] >> ID_BITS, same)
        return np.append(
            make_bars(lanes, names, none, ended.start, np.maximum(ended.start, ended.end), none),
            make_bars(lanes_of_waits, same, waits["site"], waits["start_ns"], waits["end_ns"], same),
        )

    def _region_lanes(self, passes: Passes) -> tuple[np.ndarray, np.ndarray, Passes]:
        """The lanes and names of those that are drawn, and those."""
        lanes = self._worker_lanes.of_host(passes.id >> ID_BITS, REGIONS - passes.depth)
        drawn = (lanes != HIDDEN) & self._is_drawn(passes.id >> ID_BITS)
        names = np.where(passes.name < _MOST_REGION_NAMES, _FIRST_REGION - passes.name, REGIONS)
        return lanes[drawn], names[drawn], passes.take(drawn)

    def _unfinished(self, snapshot: ClusterSnapshot) -> list[dict[str, Any]]:
        """Each is drawn up to its worker's last word."""
        items, workers = [], snapshot.workers
        lanes, names, passes = self._region_lanes(self._passes.open)
        columns = (lanes, names, passes.start, passes.id >> ID_BITS)
        for lane, name, start, worker in zip(*(c[:_MOST_OPEN].tolist() for c in columns), strict=True):
            text, colour = self._look_of(name)
            item = {"lane": lane, "name": text, "colour": colour, "since": start, "site": ""}
            items.append(item | {"until": workers[worker].end_ns})
        for site, since_ns, _ in snapshot.unfinished:
            worker = _worker_of(site)
            if worker is not None and not (self._are_many and worker) and (site.name or not site.device):
                item = self._in_flight(site, since_ns) | {"until": workers[worker].end_ns}
                if item["lane"] == WAITS:
                    item["lane"] = int(self._worker_lanes.of_host(np.array([worker]), np.array([WAITS]))[0])
                items.append(item)
        return items

    def _curves(self, snapshot: Snapshot, new: dict[str, Columns]) -> dict[tuple[str, str], np.ndarray]:
        until_ns, due = snapshot.as_of_ns - feed._LATE_NS, {}
        for name in _HELD_BACK:
            rows = _joined(self._held.get(name), new[name])
            is_due = rows["time_ns"] <= until_ns
            due[name], self._held[name] = take(rows, is_due), take(rows, ~is_due)
        samples, levels = new["samples"], summed_levels(due["levels"], self._levels)
        if self._are_many:
            own = np.array([device == HOST for device, _ in snapshot.series_keys[:]], bool)
            samples, levels = take(samples, own[samples["series"]]), take(levels, np.empty(0, np.int64))
        points = self._new_points(snapshot, {"samples": samples, "levels": levels})
        if snapshot.point_names or snapshot.counters:
            sums = self._sums.advance(due["counters"], snapshot.counters)
            points |= self._reported.advance(snapshot, due, until_ns, sums)
        return points

    def _sampled(self, snapshot: Snapshot) -> list[tuple[str, Metric]]:
        devices = defaultdict(list)
        for device, name in sorted(self._points):
            if device not in (PROGRESS, USER):
                devices[name].append(device)
        metrics = {one.name: one for one in (*self._metrics, *(series.metric for series in snapshot.polled))}
        return [(device, metric) for name, metric in metrics.items() for device in devices[name]]

    def _heat(self, snapshot: ClusterSnapshot, names: list[str]) -> Heat:
        since, until, settled = np.array([(w.start_ns, w.end_ns, w.settled_ns) for w in snapshot.workers]).T
        going = self._passes.open
        heats = {
            OF_COMMANDS: (settled, BusyIntervals.none()),
            OF_REGIONS: (until, BusyIntervals(going.id >> ID_BITS, going.start, going.start)),
        }
        return {what: self._heats[what].advance(names, since, *own) for what, own in heats.items()}[
            self._heat_shown
        ]


def _worker_of(site: Site) -> int | None:
    number = site.thread if site.queue is None else site.queue
    return None if number is None else number // STRIDE

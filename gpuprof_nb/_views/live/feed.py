"""The live view's data: it reads a store by cursor, and turns what is new into one message."""

import threading
from collections import defaultdict
from typing import Any

import numpy as np

from gpuprof_nb._analysis.activity import NOT_YET, Work, known_until
from gpuprof_nb._analysis.lookup import split_by_series
from gpuprof_nb._analysis.running import RunningActivity
from gpuprof_nb._analysis.timings import times_of
from gpuprof_nb._capture.sources import label_of
from gpuprof_nb._model.collectives import is_collective
from gpuprof_nb._model.metrics import PROGRESS, USER, Metric
from gpuprof_nb._model.names import ShortNames, place_text
from gpuprof_nb._model.records import KINDS, MISSING, Site
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._model.spans import COLLECTIVE
from gpuprof_nb._model.workers import HOST
from gpuprof_nb._store.batch import Codes, Columns, take
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._store.table import Frozen
from gpuprof_nb._views import labels
from gpuprof_nb._views.live import host, steps
from gpuprof_nb._views.live.points import LivePoints
from gpuprof_nb._views.reduce import BAR, make_bars, merge_bars, thin_points, thin_samples
from gpuprof_nb._views.scene import (
    COLLECTIVES,
    HELD,
    HOST_LANE,
    MOST_BARS,
    MOST_LANES,
    MOST_POINTS,
    PHASE_LANE,
    REST,
    WAITS,
    Look,
    Message,
    Scene,
    Track,
    as_pairs,
    as_points,
    is_drawable,
    lane_labels,
)

FOLLOWED_NS = 10 * 10**9  # the span that Follow shows, which keeps more detail than the past
_NEW_BARS, _NEW_POINTS, _MOST_CELLS = 240, 60, 200
# So many new samples come only from hardware streams. They are cut to a column for each 10 ms.
_FLOOD_SAMPLES, _FLOOD_COLUMN_NS = 10_000, 10_000_000
# Jupyter drops messages when a cell prints too fast; a full one now and then mends the plot.
_REPLACE_EVERY_NS = 2 * 10**9
# A record reaches the ring a little after the time that it carries.
_LATE_NS = 20_000_000
_SITE = np.dtype([(field, np.int64) for field in ("lane", "name", "kind", "device", "key")])
_HIDDEN = -1  # the device of a site that is not shown
_NO_POINTS, _NO_BARS = np.empty((0, 2)), np.empty(0, BAR)
_NO_ROWS: dict[str, Columns] = {
    name: {field: np.empty(0, dtype) for field, dtype in fields.items()} for name, fields in LAYOUT.items()
}


def _site_text(site: Site) -> str:
    place = place_text(site.file and label_of(site.file), site.line)
    return labels.site_text(place, site.global_size, site.local_size)


def command_bars(rows: Columns) -> np.ndarray:
    return make_bars(*(rows[field] for field in ("lane", "name", "site", "start_ns", "end_ns", "bytes")))


def _points_by_series(samples: Columns, keys: list[tuple[str, str]]) -> dict[tuple[str, str], np.ndarray]:
    if len(samples["time_ns"]) > _FLOOD_SAMPLES:
        columns = np.clip(np.ptp(samples["time_ns"]) // _FLOOD_COLUMN_NS, 1, _NEW_POINTS // 2)
        samples = thin_samples(samples, int(columns))
    order = samples["series"].argsort(kind="stable")
    points, end, found = as_pairs(samples["time_ns"], samples["value"]).take(order, 0), 0, {}
    for code, count in enumerate(np.bincount(samples["series"]).tolist()):
        if count:
            found[keys[code]] = points[end : (end := end + count)]
    return found if is_drawable(samples["value"]).all() else {k: as_points(*v.T) for k, v in found.items()}


class Feed:
    """The work of one update depends on what is new, not on how long the session has run."""

    _lists_devices = True  # or else the table of top commands adds them up

    def __init__(
        self, metrics: list[Metric], interval_ns: int, device: str | None = None, thread: int | None = None
    ) -> None:
        """The host lane is of `thread`, or else of the process's main thread."""
        self._metrics = metrics
        self._thread = thread or threading.main_thread().ident or 0
        self._host: host.LiveHost | None = None  # until there are samples
        self._only_device = device
        self._command_count = 0
        self._cursors: defaultdict[str, int] = defaultdict(int)
        self._lanes: Codes[tuple[str, int | None]] = Codes()
        self._names: Codes[str] = Codes()
        self._short = ShortNames()
        self._devices: Codes[str] = Codes()
        self._sites = np.empty(0, _SITE)
        self._in_flight_rows = _NO_ROWS["commands"]
        self._activity: defaultdict[str, RunningActivity] = defaultdict(lambda: RunningActivity(interval_ns))
        self._keys: Codes[tuple[str, str, str]] = Codes()  # name, kind and device
        self._totals = np.zeros((3, 0), np.int64)  # for each key: calls, those with times, and their time
        self._top: list[labels.TopRow] = []
        self._bars = _NO_BARS
        self._points: dict[tuple[str, str], np.ndarray] = {}
        self._reported = LivePoints(interval_ns)
        self._steps = steps.LiveSteps()
        self._number = self._whole_ns = 0
        self._scene: Scene | None = None
        self.replace_next = True

    def update(self, snapshot: Snapshot, elapsed_ns: int) -> Message:
        new = {name: self._unread(name, table) for name, table in snapshot.tables.items()}
        bars = merge_bars(self._new_bars(snapshot, new), _NEW_BARS)
        if len(new["host_samples"]["time_ns"]):
            self._host = self._host or host.LiveHost(snapshot, self._thread)
            if (lines := self._host.advance(new["host_samples"])) is not None:
                bars = np.concatenate([bars, merge_bars(lines, _NEW_BARS)])
        if len(phases := self._steps.advance(new["spans"], snapshot.sites)):
            bars = np.concatenate([bars, merge_bars(phases, _NEW_BARS)])
        points = self._new_points(snapshot, new)
        if snapshot.point_names or snapshot.counters:
            points |= self._reported.advance(snapshot, new, snapshot.as_of_ns - _LATE_NS)
            bars = np.concatenate([bars, merge_bars(self._reported.bars(), _NEW_BARS)])
        points = {key: thin_points(one, _NEW_POINTS) for key, one in points.items()}
        compacted = self._remember(bars, points, elapsed_ns)
        if replace := self._is_whole(compacted, elapsed_ns):
            bars, points = self._bars, self._points

        unfinished = [
            self._in_flight(site, since_ns)
            for site, since_ns, _ in snapshot.unfinished
            if self._shows(site.device) and (site.name or not site.device)
        ]
        unfinished += self._reported.unfinished() if self._reported.lanes else []
        unfinished += self._host.unfinished() if self._host else []
        same_hardware = snapshot.counter_devices.get(self._only_device or "", ())
        devices: defaultdict[str, list[str]] = defaultdict(list)
        for device, name in sorted(self._points):
            if (self._shows(device) or device in same_hardware) and device not in (PROGRESS, USER):
                devices[name].append(device)
        sampled = [(device, metric) for metric in self._metrics for device in devices[metric.name]]
        scene = Scene(
            elapsed_ns=elapsed_ns,
            headline=labels.headline(
                elapsed_ns,
                self._command_count,
                snapshot.dropped,
                (),
                snapshot.missing,
                loop=self._steps.heading,
            ),
            lanes=[HOST_LANE] * bool(self._host)
            + [PHASE_LANE] * bool(self._steps.sheet)
            + lane_labels(self._lanes.values)
            + self._reported.lanes,
            look_of=self._look_of,
            site_text=lambda code: self._text_of_site(snapshot, code),
            bars=bars,
            tracks=[
                Track(device, metric, points.get((device, metric.name), _NO_POINTS))
                for device, metric in self._reported.series + sampled
            ],
            device_names={key: name for key, name in snapshot.device_names.items() if self._shows(key)},
            counter_devices=snapshot.counter_devices,
            cells=[(count, start, end or elapsed_ns) for count, start, end in snapshot.cells[-_MOST_CELLS:]],
        )
        (content, buffers), self._scene = scene.message(self._scene), scene
        self._number += 1
        content |= {"number": self._number, "replace": replace, "followed": FOLLOWED_NS}
        content |= {"steps": self._steps.sheet} if self._steps.sheet else {}
        return content | {"top": self._top, "notes": snapshot.notes, "unfinished": unfinished}, buffers

    def has_news(self, snapshot: Snapshot) -> bool:
        """Any but samples, which come whether or not anything happens."""
        unread = {name for name, table in snapshot.tables.items() if table.size > self._cursors[name]}
        return self.replace_next or bool(snapshot.unfinished or unread - {"samples", "host_samples"})

    def _is_whole(self, compacted: bool, elapsed_ns: int) -> bool:
        if is_whole := compacted or self.replace_next or elapsed_ns >= self._whole_ns + _REPLACE_EVERY_NS:
            self.replace_next, self._whole_ns = False, elapsed_ns
        return is_whole

    def _shows(self, device: str | None) -> bool:
        return self._only_device is None or device in (self._only_device, "host", None)

    def _lane_of(self, site: Site) -> int:
        device, queue = site.device or HOST, site.queue
        if site.kind == COLLECTIVE or is_collective(site.name):
            return self._lanes.code((device, COLLECTIVES))
        own = len(self._lanes.values) < MOST_LANES or (device, queue) in self._lanes.values
        return self._lanes.code((device, queue if own else REST))

    def _text_of_site(self, snapshot: Snapshot, code: int) -> str:
        if self._host and code >= host.FIRST_SITE:
            return self._host.site_text(code)
        return _site_text(snapshot.sites[code])

    def _look_of(self, name: int) -> Look:
        if self._host and name <= host.FIRST_NAME:
            return self._host.look_of(name)
        if name == HELD:
            return labels.HELD_LOOK
        if look := steps.look_of(name):
            return look
        if name < 0:
            return labels.WAIT_LOOK if name == WAITS else self._reported.look_of(name)
        return self._short[self._names.values[name]], labels.colour_of(name)

    def _unread(self, name: str, table: Frozen) -> Columns:
        read, self._cursors[name] = self._cursors[name], table.size
        return table.since(read) if read < table.size else _NO_ROWS[name]

    def _learn_sites(self, sites: list[Site], codes: np.ndarray) -> None:
        """In order of appearance, which gives the colours that the final plot will have."""
        if len(sites) > len(self._sites):
            self._sites = np.concatenate([self._sites, np.full(2 * len(sites), -1, _SITE)])
        for code in dict.fromkeys(codes[self._sites["lane"][codes] < 0].tolist()):
            site: Any = sites[code]
            if not self._shows(site.device):
                self._sites[code] = (0, 0, 0, _HIDDEN, 0)
                continue
            lane, name = self._lane_of(site), self._names.code(site.name)
            key = self._keys.code((site.name, site.kind, site.device if self._lists_devices else ""))
            self._short.add(site.name)
            self._sites[code] = (lane, name, KINDS.index(site.kind), self._devices.code(site.device), key)

    def _ended(self, snapshot: Snapshot, new: dict[str, Columns], follows_activity: bool = True) -> Columns:
        """Takes in new commands and timings. Returns the shown commands that got times, with their sites."""
        commands = new["commands"]
        self._learn_sites(snapshot.sites, commands["site"])
        commands = take(commands, self._sites["device"][commands["site"]] != _HIDDEN)
        self._command_count += len(commands["id"])
        rows = {field: np.append(held, commands[field]) for field, held in self._in_flight_rows.items()}
        starts, ends, in_flight = times_of(rows["id"], [new["timings"]])
        self._in_flight_rows = take(rows, in_flight)
        sites = self._sites.take(rows["site"])
        work = Work(
            sites["kind"], rows["enqueued_ns"], starts, np.where(in_flight, NOT_YET, ends), rows["bytes"]
        )
        for code, device in enumerate(self._devices.values if follows_activity else ()):
            mine = sites["device"] == code
            self._activity[device].commands(work.take(mine & ~in_flight), work.take(mine & in_flight))
        rows |= {
            "start_ns": starts,
            "end_ns": ends,
            **{field: sites[field] for field in ("lane", "name", "key")},
        }
        ended = take(rows, starts != MISSING)
        self._totals = np.pad(self._totals, [(0, 0), (0, len(self._keys.values) - self._totals.shape[1])])
        np.add.at(self._totals[0], self._sites["key"][commands["site"]], 1)
        np.add.at(self._totals[1], ended["key"], 1)
        np.add.at(self._totals[2], ended["key"], ended["end_ns"] - ended["start_ns"])
        self._top = self._top_rows()
        return ended

    def _new_bars(self, snapshot: Snapshot, new: dict[str, Columns]) -> np.ndarray:
        bars, waits = [], new["waits"]
        if len(new["commands"]["id"]) or len(new["timings"]["id"]):
            bars.append(command_bars(self._ended(snapshot, new)))
        if len(waits["id"]):
            none = np.full(len(waits["id"]), WAITS)
            bars.append(make_bars(none, none, waits["site"], waits["start_ns"], waits["end_ns"], none))
        if len(new["spans"]["id"]):
            bars.append(self._collective_bars(snapshot, new["spans"]))
        return np.concatenate(bars) if bars else _NO_BARS

    def _collective_bars(self, snapshot: Snapshot, spans: Columns) -> np.ndarray:
        codes, rows = np.unique(spans["site"], return_inverse=True)
        sites = (snapshot.sites[code] for code in codes.tolist())
        lanes = np.array(
            [self._lane_of(site) if site.kind == COLLECTIVE else -1 for site in sites], np.int64
        )[rows]
        held, names = take(spans, lanes >= 0), np.full((lanes >= 0).sum(), HELD)
        return make_bars(lanes[lanes >= 0], names, held["site"], held["start_ns"], held["end_ns"], names)

    def _new_points(self, snapshot: Snapshot, new: dict[str, Columns]) -> dict[tuple[str, str], np.ndarray]:
        points = _points_by_series(new["samples"], snapshot.series_keys)
        if len(new["levels"]["time_ns"]):
            for device, _, times, levels in split_by_series(new["levels"], snapshot.series_keys):
                self._activity[device].buffer_levels(times, levels)
        for device, running in self._activity.items():
            ends, by_metric = running.advance(
                known_until(device, snapshot.unfinished, snapshot.as_of_ns - _LATE_NS)
            )
            points.update({(device, metric): as_pairs(ends, values) for metric, values in by_metric.items()})
        return points

    def _remember(self, bars: np.ndarray, points: dict[tuple[str, str], np.ndarray], now_ns: int) -> bool:
        """Add to what the browser holds. True if that had to be compacted, and must be sent again."""
        compacted, recent_ns = False, now_ns - FOLLOWED_NS
        if len(bars):
            self._bars = np.concatenate([self._bars, bars])
        if len(self._bars) > MOST_BARS:
            recent = self._bars["end"] >= recent_ns
            parts = (
                merge_bars(self._bars[~recent], MOST_BARS // 5),
                merge_bars(self._bars[recent], MOST_BARS // 2),
            )
            self._bars, compacted = np.concatenate(parts), True
        for key, more in points.items():
            held = np.concatenate([self._points.get(key, _NO_POINTS), more])
            if len(held) > MOST_POINTS:
                old, new = np.split(held, [int(np.searchsorted(held[:, 0], recent_ns))])
                held = np.concatenate(
                    [thin_points(old, MOST_POINTS // 4), thin_points(new, MOST_POINTS // 2)]
                )
                compacted = True
            self._points[key] = held
        return compacted

    def _top_rows(self) -> list[labels.TopRow]:
        _, timed, total_ns = self._totals
        largest = np.lexsort((-total_ns, timed == 0))[: labels.TOP_ROWS]
        totals = (labels.Totals(*self._keys.values[key], *self._totals[:, key].tolist()) for key in largest)
        several = self._lists_devices and len(self._devices.values) > 1
        rows = labels.top_rows(
            totals, lambda name: self._look_of(self._names.code(name)), int(total_ns.sum()), several
        )
        return [row for _, row in rows]

    def _in_flight(self, site: Site, since_ns: int) -> dict[str, Any]:
        lane = name = WAITS
        if site.device is not None and site.queue is not None and site.name is not None:
            lane, name = self._lane_of(site), self._names.code(site.name)
        text, colour = self._look_of(name)
        return {
            "lane": lane,
            "name": text,
            "colour": colour,
            "since": max(0, since_ns),
            "site": _site_text(site),
        }

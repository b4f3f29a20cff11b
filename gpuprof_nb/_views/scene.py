"""What is drawn: the one shape that the live feed, the final plot and the saved picture share."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._analysis.progress_series import DEPARTURES, IN_FLIGHT, LATENCY, RATE
from gpuprof_nb._model.metrics import PROGRESS, USER, Metric
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.workers import HOST as HOST_DEVICE
from gpuprof_nb._model.workers import is_host
from gpuprof_nb._views import labels

# What a browser repaints ten times a second with ease.
MOST_BARS = 5000
MOST_POINTS = 3000
# Lanes and names that are not a queue's or a command's. Region lanes go on downwards from theirs.
WAITS, BUILDS, REGIONS, OTHERS = -1, -2, -3, -4
HELD = -5  # the name of a collective that runs on the host
HOST = -10  # the lane of the main thread's lines, which is the top one
HOST_LANE, PHASE_LANE = (HOST, "host"), (-9, "phases")
# Past this many queues, the others of each device share one lane, under the queue number REST.
MOST_LANES, REST = 8, MISSING
COLLECTIVES = MISSING + 1  # in place of a queue: those of a device share one lane, whatever their queues
# How many of the series that the user's code reports are plotted before the user picks others.
_SHOWN_AT_FIRST = {RATE: 2, DEPARTURES: 1, LATENCY: 2, IN_FLIGHT: 1, USER: 4}
# So too of the sampled ones, where these give way first.
_MOST_SAMPLED, _MOST_HARDWARE = 12, 7
_FEW_COUNTERS = 2
_SECONDARY = ("energy", "temperature", "clock", "throttle", "pcie", "queue_depth", "page_faults")

Look = tuple[str, str]  # a name's text and colour
Message = tuple[dict[str, Any], list[bytes]]  # JSON and binary buffers


class Track(NamedTuple):
    device: str
    metric: Metric
    points: np.ndarray  # rows of time and value


@dataclass
class Scene:
    elapsed_ns: int
    headline: str
    lanes: list[tuple[int, str]]  # code and label, from the top down
    look_of: Callable[[int], Look]
    site_text: Callable[[int], str]
    bars: np.ndarray
    tracks: list[Track]
    device_names: dict[str, str]
    cells: list[tuple[int | None, int, int]] = field(default_factory=list)  # execution count, start, end
    counter_devices: dict[str, list[str]] = field(default_factory=dict)  # as in a recording
    workers: dict[int, str] = field(default_factory=dict)  # by lane, in a cluster's timeline
    heat: dict[str, Any] | None = None

    @cached_property
    def _devices_by_metric(self) -> Counter[str]:
        return Counter(track.metric.name for track in self.tracks)

    def track_label(self, track: Track) -> str:
        shared = self._devices_by_metric[track.metric.name] > 1
        return shorten(track.metric.name) + (f" {track.device}" if shared else "")

    def shown(self) -> list[bool]:
        """For each track. A region's rate is shown only where there is no throughput point."""
        kinds = [t.metric.name.rpartition(".")[2] if t.device == PROGRESS else t.device for t in self.tracks]
        room = Counter(_SHOWN_AT_FIRST | ({DEPARTURES: 0} if RATE in kinds else {}))
        shown = []
        for kind in kinds:
            shown.append(kind not in _SHOWN_AT_FIRST or room[kind] > 0)
            room[kind] -= 1
        ranked = self._sampled_by_rank()
        # A group has dozens, which must leave room for the rest.
        spare = set([position for position in ranked if _is_hardware(self.tracks[position])][_MOST_HARDWARE:])
        for position in (*spare, *[position for position in ranked if position not in spare][_MOST_SAMPLED:]):
            shown[position] = False
        return shown

    @property
    def starts_unfolded(self) -> bool:
        """Whether a result shows its counters at once, since they seem to have been asked for."""
        sampled = (track for track in self.tracks if track.device not in (PROGRESS, USER))
        return len(self.tracks) <= _FEW_COUNTERS or any(map(_is_hardware, sampled))

    def _sampled_by_rank(self) -> list[int]:
        """Devices with commands come first. Hardware counters were asked for, so they lead the rest."""
        in_use = {label for own in self.device_names for label in (own, *self.counter_devices.get(own, ()))}
        ranks = {
            position: (
                not is_host(device) and bool(in_use) and device not in in_use,
                metric.name.partition(".")[2].startswith(_SECONDARY),
                not _is_hardware(self.tracks[position]),
                device != "host",
            )
            for position, (device, metric, _) in enumerate(self.tracks)
            if device not in (PROGRESS, USER)
        }
        return sorted(ranks, key=ranks.__getitem__)

    @cached_property
    def _descriptions(self) -> list[dict[str, Any]]:
        return [
            {
                "key": f"{track.metric.name} {track.device}",
                "label": self.track_label(track),
                "unit": track.metric.unit,
                "description": track.metric.description,
                "colour": track_colour(track),
                "shown": shown,
                "reported": track.device in (PROGRESS, USER),
                "special": is_special(track),
            }
            for track, shown in zip(self.tracks, self.shown(), strict=True)
        ]

    @cached_property
    def _subjects(self) -> tuple[object, ...]:
        return [track[:2] for track in self.tracks], self.device_names, self.counter_devices

    def message(self, previous: "Scene | None" = None) -> Message:
        """With only the texts that these bars use. `previous` saves describing the same tracks again."""
        if previous is not None and previous._subjects == self._subjects:
            vars(self)["_descriptions"] = previous._descriptions
        content = {
            "elapsed": self.elapsed_ns,
            "headline": self.headline,
            "devices": labels.devices_text(self.device_names),
            "lanes": self.lanes,
            "names": {code: self.look_of(code) for code in _distinct(self.bars["name"])},
            "sites": {code: self.site_text(code) for code in _distinct(self.bars["site"]) if code >= 0},
            "tracks": [
                described | {"count": len(track.points)}
                for track, described in zip(self.tracks, self._descriptions, strict=True)
            ],
            "unfolded": self.starts_unfolded,
            "cells": self.cells,
            "unfinished": [],
        }
        content |= {key: value for key, value in (("workers", self.workers), ("heat", self.heat)) if value}
        return content, [self.bars.tobytes(), b"".join(track.points.tobytes() for track in self.tracks)]


def _is_hardware(track: Track) -> bool:
    return not track.metric.name.startswith(("device.", "host."))


def is_special(track: Track) -> bool:
    """Whether it stays in sight in a result: a user's counter or rate, or a hardware counter."""
    return (
        track.metric.name.endswith(f".{RATE}")
        if track.device == PROGRESS
        else track.device == USER or _is_hardware(track)
    )


def lane_labels(lanes: Iterable[tuple[Any, ...]]) -> list[tuple[int, str]]:
    """From each lane's device and queue, in the order of their codes."""
    ordered = sorted(
        enumerate(lanes),
        key=lambda lane: (lane[1][0], lane[1][1] == COLLECTIVES, lane[1][1] == REST, lane[1][1] or 0),
    )
    several = len({device for _, (device, _) in ordered if device != HOST_DEVICE}) > 1

    def label(device: str, queue: int | None) -> str:
        if queue == COLLECTIVES:
            return f"{device} coll." if several else "collectives"
        if queue == REST:
            return f"{device} rest" if several else "other queues"
        return device if queue is None else f"{device} q{queue}" if several else f"queue {queue}"

    return [*((code, label(*lane)) for code, lane in ordered), (WAITS, "host waits")]


def region_lanes(count: int) -> list[tuple[int, str]]:
    return [(REGIONS - depth, "" if depth else "regions") for depth in range(count)]


def _distinct(codes: np.ndarray) -> set[int]:
    return set(map(int, set(codes.tolist())))


def track_colour(track: Track) -> str:
    if track.device in (PROGRESS, USER):
        return labels.REPORTED_COLOUR
    return labels.HOST_COLOUR if is_host(track.device) else labels.DEVICE_COLOUR


def as_pairs(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    points = np.empty((len(times), 2))
    points[:, 0], points[:, 1] = times, values
    return points


def is_drawable(values: np.ndarray) -> np.ndarray:
    """A user's counter may be NaN, or next to infinite."""
    return np.asarray(np.abs(values) < 1e300)


def as_points(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Only those that a plot can place."""
    points, drawable = as_pairs(times, values), is_drawable(values)
    return points if drawable.all() else points[drawable]

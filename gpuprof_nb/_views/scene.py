"""What is drawn: the one shape that the live feed, the final plot and the saved picture share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._views import labels

# What a browser repaints ten times a second with ease.
MOST_BARS = 5000
MOST_POINTS = 3000
WAITS = -1  # the lane and the name of host waits
# Past this many queues, the others of each device share one lane, under the queue number REST.
MOST_LANES, REST = 8, MISSING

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

    def track_label(self, track: Track) -> str:
        shared = sum(other.metric == track.metric for other in self.tracks) > 1
        return f"{track.metric.name} {track.device}" if shared else track.metric.name

    def message(self) -> Message:
        """With only the texts that these bars use."""
        content = {
            "elapsed": self.elapsed_ns,
            "headline": self.headline,
            "devices": labels.devices_text(self.device_names),
            "lanes": self.lanes,
            "names": {code: self.look_of(code) for code in _distinct(self.bars["name"])},
            "sites": {code: self.site_text(code) for code in _distinct(self.bars["site"]) if code >= 0},
            "tracks": [
                {
                    "key": f"{track.metric.name} {track.device}",
                    "label": self.track_label(track),
                    "unit": track.metric.unit,
                    "description": track.metric.description,
                    "colour": track_colour(track),
                    "count": len(track.points),
                }
                for track in self.tracks
            ],
            "cells": self.cells,
            "unfinished": [],
        }
        return content, [self.bars.tobytes(), b"".join(track.points.tobytes() for track in self.tracks)]


def lane_labels(lanes: Iterable[tuple[Any, ...]]) -> list[tuple[int, str]]:
    """From each lane's device and queue, in the order of their codes."""
    ordered = sorted(enumerate(lanes), key=lambda lane: (lane[1][0], lane[1][1] == REST, lane[1][1] or 0))
    several = len({device for _, (device, _) in ordered}) > 1

    def label(device: str, queue: int | None) -> str:
        if queue == REST:
            return f"{device} rest" if several else "other queues"
        return device if queue is None else f"{device} q{queue}" if several else f"queue {queue}"

    return [*((code, label(*lane)) for code, lane in ordered), (WAITS, "host waits")]


def _distinct(codes: np.ndarray) -> set[int]:
    return set(map(int, set(codes.tolist())))


def track_colour(track: Track) -> str:
    return labels.HOST_COLOUR if track.device == "host" else labels.DEVICE_COLOUR


def as_points(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([times, values]).astype(np.float64, copy=False)

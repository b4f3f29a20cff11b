"""What is drawn: the one shape that the live feed, the final plot and the saved picture share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.summaries import summary
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._views import labels
from gpuprof_nb._views.reduce import make_bars, merge_bars, thin_points

# What a browser repaints ten times a second with ease.
MOST_BARS = 5000
MOST_POINTS = 3000
WAITS = -1  # the lane and the name of host waits


class Track(NamedTuple):
    device: str
    metric: Metric
    points: np.ndarray  # rows of time and value


@dataclass
class Scene:
    elapsed_ns: int
    headline: str
    lanes: list[tuple[str, int]]  # device and queue; bars refer to these, and to `names`, by position
    names: list[str]
    site_text: Callable[[int], str]
    bars: np.ndarray
    tracks: list[Track]
    device_names: dict[str, str]
    top: list[labels.TopRow]
    notes: list[str]
    unfinished: list[dict[str, Any]] = field(default_factory=list)

    def lane_labels(self) -> list[tuple[int, str]]:
        """Each lane's code and label, from the top down."""
        several = len({device for device, _ in self.lanes}) > 1
        queues = [
            (code, f"{device} q{queue}" if several else f"queue {queue}")
            for code, (device, queue) in sorted(enumerate(self.lanes), key=lambda lane: lane[1])
        ]
        return [*queues, (WAITS, "host waits")]

    def track_label(self, track: Track) -> str:
        shared = sum(other.metric == track.metric for other in self.tracks) > 1
        return f"{track.metric.name} {track.device}" if shared else track.metric.name

    def look_of(self, name: int) -> tuple[str, str]:
        """The text and colour for a bar's name."""
        if name == WAITS:
            return "host wait", labels.GREY
        return labels.shorten(self.names[name]), labels.colour_of(name)

    def message(self) -> tuple[dict[str, Any], list[bytes]]:
        """JSON and binary buffers for the browser, with only the texts that these bars use."""
        content = {
            "elapsed": self.elapsed_ns,
            "headline": self.headline,
            "devices": " · ".join(self.device_names.values()),
            "lanes": self.lane_labels(),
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
            "top": self.top,
            "notes": self.notes,
            "unfinished": self.unfinished,
        }
        return content, [self.bars.tobytes(), b"".join(track.points.tobytes() for track in self.tracks)]


def _distinct(codes: np.ndarray) -> set[int]:
    return set(map(int, set(codes.tolist())))


def track_colour(track: Track) -> str:
    return labels.HOST_COLOUR if track.device == "host" else labels.DEVICE_COLOUR


def as_points(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([times, values]).astype(np.float64, copy=False)


def _codes(*columns: "pd.Series[Any]") -> tuple[np.ndarray, np.ndarray]:
    """A code for each row's combination of values, in order of appearance, and each code's first row."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own, distinct = pd.factorize(column)
        codes = pd.factorize(codes * (len(distinct) + 1) + own + 1)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _site_fields(rows: pd.DataFrame) -> list[tuple[Any, ...]]:
    fields = rows.reindex(columns=["file", "line", "global_size", "local_size"]).astype(object)
    return list(fields.where(fields.notna(), None).itertuples(index=False, name=None))


def top_rows(recording: Recording) -> tuple[list[labels.TopRow], int]:
    """The largest rows of the summary, and how many more it has."""
    colours = {name: labels.colour_of(i) for i, name in enumerate(recording.commands["name"].unique())}
    table = summary(recording.commands)
    columns = ["name", "kind", "device", "calls", "total_ns", "mean_ns", "share"]
    several = table["device"].nunique() > 1
    rows = [
        labels.top_row(colours[name], name, f"{kind}, {device}" if several else kind, *figures)
        for name, kind, device, *figures in table[columns].head(labels.TOP_ROWS).itertuples(index=False)
    ]
    return rows, len(table) - len(rows)


def scene_of(recording: Recording) -> Scene:
    commands, waits, samples = recording.commands, recording.waits, recording.samples
    lane, lane_rows = _codes(commands["device"], commands["queue"])
    name, name_rows = _codes(commands["name"])
    site, site_rows = _codes(*(commands[c] for c in ("file", "line", "global_size", "local_size")))
    wait_site, wait_rows = _codes(waits["file"], waits["line"])
    sites = _site_fields(commands.iloc[site_rows]) + _site_fields(waits.iloc[wait_rows])
    start, end, size = (plain(commands[column]) for column in ("start_ns", "end_ns", "bytes"))
    timed = start != MISSING
    none = np.full(len(waits), WAITS)
    bars = [
        make_bars(*(column[timed] for column in (lane, name, site, start, end, size))),
        make_bars(
            none, none, wait_site + len(site_rows), plain(waits["start_ns"]), plain(waits["end_ns"]), none
        ),
    ]
    tracks = []
    times, values = samples["time_ns"].to_numpy(), samples["value"].to_numpy()
    available = recording.metrics[recording.metrics["available"]]
    for device, *metric in available[["device", "metric", "unit", "description"]].to_numpy():
        rows = ((samples["device"] == device) & (samples["metric"] == metric[0])).to_numpy()
        tracks.append(
            Track(device, Metric(*metric), thin_points(as_points(times[rows], values[rows]), MOST_POINTS))
        )
    lanes = commands[["device", "queue"]].iloc[lane_rows]
    return Scene(
        elapsed_ns=recording.duration_ns,
        headline=labels.headline(recording.duration_ns, len(commands), recording.dropped),
        lanes=[(device, int(queue)) for device, queue in lanes.itertuples(index=False)],
        names=commands["name"].iloc[name_rows].tolist(),
        site_text=lambda code: labels.site_text(*sites[code]),
        bars=merge_bars(np.concatenate(bars), MOST_BARS),
        tracks=tracks,
        device_names=recording.device_names,
        top=[],
        notes=[],
    )

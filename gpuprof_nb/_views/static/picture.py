"""A small SVG of a scene, which is what a saved notebook keeps.

Its shapes stretch to the width that the page has, and its text keeps its size.
"""

from base64 import b64encode
from collections import Counter, defaultdict
from html import escape
from itertools import compress

import numpy as np

from gpuprof_nb._model.names import cut, printable
from gpuprof_nb._model.units import format_duration, format_value
from gpuprof_nb._views.heat import Heat
from gpuprof_nb._views.host_lines import BEFORE_PLACE
from gpuprof_nb._views.reduce import merge_bars, thin_points
from gpuprof_nb._views.scene import HOST, Scene, Track, is_special, track_colour
from gpuprof_nb._views.worker_lanes import short_name

WIDEST, _LEFT, _RIGHT = 900, 126, 12
_PLOT = WIDEST - _LEFT - _RIGHT
_TEXT = "<text"
_AXIS, _KEY, _TRACK, _HEAT = 22, 18, 48, 256
# These keep a cell's saved output under 100 KB whatever was recorded.
_MOST_BARS, _MOST_POINTS, _MOST_TRACKS, _MOST_LABELS = 700, 2000, 16, 14
_LONGEST_NAME = 20
_INK = "#7d838c"  # readable on light and dark pages alike, since an image cannot see the theme


def _tracks(scene: Scene, is_folded: bool) -> list[tuple[Track, int]]:
    """Those in sight, or those that are folded away. Each has its share of the points."""
    tracks = list(compress(scene.tracks, scene.shown()))[:_MOST_TRACKS]
    budget, folds = min(600, _MOST_POINTS // max(1, len(tracks))), not scene.starts_unfolded
    return [(track, budget) for track in tracks if (folds and not is_special(track)) == is_folded]


def folded_counters(scene: Scene) -> str | None:
    if not (tracks := _tracks(scene, is_folded=True)):
        return None
    return _with_tracks(scene, [], _AXIS, tracks)


def as_svg(scene: Scene, heat: Heat | None = None) -> str:
    lanes = scene.lanes
    lane_height = min(26.0, 364 / len(lanes))
    tracks_top = _AXIS + lane_height * len(lanes) + 4
    bars = scene.bars
    is_command = (bars["lane"] >= 0) & (bars["name"] >= 0) & (not scene.workers)
    keys = [own for own in (bars[bars["lane"] == HOST], bars[is_command]) if len(own)]
    key_top, tracks_top = tracks_top, tracks_top + _KEY * len(keys)
    heat_top, heat_height = round(tracks_top), 0 if heat is None else min(14 * len(heat.names), _HEAT) + 20
    parts = _timeline(scene, lanes, lane_height)
    for row, own in enumerate(keys):
        parts += _key(scene, own, key_top + 12 + row * _KEY)
    if heat is not None:
        parts += _heat(heat, heat_top + 16, heat_height - 20)
    return _with_tracks(scene, parts, tracks_top + heat_height, _tracks(scene, is_folded=False))


def _with_tracks(scene: Scene, above: list[str], top: float, tracks: list[tuple[Track, int]]) -> str:
    height = round(top + _TRACK * len(tracks) + 2)
    parts = [*_time_axis(scene.elapsed_ns, height), *above]
    for row, (track, budget) in enumerate(tracks):
        parts += _track(scene, track, round(top + row * _TRACK), budget)
    shapes = "".join(part for part in parts if not part.startswith(_TEXT))
    stretched = (
        f'<svg viewBox="0 0 {WIDEST} {height}" preserveAspectRatio="none">'
        f"<style>path{{vector-effect:non-scaling-stroke}}</style>{shapes}</svg>"
    )
    return svg("100%", height, [stretched, *(part for part in parts if part.startswith(_TEXT))])


def svg(width: int | str, height: int, parts: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="sans-serif" font-size="11" fill="{_INK}">{"".join(parts)}</svg>'
    )


def _x(times: np.ndarray, elapsed_ns: int) -> np.ndarray:
    return np.asarray(_LEFT + _PLOT * np.clip(times / elapsed_ns, 0, 1))


def svg_text(x: float | str, y: float, text: str, anchor: str = "start") -> str:
    across = x if isinstance(x, str) else round(x)
    return f'{_TEXT} x="{across}" y="{y:.0f}" text-anchor="{anchor}">{escape(printable(text))}</text>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return svg_text(f"{x / WIDEST:.1%}", y, text, anchor)


def _rule(path: str) -> str:
    return f'<path d="{path}" stroke="{_INK}" stroke-opacity=".22"/>'


def _time_axis(elapsed_ns: int, height: int) -> list[str]:
    power = 10 ** np.floor(np.log10(elapsed_ns / 8))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= elapsed_ns / 8)
    ticks = np.arange(0, elapsed_ns * 0.98, step)
    xs = _x(ticks, elapsed_ns)
    texts = (
        _text(x, 12, format_duration(tick) if tick else "0", "middle")
        for tick, x in zip(ticks, xs, strict=True)
    )
    return [_rule("".join(f"M{x:.0f} {_AXIS - 4}V{height}" for x in xs)), *texts]


def _timeline(scene: Scene, lanes: list[tuple[int, str]], lane_height: float) -> list[str]:
    tops = {code: _AXIS + row * lane_height for row, (code, _) in enumerate(lanes)}
    labelled = lanes[:: -(-len(lanes) // _MOST_LABELS)]
    if scene.workers and len(lanes) > 2 * _MOST_LABELS:  # each group's first
        labelled = list({scene.workers[lane[0]]: lane for lane in reversed(lanes)}.values())
    elif scene.workers:
        labelled = lanes
    parts = [_text(_LEFT - 8, tops[code] + lane_height / 2 + 4, label, "end") for code, label in labelled]
    bars = merge_bars(scene.bars, _MOST_BARS)
    bars = bars[np.argsort(-bars["busy"])[:_MOST_BARS]]
    paths: defaultdict[tuple[str, float], list[str]] = defaultdict(list)
    inner = 0.8 * lane_height
    edges = (_x(bars[edge], scene.elapsed_ns).tolist() for edge in ("start", "end"))
    fields = bars[["lane", "name", "low", "high", "density"]].tolist()
    for left, right, (lane, name, low, high, density) in zip(*edges, fields, strict=True):
        top, width = tops[int(lane)] + 0.1 * lane_height + low * inner, max(right - left, 0.6)
        style = (scene.look_of(int(name))[1], round(4 * (0.3 + 0.7 * density)) / 4)
        paths[style].append(f"M{left:.1f} {top:.1f}h{width:.1f}v{(high - low) * inner:.1f}h-{width:.1f}z")
    return parts + [
        f'<path fill="{colour}" opacity="{opacity}" d="{"".join(pieces)}"/>'
        for (colour, opacity), pieces in paths.items()
    ]


def _key(scene: Scene, bars: np.ndarray, y: float) -> list[str]:
    """The names with the most time. A line has its place alone: a saved notebook keeps no source text."""
    totals, parts = Counter[int](), []
    for name, busy in bars[["name", "busy"]].tolist():
        totals[int(name)] += busy
    for x, (name, busy) in zip(range(_LEFT, _PLOT, _PLOT // 3), totals.most_common(3), strict=False):
        text, colour = scene.look_of(name)
        is_line = bars["lane"][0] == HOST
        text = text.rpartition(BEFORE_PLACE)[2] if is_line else text
        figure = f"{busy / scene.elapsed_ns:.0%}" if is_line else format_duration(busy)
        parts.append(f'<rect x="{x}" y="{y - 8:.0f}" width="9" height="8" fill="{colour}"/>')
        parts.append(_text(x + 14, y, f"{figure} {cut(text, _LONGEST_NAME)}"))
    return parts


def _heat(heat: Heat, top: int, height: int) -> list[str]:
    count, source = len(heat.names), f"data:image/png;base64,{b64encode(heat.as_png()).decode()}"
    return [
        _text(_LEFT + 5, top - 4, f"{heat.what}, by worker"),
        f'<image x="{_LEFT}" y="{top}" width="{_PLOT}" height="{height}" preserveAspectRatio="none" '
        f'style="image-rendering:pixelated" href="{source}"/>',
        *(
            _text(_LEFT - 8, top + (row + 0.5) * height / count + 4, short_name(heat.names[row]), "end")
            for row in range(0, count, -(-14 * count // height))
        ),
    ]


def _track(scene: Scene, track: Track, top: int, budget: int) -> list[str]:
    times, values = thin_points(track.points, budget).T
    peak, base, rise = float(values.max()), top + _TRACK - 1, _TRACK - 17
    low = min(0.0, float(values.min()))
    xs, ys = _x(times, scene.elapsed_ns).round(), (base - rise * (values - low) / (peak - low or 1)).round()
    line = " ".join(f"{x:.0f} {y:.0f}" for x, y in zip(xs, ys, strict=True))
    colour = track_colour(track)
    return [
        _rule(f"M{_LEFT} {base}h{_PLOT}"),
        f'<path d="M{xs[0]:.0f} {base}L{line}V{base}" fill="{colour}" fill-opacity=".16" stroke="{colour}" '
        'stroke-linejoin="round"/>',
        _text(_LEFT + 5, top + 12, scene.track_label(track)),
        _text(
            _LEFT - 8, base - (rise - 4 if peak > low else 0), format_value(peak, track.metric.unit), "end"
        ),
    ]

"""One device's roofline as an SVG: the rate of arithmetic against intensity, both on log scales."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpuprof_nb._model.names import cut
from gpuprof_nb._model.units import rate_text
from gpuprof_nb._views.labels import GREY
from gpuprof_nb._views.static.picture import svg, svg_text

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 372, 92, 548, 28, 328
_MOST_TICKS = 9


class Dot(NamedTuple):
    number: int  # of its row in the table under the chart, which names it
    colour: str
    intensity: float
    flops_per_second: float


class _Axis:
    """Of powers of ten: the values that it takes are logarithms."""

    def __init__(self, low: float, high: float, start: int, end: int) -> None:
        self.low, self.high, self._start = low, high, start
        self.scale = (end - start) / (high - low)
        powers = range(math.ceil(low), math.floor(high) + 1)
        self.ticks = powers[:: math.ceil(len(powers) / _MOST_TICKS)]

    def __call__(self, power: float) -> float:
        return self._start + (power - self.low) * self.scale


def _line(path: str, style: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{GREY}" {style}/>'


def _turned(x: float, y: float, degrees: float, text: str) -> str:
    place = f"translate({x:.0f} {y:.0f}) rotate({degrees:.1f})"
    return f'<g transform="{place}">{svg_text(0, -7, text, "middle")}</g>'


def _grid(x: _Axis, y: _Axis) -> list[str]:
    rules = [f"M{x(power):.0f} {_TOP}V{_BOTTOM}" for power in x.ticks]
    rules += [f"M{_LEFT} {y(power):.0f}H{_RIGHT}" for power in y.ticks]
    return [
        _line("".join(rules), 'stroke-opacity=".2"'),
        _line(f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", 'stroke-opacity=".6"'),
        *(svg_text(x(power), _BOTTOM + 15, f"{10.0**power:g}", "middle") for power in x.ticks),
        *(svg_text(_LEFT - 7, y(power) + 4, rate_text(10.0**power, "FLOP/s"), "end") for power in y.ticks),
        svg_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, "intensity: flops for each byte", "middle"),
    ]


def _roof(x: _Axis, y: _Axis, flops: float | None, bandwidth: float | None) -> list[str]:
    parts, thick = [], 'stroke-width="2.5" stroke-linecap="round"'
    ridge = math.log10(flops / bandwidth) if flops and bandwidth else None
    if bandwidth:
        offset, end = math.log10(bandwidth), x.high if ridge is None else ridge
        (x0, y0), (x1, y1) = ((x(power), y(power + offset)) for power in (x.low, end))
        degrees = math.degrees(math.atan2(y1 - y0, x1 - x0))
        label = f"memory: {rate_text(bandwidth, 'B/s')}"
        parts.append(_line(f"M{x0:.1f} {y0:.1f}L{x1:.1f} {y1:.1f}", thick))
        parts.append(_turned(0.25 * x0 + 0.75 * x1, 0.25 * y0 + 0.75 * y1, degrees, label))
    if flops:
        left, top = x(x.low if ridge is None else ridge), y(math.log10(flops))
        parts.append(_line(f"M{left:.1f} {top:.1f}H{_RIGHT}", thick))
        parts.append(svg_text(_RIGHT, top - 9, f"compute: {rate_text(flops, 'FLOP/s')}", "end"))
        if ridge is not None:
            parts.append(_line(f"M{left:.1f} {top:.1f}V{_BOTTOM}", 'stroke-dasharray="3 4"'))
            parts.append(svg_text(left - 7, _BOTTOM - 7, "← memory-bound", "end"))
            parts.append(svg_text(left + 7, _BOTTOM - 7, "compute-bound →"))
    return parts


def _marker(x: float, y: float, dot: Dot) -> str:
    number = svg_text(x, y + 3.5, str(dot.number), "middle")
    return (
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="7.5" fill="{dot.colour}" fill-opacity=".9"/>'
        f'<g fill="#111" font-size="11" font-weight="bold">{number}</g>'
    )


def chart(title: str, dots: Sequence[Dot], flops: float | None, bandwidth: float | None) -> str:
    """The axes take in every dot, also one above the roof, and the ridge where the ceilings meet."""
    across = [math.log10(dot.intensity) for dot in dots]
    up = [math.log10(dot.flops_per_second) for dot in dots]
    if flops and bandwidth:
        across += [math.log10(flops / bandwidth) + side for side in (-1, 0.5)]
    x = _Axis(min(across) - 0.6, max(across) + 0.6, _LEFT, _RIGHT)
    if flops:
        up.append(math.log10(flops))
    if bandwidth:
        up += [math.log10(bandwidth) + power for power in ((x.low,) if flops else (x.low, x.high))]
    y = _Axis(min(min(up) - 0.4, max(up) - 2), max(up) + 0.35, _BOTTOM, _TOP)
    markers = [_marker(x(math.log10(d.intensity)), y(math.log10(d.flops_per_second)), d) for d in dots]
    heading = f'<g font-weight="bold">{svg_text(_LEFT, _TOP - 14, cut(title))}</g>'
    return svg(_WIDTH, _HEIGHT, [heading, *_grid(x, y), *_roof(x, y, flops, bandwidth), *markers])

"""A sweep as an SVG: each variant's time, with its interval, along one parameter."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.verdicts import Estimate
from gpuprof_nb._model.names import cut
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._views.labels import GREY, colour_of
from gpuprof_nb._views.static.picture import svg, svg_text

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _INSET = 560, 64, 550, 24, 260, 24
_LEGEND, _LEGEND_ROW, _CHARACTER = 312, 18, 7
_DASHES = ("none", "7 3", "2 3", "9 3 2 3", "14 5")  # so that colour is not all that tells the lines apart
_WIDE = 10  # from the least to the largest, beyond which an axis is logarithmic


class Mark(NamedTuple):
    label: str
    number: float | None  # None for a value such as a type, which gets the next place on the axis
    time: Estimate


def _scale(values: Sequence[float], start: int, end: int) -> Callable[[float], float]:
    bend = math.log if min(values) > 0 and max(values) >= _WIDE * min(values) else float
    low, span = bend(min(values)), bend(max(values)) - bend(min(values))
    return lambda value: start + (end - start) * ((bend(value) - low) / span if span else 0.5)


def _time_ticks(low: float, high: float) -> list[float]:
    """Round numbers that take in both ends."""
    if high < _WIDE * low:
        power = 10 ** math.floor(math.log10(high / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if 6 * power * factor >= high)
        return [step * count for count in range(math.ceil(high / step) + 1)]
    factors = (1, 2, 5) if high < 300 * low else (1,)
    ticks = [factor * 10.0**power for power in range(math.ceil(math.log10(high)) + 1) for factor in factors]
    return ticks[np.searchsorted(ticks, low, "right") - 1 : np.searchsorted(ticks, high) + 1]


def sweep_chart(parameter: str, lines: dict[str, list[Mark]]) -> str:
    marks = [mark for own in lines.values() for mark in own]
    numbers = {mark.label: mark.number for mark in marks}
    places = {label: one for label, one in numbers.items() if one is not None and math.isfinite(one)}
    if len(places) < len(numbers):
        places = {label: position for position, label in enumerate(numbers)}
    ticks = _time_ticks(min(mark.time.low for mark in marks), max(mark.time.high for mark in marks))
    x, y = _scale([*places.values()], _LEFT + _INSET, _RIGHT - _INSET), _scale(ticks, _BOTTOM, _TOP)
    parts = [
        svg_text(_LEFT, 12, "elapsed time of one call"),
        svg_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, parameter, "middle"),
    ]
    for tick in ticks:
        parts.append(f'<path d="M{_LEFT} {y(tick):.0f}H{_RIGHT}" stroke="{GREY}" stroke-opacity=".25"/>')
        parts.append(svg_text(_LEFT - 8, y(tick) + 4, format_duration(tick) if tick else "0", "end"))
    free = 0.0
    for label in sorted(places, key=places.__getitem__):
        if (at := x(places[label])) - (half := _CHARACTER * len(label) / 2) >= free:
            parts.append(svg_text(at, _BOTTOM + 16, label, "middle"))
            free = at + half + _CHARACTER
    for row, (name, own) in enumerate(lines.items()):
        dots = sorted((x(places[mark.label]), *map(y, mark.time)) for mark in own)
        path = "M" + "L".join(f"{at:.1f} {middle:.1f}" for at, middle, _, _ in dots)
        ranges = "".join(f"M{at:.1f} {low:.1f}V{high:.1f}" for at, _, low, high in dots)
        colour, top = colour_of(row), _LEGEND + row * _LEGEND_ROW
        parts += [
            f'<path d="{drawn}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>'
            for drawn, dashes in ((f"{path}M{_LEFT} {top}h32", _DASHES[row % len(_DASHES)]), (ranges, "none"))
        ]
        parts += [
            f'<circle cx="{at:.1f}" cy="{middle:.1f}" r="3" fill="{colour}"/>' for at, middle, _, _ in dots
        ]
        parts.append(svg_text(_LEFT + 38, top + 4, cut(name)))
    return svg(_WIDTH, _LEGEND + len(lines) * _LEGEND_ROW, parts)

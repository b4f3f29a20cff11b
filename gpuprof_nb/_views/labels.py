"""The words and colours that all views share."""

from math import prod
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd
from IPython.core.getipython import get_ipython

from gpuprof_nb._model.records import Sizes
from gpuprof_nb._model.units import format_count, format_duration

# Mid-tones, which stand out on both white and near-black.
PALETTE = (
    "#3f8fdd",
    "#f08a24",
    "#35a861",
    "#e0526a",
    "#9a72d6",
    "#1fb0b5",
    "#c9a514",
    "#db6fc0",
    "#8fb12f",
    "#b5764a",
)
GREY = "#8a9099"
DEVICE_COLOUR, HOST_COLOUR = "#3f8fdd", "#35a861"
TOP_ROWS = 8
_LONGEST_NAME = 80


class TopRow(NamedTuple):
    """A row of the table of top commands, as text."""

    colour: str
    name: str
    kind: str
    calls: str
    total: str
    mean: str
    share: str


def top_row(colour: str, name: str, kind: str, calls: int, *figures: float) -> TopRow:
    """`figures` are the total, the mean and the share; each may be NA."""
    total, mean, share = figures
    total_text, mean_text = ("NA" if pd.isna(value) else format_duration(value) for value in (total, mean))
    share_text = "NA" if pd.isna(share) else f"{share:.1%}"
    return TopRow(colour, shorten(name), kind, f"{calls:,}", total_text, mean_text, share_text)


def colour_of(position: int) -> str:
    """Names are coloured in the order of their first appearance."""
    return PALETTE[position % len(PALETTE)]


def shorten(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def headline(elapsed_ns: int, commands: int, dropped: dict[str, int]) -> str:
    lost = ", ".join(format_count(count, what.removesuffix("s")) for what, count in dropped.items() if count)
    parts = (format_duration(elapsed_ns), format_count(commands, "command"), f"{lost or 'nothing'} lost")
    return " · ".join(parts)


def site_text(file: str | None, line: int | None, outer: Sizes, inner: Sizes) -> str:
    lines = []
    if outer:
        groups = f" in groups of {' × '.join(map(str, inner))}" if inner else ""
        lines.append(
            f"{' × '.join(f'{size:,}' for size in outer)} work item{'s' * (prod(outer) > 1)}{groups}"
        )
    if file is not None:
        shell = get_ipython()
        cell = shell.compile.format_code_name(file) if shell is not None else None
        lines.append(f"{' '.join(cell) if cell else PurePath(file).name}, line {line}")
    return "\n".join(lines)

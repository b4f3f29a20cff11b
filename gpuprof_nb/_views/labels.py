"""The words and colours that all views share."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from gpuprof_nb._model.missing import losses_text
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.records import Sizes
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import NOTEBOOK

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
MINOR_COLOUR, BUILD_COLOUR = "#6f86a3", "#a8826b"
OTHERS_LOOK = ("other commands", MINOR_COLOUR)
# Muted, so that none is taken for a command's.
REGION_COLOURS = ("#8d86b8", "#6b9e9b", "#b58598", "#9c9868", "#7a96b8")
LINE_COLOURS = ("#3f7f7a", "#a85f6b", "#4d6489", "#a98640", "#7b5a94", "#668a4e", "#8c5e45", "#5a87a8")
OTHER_LINES_LOOK = ("other lines", GREY)
REPORTED_COLOUR, HOST_WORK_COLOUR = "#9a72d6", "#5c6b7d"
HELD_LOOK = ("collective", MINOR_COLOUR)
WAIT_LOOK, REGIONS_LOOK = ("host wait", GREY), ("other regions", GREY)
TOP_ROWS, TOP_FINDINGS = 8, 3


class TopRow(NamedTuple):
    """A row of the table of top commands, as text."""

    colour: str
    name: str
    kind: str
    calls: str
    total: str
    mean: str
    share: str


def duration_text(nanoseconds: float | None) -> str:
    return "NA" if nanoseconds is None else format_duration(nanoseconds)


def share_text(share: float) -> str:
    """Only all is 100%, and only nothing is 0%."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 0.99995 else f"{share:.0%}"


class Totals(NamedTuple):
    """Of some commands that have one name, kind and device."""

    name: str
    kind: str
    device: str
    calls: int
    timed: int
    total_ns: int


def top_rows(
    totals: Iterable[Totals], look_of: Callable[[str], tuple[str, str]], all_ns: int, names_devices: bool
) -> list[tuple[str, TopRow]]:
    """The live table and the final one, in the order of `summary()`. Each row comes with its whole name."""
    sums: dict[tuple[str, str, str], tuple[int, int, int]] = {}
    for name, kind, device, calls, timed, total_ns in totals:
        before = sums.get(key := (name, kind, device if names_devices else ""), (0, 0, 0))
        sums[key] = before[0] + calls, before[1] + timed, before[2] + total_ns
    rows = []
    for key in sorted(sums, key=lambda key: (not sums[key][1], -sums[key][2], key)):
        (name, kind, device), (calls, timed, total_ns) = key, sums[key]
        figures = (total_ns, round(total_ns / timed)) if timed else (None, None)
        share = total_ns / all_ns if timed and all_ns else None
        share_text = "NA" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
        (text, colour), kind = look_of(name), f"{kind}, {device}" if names_devices else kind
        total, mean = map(duration_text, figures)
        rows.append((name, TopRow(colour, text, kind, f"{calls:,}", total, mean, share_text)))
    return rows


def colour_of(position: int, palette: Sequence[str] = PALETTE) -> str:
    """Names are coloured in the order of their first appearance."""
    return palette[position % len(palette)]


def region_look(name: str, position: int) -> tuple[str, str]:
    return shorten(name), REGION_COLOURS[position % len(REGION_COLOURS)]


def devices_text(device_names: dict[str, str]) -> str:
    kinds = Counter(device_names.values()).most_common(4)
    return " · ".join(name[:200] if count == 1 else f"{count} × {name[:200]}" for name, count in kinds)


def headline(
    elapsed_ns: int,
    commands: int,
    dropped: dict[str, int],
    workers: Sequence[str] = (),
    missing: Sequence[str] = (),
    counts_losses: bool = True,
    loop: Sequence[str] | None = None,
) -> str:
    """`loop` is given where a framework ran, which on the CPU needs no commands."""
    losses = losses_text(dropped, missing, counts_losses)
    work = [*(loop or ()), *[format_count(commands, "command")] * bool(commands or loop is None)]
    parts = [format_duration(elapsed_ns), *work, losses]
    # Workers that are threads of the notebook are listed under it, and "0 workers" would be wrong.
    if workers and (others := len(workers) - (workers[0] == NOTEBOOK)):
        parts.insert(1, format_count(others, "worker"))
    return " · ".join(parts)


def sizes_text(outer: Sizes, inner: Sizes) -> str:
    if not outer:
        return ""
    groups = f" in groups of {' × '.join(map(str, inner))}" if inner else ""
    return f"{' × '.join(f'{size:,}' for size in outer)} work item{'s' * (prod(outer) > 1)}{groups}"


def site_text(place: str, outer: Sizes, inner: Sizes) -> str:
    return "\n".join(filter(None, (sizes_text(outer, inner), place)))

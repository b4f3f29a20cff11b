"""Metric descriptions, the named sets, and choosing among them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import NamedTuple


class Metric(NamedTuple):
    name: str
    unit: str
    description: str


class Series(NamedTuple):
    """One metric on one device: a row of the `metrics` table."""

    device: str | None
    metric: Metric
    resolution_ns: int | None
    reason: str | None = None  # why it is not available


BUSY = Metric("device.busy", "%", "Share of the interval in which at least one command was running")
LAUNCHES = Metric("device.launches", "1/s", "Kernels enqueued")
COPY_BANDWIDTH = Metric("device.copy_bandwidth", "B/s", "Bytes copied, each copy spread over its duration")
QUEUE_DEPTH = Metric("device.queue_depth", "", "Commands enqueued and not finished, mean over the interval")
BUFFER_BYTES = Metric("device.buffer_bytes", "B", "Live buffers that were made or used in the profile, peak")
ALLOCATED = Metric("device.allocated", "B", "Memory that PyTorch's tensors take, peak")
RESERVED = Metric("device.reserved", "B", "Memory that PyTorch has taken from the driver, peak")

# Every tracer gives these: they follow from its records.
FROM_COMMANDS = (BUSY, LAUNCHES, COPY_BANDWIDTH, QUEUE_DEPTH)

# What a driver tells of its device, whoever the vendor.
UTILIZATION = Metric("device.utilization", "%", "Share of the time in which any process ran a kernel")
MEMORY = Metric("device.memory", "B", "Memory in use on the device, by any process")
POWER = Metric("device.power", "W", "Power that the board draws")
TEMPERATURE = Metric("device.temperature", "°C", "Temperature of the chip")
CLOCK = Metric("device.clock", "Hz", "Clock of the compute units")
THROTTLE_POWER, THROTTLE_HEAT, THROTTLE_OTHER = THROTTLES = (
    Metric("device.throttle_power", "%", "100 while the power limit holds the clock down"),
    Metric("device.throttle_heat", "%", "100 while heat holds the clock down"),
    Metric("device.throttle_other", "%", "100 while the power supply or other hardware holds the clock down"),
)

# In place of a device, for series that the user's code reports: progress points, and `gp.counter`.
PROGRESS, USER = "progress", "user"

SETS: dict[str, tuple[str, ...]] = {
    "default": ("device.*", "host.*"),
    "all": ("*",),
    "device": ("device.*",),
    "host": ("host.*",),
    "memory": (
        "*.memory",
        "*.buffer_bytes",
        ALLOCATED.name,
        RESERVED.name,
        "*.page_faults",
        "*.copy_bandwidth",
    ),
    "none": (),
}

# Back ends fill this set. It is not in the default, since it adds many rows a second.
HARDWARE_SET = "hardware"
_MOST_LISTED = 60


def _texts(names: str | Iterable[str]) -> list[str]:
    parts = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(part, str) for part in parts):
        raise TypeError(f"expected names as text or as a list of texts, not {names!r}")
    return parts


def split_names(names: str | Iterable[str]) -> list[str]:
    """The distinct names in a comma-separated text, or in a list of such texts."""
    return list(dict.fromkeys(" ".join(_texts(names)).replace(",", " ").split()))


def _listed(names: Collection[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(list(names)[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def select_metrics(
    wanted: str | Iterable[str] | None,
    known: Iterable[Metric],
    sets: Mapping[str, tuple[str, ...]] = SETS,
    offered: Collection[str] = (),
    groups: Mapping[str, Sequence[str]] | None = None,
) -> list[Metric]:
    """The metrics that set names, metric names and globs stand for, in the order of `known`.

    A set or a glob that matches some of `offered` stands for just those. A group stands for all its
    members, on top of what a set of the same name gives.
    """
    by_name = {metric.name: metric for metric in known}
    members = {name.lower(): names for name, names in (groups or {}).items()}
    set_names = dict.fromkeys([*sets, *(groups or ())])
    choices = f"sets: {_listed(set_names)}; metrics: {_listed(by_name)}"
    parts = ["default"] if wanted is None else _texts(wanted)
    # Users name their own series, with spaces, commas and brackets if they like.
    chosen = {part for part in parts if part in by_name}
    words = split_names(part for part in parts if part not in by_name)
    if not words and not chosen:
        raise ValueError(f"no metric was named; {choices}")
    for word in words:
        key = word.lower()
        patterns = sets.get(key, () if key in members else (key,))
        matches = {name for name in by_name if any(fnmatchcase(name.lower(), p.lower()) for p in patterns)}
        if not matches and key not in sets and key not in members:
            is_cut = max(len(set_names), len(by_name)) > _MOST_LISTED
            close = get_close_matches(word, {*set_names, *by_name}) if is_cut else []
            hint = f" (the closest: {', '.join(close)})" if close else ""
            raise ValueError(f"unknown metric {word!r}{hint}; {choices}")
        chosen.update(members.get(key, ()))
        chosen |= matches.intersection(offered) or matches
    return [metric for name, metric in by_name.items() if name in chosen]

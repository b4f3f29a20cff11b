"""Kernels that had the device to themselves, and whose launch cannot fill it.

Low occupancy alone is no fault: tuned matrix products and attention give it up for registers on purpose.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, share
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import covered, sweep, union
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._analysis.occupancy import Launch, launches_of
from gpuprof_nb._model.collectives import is_collective
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.occupancy import SHARED_MEMORY, WARP
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Compact, Recording
from gpuprof_nb._model.units import format_count, format_duration, format_value

_MOST_USED = 1 / 3
_LEAST_NS = 50_000  # a shorter kernel is mostly its own start and end, which more blocks would not shorten


def _is_small(launch: Launch) -> bool:
    shares = launch.shares()
    return shares is not None and prod(shares) <= _MOST_USED and not is_collective(launch.name)


def _time_alone(commands: Compact, chosen: np.ndarray) -> np.ndarray:
    """For each of the chosen commands, how long no other kernel ran beside it on its device."""
    starts, ends, sites = commands["start_ns"], commands["end_ns"], commands.sites
    alone = np.zeros(len(commands), np.int64)
    for device in sites["device"].iloc[np.unique(commands.site[chosen])].unique():
        own = commands.where(sites["kind"].isin(["kernel"]) & sites["device"].isin([device]))
        since, until = starts[own & (ends != MISSING)], ends[own & (ends != MISSING)]
        parts = [(firsts, np.minimum(until[rows], reach[:-1])) for rows, firsts, reach in sweep(since, until)]
        firsts, lasts = map(np.concatenate, zip(*parts, strict=True))
        shared, own = union(firsts[lasts > firsts], lasts[lasts > firsts]), own & chosen
        alone[own] = ends[own] - starts[own] - covered(*shared, starts[own], ends[own])
    return alone


def _cause(launch: Launch) -> tuple[str, str]:
    """What holds it back most, and the cure."""
    units, shares = launch.resources.multiprocessors or 0, launch.shares()
    assert shares and launch.fit and launch.blocks and launch.threads
    of_units, of_schedulers, of_lanes = shares
    size = f"{format_count(launch.blocks, 'block')} of {format_count(launch.threads, 'thread')}"
    if of_lanes <= min(shares):
        return (
            f"{size}, and a warp has room for {WARP}",
            f"Use blocks of 128 or 256 threads, and always a multiple of {WARP}.",
        )
    if of_schedulers < of_units and launch.blocks > launch.fit.blocks * units:
        shared = format_value(launch.resources.shared_bytes or 0, "B")
        return (
            f"{size}, and with {shared} of {SHARED_MEMORY} each, a multiprocessor holds only "
            + format_count(launch.fit.warps, "warp"),
            "Give each block more threads or less shared memory, so that other warps run while one waits.",
        )
    return (
        f"{size}, for {units} multiprocessors",
        f"In a kernel of your own, split the work into at least {units} blocks of 128 threads or more, and "
        "better several times as many. In a library's, give each call more work: use a larger batch, or "
        "one batched call in place of a loop. Independent calls can also run side by side on streams.",
    )


def find(recording: Recording) -> Iterator[Finding]:
    commands = compact(recording)
    if commands.sites["multiprocessors"].isna().all() or has_holes(missing_from(recording)):
        return
    launches, codes = launches_of(commands.sites)
    is_small = np.array(list(map(_is_small, launches)))[codes]
    if not is_small.any():
        return
    chosen = is_small[commands.site] & (commands["end_ns"] != MISSING)
    chosen &= commands["duration_ns"] >= _LEAST_NS
    alone = _time_alone(commands, chosen)
    if not alone.any():
        return
    # Devices work side by side, so their times do not add up.
    devices = commands.sites["device"].cat.codes.to_numpy(np.int64)[commands.site]
    alone[devices != np.bincount(devices[chosen], alone[chosen]).argmax()] = 0
    of_launch = codes[commands.site]
    times, total = np.bincount(of_launch, alone), int(alone.sum())
    worst = launches[at := int(times.argmax())]
    cause, advice = _cause(worst)
    others = len({one.name for one, own_ns in zip(launches, times, strict=False) if own_ns} - {worst.name})
    evidence = (
        f"{kernel_label(recording, worst.name)} ran alone on {worst.device} "
        f"for {format_duration(times[at])}, {share(times[at], recording)} of the time, and can use at most "
        f"{max(0.01, prod(worst.shares() or ())):.0%} of it: it has {cause}."
    )
    if total > times[at]:
        which = format_count(others, "other kernel") if others else "it at other sizes"
        evidence += f" Such launches of {which} took {format_duration(total - times[at])} more."
    place = heaviest_call(commands, alone * (of_launch == at))
    yield Finding("unfilled device", total, *place, evidence, advice)

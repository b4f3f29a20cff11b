"""Calls that look harmless and make the host wait for the device: reading a value, and a pageable copy.

Until such a wait, the host was ahead of the device by as long as the wait then took. So of the idle time
that follows, that much is the wait's doing.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import CallTree
from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, least_stake_ns, place_of, share
from gpuprof_nb._analysis.findings.idle import IdleTime
from gpuprof_nb._analysis.findings.pytorch.gain import gain
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.framework.tree import NONE, processes, sums
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.intervals import length, union, without
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR
from gpuprof_nb._model.tables import Compact, Recording
from gpuprof_nb._model.units import format_count, format_duration, format_value

PAGEABLE = "pageable copies"
_TINY_BYTES = 1024
_PIN = (
    "Pass pin_memory=True to the DataLoader, and copy with .to(device, non_blocking=True). To overlap the "
    "copy with kernels, make it on a second stream."
)
_MAKE_ON_DEVICE = (
    "The cost is the wait for all queued work, which torch.tensor(value, device=...) has too. Make such a "
    "tensor once before the loop, or on the device with torch.full, torch.zeros or torch.arange."
)
# By the outermost of these operators around the wait.
_READS = {
    "aten::is_nonzero": "a tensor used as a condition",
    "aten::item": ".item()",
    "aten::_local_scalar_dense": ".item()",
    "aten::nonzero": "a mask, or nonzero()",
    "aten::masked_select": "a mask, or nonzero()",
    "aten::to": ".cpu()",
    "aten::copy_": ".cpu()",
}


def _copies(commands: Compact, pattern: str) -> np.ndarray:
    names = commands.sites["name"].cat.categories
    is_named = commands.sites["name"].isin(names[names.str.contains(pattern)])
    return commands.where(is_named & (commands.sites["kind"] == "copy"))


def is_pageable(commands: Compact) -> np.ndarray:
    """Copies to the device. One from the device is a way of reading a value."""
    return _copies(commands, r"HtoD.*Pageable|to device.*pageable")


class _Waits:
    def __init__(self, recording: Recording) -> None:
        self.rows, self.loop = compact(recording, "waits"), loop_of(recording)
        self.start, self.end = self.rows["start_ns"], self.rows["end_ns"]
        self.ns, self.step = self.end - self.start, self.loop.at(processes(self.rows), self.start)
        self.operator = self.loop.tree.operator[self.loop.tree.around(self.rows["thread"], self.start)]

    def for_(self, copies: np.ndarray) -> np.ndarray:
        """Those after the warm-up that belong to the same call as one of these commands."""
        commands, loop = self.loop.tree.commands, self.loop
        before = np.searchsorted(commands["id"], self.rows["id"]) - 1
        chosen = (before >= 0) & copies[before] & ~np.append(loop.is_warm_up, len(loop) > 0)[self.step]
        for field in ("thread", "line"):
            chosen &= commands[field][before] == self.rows[field]
        # A call of `synchronize()` is in no operator.
        return np.asarray(
            chosen & ((self.operator != NONE) | ~np.append(loop.having(OPERATOR), True)[self.step])
        )

    def idle_after(self, chosen: np.ndarray, gaps: IdleTime, lead_ns: np.ndarray) -> np.ndarray:
        """What those waits account for of each gap. `lead_ns` is for each step, and last for none."""
        order = np.argsort(self.end, kind="stable")
        latest = np.append(order, NONE)[np.searchsorted(self.end[order], gaps.until, "right") - 1]
        idle = gaps.unexplained * (np.append(chosen, False)[latest] & (gaps.after >= 0))
        step = np.append(self.step, NONE)[latest] % len(lead_ns)
        covers = np.clip(lead_ns / np.maximum(np.bincount(step, idle, len(lead_ns)), 1), 0, 1)
        return np.asarray((idle * covers[step]).round())

    def by_step(self, steps: np.ndarray, ns: np.ndarray) -> np.ndarray:
        return sums(steps % (len(self.loop) + 1), ns, len(self.loop) + 1)


def hidden(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    waits = _Waits(recording)
    chosen = waits.for_(_copies(compact(recording), "DtoH|to host"))
    lead_ns = waits.by_step(waits.step, waits.ns * chosen)
    if not (total := gaps.take_if_notable(waits.idle_after(chosen, gaps, lead_ns))):
        return
    sites = waits.rows.sites
    lines = codes_of(sites["file"], sites["line"])[0][waits.rows.site]
    worst = np.flatnonzero(chosen & (lines == np.bincount(lines, waits.ns * chosen).argmax()))
    row = max(worst.tolist(), key=lambda one: (waits.operator[one] != NONE, waits.ns[one]))
    yield Finding(
        "hidden synchronisation",
        total,
        *place_of(sites, waits.rows.site[row]),
        f"Reading values from the device made the host wait {format_count(chosen.sum(), 'time')}, most of "
        f"all for {_cause(recording, waits, row)}. The host lost its lead, and the device then idled "
        f"{format_duration(total)}, {share(total, recording)} of the time."
        + gain(recording, total, "Without those waits"),
        "Keep the value on the device, as in `total += loss.detach()`, and read or print it only every so "
        "many steps. For a condition or a mask, use torch.where.",
    )


def _cause(recording: Recording, waits: _Waits, row: int) -> str:
    calls, tree = CallTree(recording), waits.loop.tree
    node, frames = int(calls.nodes(waits.rows.sites["stack"])[waits.rows.site[row]]), []
    while node != NONE:
        frames.append(node)
        node = calls.parents[node]
    stack = recording.stacks.iloc[frames]
    if stack["function"].isin(["Tensor.__repr__", "Tensor.__format__", "__repr__", "__format__"]).any():
        return "printing a tensor"
    cause, span = None, waits.operator[row]
    while span != NONE:
        cause, span = _READS.get(tree.sites["name"].iloc[tree.site[span]], cause), tree.parents[span]
    call = next(iter(stack["call"][stack["is_users"]]), None)
    return cause or ("a copy to the host" if pd.isna(call) else shorten(call))


def pageable(recording: Recording, gaps: IdleTime) -> Iterator[Finding]:
    commands, loop = compact(recording), loop_of(recording)
    if not (copies := is_pageable(commands)).any():
        return
    copies &= ~np.append(loop.is_warm_up, len(loop) > 0)[loop.of_commands]  # such as `model.to(device)`
    starts, ends, waits = commands["start_ns"], commands["end_ns"], _Waits(recording)
    kernels = commands.where(commands.sites["kind"] == "kernel")
    alone_ns = length(*without(union(starts[copies], ends[copies]), union(starts[kernels], ends[kernels])))
    chosen, own_ns = waits.for_(copies), loop.tree.device_ns * copies
    lead_ns = waits.by_step(waits.step, waits.ns * chosen) - waits.by_step(loop.of_commands, own_ns)
    idle = waits.idle_after(chosen, gaps, lead_ns)
    if alone_ns + idle.sum() < least_stake_ns(recording):
        return
    total = alone_ns + (idle_ns := int(gaps.take(idle).sum()))
    sizes, moved = commands["bytes"][copies], ""
    are_known = bool((sizes != MISSING).all())
    are_tiny = are_known and sizes.max(initial=0) <= _TINY_BYTES
    if are_tiny:
        moved = f", with at most {format_value(sizes.max(initial=0), 'B')} each time"
    elif are_known and own_ns.any():
        moved = f", at {format_value(1e9 * sizes.sum() / own_ns.sum(), 'B/s')}"
    yield Finding(
        PAGEABLE,
        total,
        *heaviest_call(commands, own_ns + copies),
        f"Data went to the device from pageable memory {format_count(copies.sum(), 'time')}{moved}. No "
        f"kernel ran for {format_duration(alone_ns)} of the copying"
        + (f", or for {format_duration(idle_ns)} after the host had waited for it" if idle_ns else "")
        + f": {share(total, recording)} of the time."
        + gain(recording, total, "With the copies hidden behind kernels"),
        _MAKE_ON_DEVICE if are_tiny else _PIN,
    )

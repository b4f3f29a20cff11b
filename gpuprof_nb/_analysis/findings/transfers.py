"""Copies between the host and a device that cost more than the kernels, or that could run beside them."""

import re
from collections.abc import Iterator

import numpy as np

from gpuprof_nb._analysis.findings.common import Finding, heaviest_call, share
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import Intervals, covered, length, union
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Compact, Recording
from gpuprof_nb._model.units import format_duration, format_value

_WITH_HOST = re.compile(r"host|HtoD|DtoH|^copy to device", re.IGNORECASE)
_FEWEST_TURNS = 4
_SOME_OVERLAP = 0.1
_OVERLAP = (
    "If the chunks are independent, copy the next one on a second queue, without blocking, while this one is "
    "computed."
)
_PREFETCH = (
    "These are migrations of unified memory. Start them early with cudaMemPrefetchAsync on a second stream."
)


def find(recording: Recording) -> Iterator[Finding]:
    if has_holes(missing_from(recording)):  # missing kernels may have outlasted the copies, or hidden them
        return
    commands = compact(recording)
    sites, starts, ends = commands.sites, commands["start_ns"], commands["end_ns"]
    names = [name for name in sites["name"].cat.categories if _WITH_HOST.search(name)]
    is_transfer = (sites["kind"] == "copy") & sites["name"].isin(names)
    for device in sites["device"][is_transfer].unique():
        mine, timed = sites["device"] == device, ends != MISSING
        kernels = commands.where(mine & (sites["kind"] == "kernel"))
        copies = np.flatnonzero(commands.where(mine & is_transfer) & timed)
        if len(copies) and not (kernels & ~timed).any():
            yield from _on_one_device(recording, commands.take(copies), union(starts[kernels], ends[kernels]))


def _turns(copying: Intervals, computing: Intervals) -> tuple[int, int]:
    """How often copies stand between kernels, and how much of them the kernels just before could hide."""
    following = np.searchsorted(computing[0], copying[0])
    alone = copying[1] - copying[0] - covered(*computing, *copying)
    inner = (following > 0) & (following < len(computing[0]))
    gaps, turn = np.unique(following[inner], return_inverse=True)
    kernels_before = np.diff(np.cumsum(computing[1] - computing[0])[gaps - 1], prepend=0)
    return len(gaps), int(np.minimum(np.bincount(turn, alone[inner], len(gaps)), kernels_before).sum())


def _on_one_device(recording: Recording, copies: Compact, computing: Intervals) -> Iterator[Finding]:
    starts, ends = copies["start_ns"], copies["end_ns"]
    copy_ns, kernel_ns = length(starts, ends), int(computing[1].sum() - computing[0].sum())
    overlap_ns = int(covered(*computing, *union(starts, ends)).sum())
    place = heaviest_call(copies, ends - starts - covered(*computing, starts, ends))
    if copy_ns > kernel_ns > 0:
        moved = ""
        if ((sizes := copies["bytes"]) != MISSING).all():
            size = int(sizes.sum())
            moved = f" They moved {format_value(size, 'B')} at {format_value(1e9 * size / copy_ns, 'B/s')}."
        yield Finding(
            "transfer-bound",
            copy_ns - overlap_ns,
            *place,
            f"Copies to and from the host took {format_duration(copy_ns)}, {share(copy_ns, recording)} of "
            f"the time, against {format_duration(kernel_ns)} for all kernels.{moved}",
            "Keep data on the device between steps, and copy back only what you need.",
        )
    turns, hidden_ns = _turns(union(starts, ends), computing)
    if turns >= _FEWEST_TURNS and overlap_ns < _SOME_OVERLAP * min(copy_ns, kernel_ns):
        overlap = f"overlapped for only {format_duration(overlap_ns)}" if overlap_ns else "never overlapped"
        yield Finding(
            "copies could overlap",
            hidden_ns,
            *place,
            f"Copies ({format_duration(copy_ns)}) and kernels ({format_duration(kernel_ns)}) took turns "
            f"{turns:,} times, and {overlap}.",
            _PREFETCH
            if copies.sites["name"][copies.counts > 0].str.endswith("(migration)").all()
            else _OVERLAP,
        )

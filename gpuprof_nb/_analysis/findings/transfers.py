"""Copies between the host and a device that cost more than the kernels, or that could run beside them."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.findings.common import Finding, heaviest_place, share
from gpuprof_nb._analysis.intervals import covered, length, union
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_duration, format_value

_WITH_HOST = re.compile(r"host|HtoD|DtoH|^copy to device", re.IGNORECASE)
_FEWEST_TURNS = 4
_SOME_OVERLAP = 0.1
_Intervals = tuple[np.ndarray, np.ndarray]


def find(recording: Recording) -> Iterator[Finding]:
    if has_holes(missing_from(recording)):  # missing kernels may have outlasted the copies, or hidden them
        return
    commands = recording.commands
    names = [name for name in commands["name"].cat.categories if _WITH_HOST.search(name)]
    is_transfer = (commands["kind"] == "copy") & commands["name"].isin(names) & commands["end_ns"].notna()
    columns = ["start_ns", "end_ns", "bytes", "file", "line"]
    for device in commands["device"][is_transfer].unique():
        mine = commands["device"] == device
        kernels = commands.loc[mine & (commands["kind"] == "kernel"), columns[:2]]
        if not kernels["end_ns"].isna().any():
            yield from _on_one_device(recording, commands.loc[mine & is_transfer, columns], kernels)


def _turns(copying: _Intervals, computing: _Intervals) -> tuple[int, int]:
    """How often copies stand between kernels, and how much of them the kernels just before could hide."""
    following = np.searchsorted(computing[0], copying[0])
    alone = copying[1] - copying[0] - covered(*computing, *copying)
    inner = (following > 0) & (following < len(computing[0]))
    gaps, turn = np.unique(following[inner], return_inverse=True)
    kernels_before = np.diff(np.cumsum(computing[1] - computing[0])[gaps - 1], prepend=0)
    return len(gaps), int(np.minimum(np.bincount(turn, alone[inner], len(gaps)), kernels_before).sum())


def _on_one_device(recording: Recording, copies: pd.DataFrame, kernels: pd.DataFrame) -> Iterator[Finding]:
    starts, ends = plain(copies["start_ns"]), plain(copies["end_ns"])
    computing = union(plain(kernels["start_ns"]), plain(kernels["end_ns"]))
    copy_ns, kernel_ns = length(starts, ends), length(*computing)
    overlap_ns = int(covered(*computing, *union(starts, ends)).sum())
    place = heaviest_place(copies, ends - starts - covered(*computing, starts, ends))
    if copy_ns > kernel_ns:
        moved = ""
        if not copies["bytes"].isna().any():
            size = int(copies["bytes"].sum())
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
            "If the chunks are independent, copy the next one on a second queue, without blocking, while "
            "this one is computed.",
        )

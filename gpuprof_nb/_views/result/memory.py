"""Memory as tables of text: the lines behind each device's peak, and what holds memory by name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from gpuprof_nb._analysis.memory import at_peak
from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._model.holders import CACHE, INSIDE, LAST_TRACEBACK, UNNAMED, Holder
from gpuprof_nb._model.records import CACHED, EARLIER, SMALL_SAMPLED, TENSOR
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.units import format_count, format_duration, format_value

_MOST_ROWS, _MOST_DEVICES, _LONGEST_CODE, _LEAST_BYTES = 10, 8, 60, 1_000_000
_SAMPLED = "Once memory had stopped rising, tensors under 64 kB were followed only in a sample of the time."
_CURES = {
    r"Out\[(\d+)\]": r"The notebook keeps cells' outputs. %xdel _\1 deletes Out[\1], and every variable "
    "that is the same object.",
    LAST_TRACEBACK: "The last error keeps its functions' variables. To free them, run "
    "traceback.clear_frames(sys.last_traceback).",
    r".*\.grad_fn$": "A tensor with a grad_fn keeps its graph. Store its .detach() or its .item().",
    re.escape(UNNAMED): f"{UNNAMED} is held by a library or another thread, or is waiting for gc.collect().",
    re.escape(INSIDE): f"{INSIDE} is allocated, but to no tensor that Python sees. Workspaces are in it.",
    re.escape(CACHE): f"{CACHE} is reserved and unused. torch.cuda.empty_cache() gives back what it can.",
}


class Section(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int  # how many of the columns are words, and not figures
    remarks: list[str]
    is_notable: bool = True  # a result that has no tabs shows only these


def _size(size: int) -> str:
    return format_value(size, "B")


def _rest(sizes: list[int], noun: str) -> list[str]:
    return [f"and {_size(sum(sizes))} in {format_count(len(sizes), noun)}"] if sizes else []


def holders_section(holders: Sequence[Holder], title: str, most: int = _MOST_ROWS) -> Section:
    totals = Counter[str]()
    for one in holders:
        totals[one.device] += one.bytes
    amounts = ", ".join(f"{_size(size)} on {device}" for device, size in totals.most_common())
    rows = [
        (holder, others or "", device, f"{arrays:,}" if arrays else "", _size(size))
        for holder, device, size, arrays, others in holders[:most]
    ]
    large = [one for one in holders[:most] if one.bytes * 100 >= totals[one.device]]
    names = [name for one in large for name in (one.holder, *(one.also_held_by or "").split(", "))]
    remarks = _rest([one.bytes for one in holders[most:]], "more row")
    for pattern, cure in _CURES.items():
        remarks += [found.expand(cure) for name in names if (found := re.match(pattern, name))][:1]
    headings = ("holder", "also held by", "device", "arrays", "size")
    return Section(f"{title}: {amounts or 'no device array'}", headings, rows, 3, remarks)


def _peak_section(recording: Recording, device: str, peak: pd.DataFrame) -> Section:
    alive = rows_of(peak.loc[peak["kind"] != CACHED, ["kind", "file", "line", "within", "bytes"]])
    total, reserved = sum(size for *_, size in alive), int(peak["bytes"].sum())
    title = f"Peak memory on {device}: {_size(total)} allocated"
    title += f" of {_size(reserved)} reserved" * (reserved > total)
    places = [(file, line) for _, file, line, *_ in alive[:_MOST_ROWS]]
    # A notebook saves this, so like any file for others it has no strings or comments.
    sources = {
        file: excerpt(recording.source_of(file), {line for own, line in places if own == file and line})
        for file in {file for file, _ in places if file}
    }
    rows = [
        (
            recording.place_text(file, line)
            or ("before the profile" if kind == EARLIER else "no line of yours"),
            (code or "")[:_LONGEST_CODE],
            within or "",
            _size(size),
            f"{size / total:.0%}",
        )
        for (kind, file, line, within, size), code in zip(
            alive, replace(recording, sources=sources).code_at(places), strict=False
        )
    ]
    remarks = _rest([size for *_, size in alive[_MOST_ROWS:]], "more line")
    if (peak["kind"] == TENSOR).any() and device.rpartition("/")[2] == "cpu":
        remarks.append("On the CPU, this leaves out tensors from before the profile.")
        remarks += [_SAMPLED] * bool(recording.stats.get(SMALL_SAMPLED))
    return Section(
        f"{title}, at {format_duration(peak['time_ns'].iloc[0])}",
        ("allocated at", "code", "within", "size", "share"),
        rows,
        3,
        remarks,
        total >= _LEAST_BYTES or recording.holders is not None,
    )


def sections(recording: Recording) -> list[Section]:
    found = []
    if recording.holders is not None:
        found.append(holders_section(recording.holders, "Out of memory. Held after the error"))
    if recording.tables.size("allocations"):
        table = at_peak(recording)
        for device in table["device"].unique()[:_MOST_DEVICES]:
            found.append(_peak_section(recording, device, table[table["device"] == device]))
    return found


def notable(found: Iterable[Section]) -> list[Section]:
    return [one for one in found if one.is_notable]

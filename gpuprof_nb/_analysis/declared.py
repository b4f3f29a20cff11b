"""The work that regions declared, and the device time that it took."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis import intervals
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.regions import parent_rows, subtree_sums, with_descendants
from gpuprof_nb._capture.points.calls import cut_short_note
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count

_NOTABLE_TRANSFERS = 0.1


class Work(NamedTuple):
    """The passes through regions of one name that declared the same kinds of figure, on the same devices."""

    name: str
    devices: tuple[str, ...]
    passes: int
    flops: float | None
    bytes: float | None
    device_ns: int | None
    notes: list[str]
    is_declared: bool = True  # or else it is an operator's


def _declaring(regions: pd.DataFrame) -> np.ndarray:
    return np.asarray(regions["flops"].notna() | regions["bytes"].notna())


def devices_of_declared_work(recording: Recording) -> list[str]:
    """Perhaps more than those: it must be quick."""
    if not (_declaring(recording.regions).any() or recording.tables.size("spans")):
        return []
    return list(recording.commands["device"].dropna().unique())


class _Tree:
    def __init__(self, recording: Recording) -> None:
        regions, commands = recording.regions, recording.commands
        # A marker or a barrier does no work, and may span the work of other regions.
        commands = commands[commands["kind"] != "other"]
        rows = rows_by_id(plain(regions["id"]), plain(commands["region"]))
        self.strays = commands[(rows < 0) & (commands["kind"] == "kernel")]
        self.regions, self.profile_notes = regions, recording.notes
        commands, self.region_of = commands[rows >= 0], rows[rows >= 0]
        self.parents = parent_rows(regions)
        self.starts, self.ends = plain(commands["start_ns"]), plain(commands["end_ns"])
        self.is_kernel = np.asarray(commands["kind"] == "kernel")
        self.flops, self.bytes = (regions[c].to_numpy(float, na_value=np.nan) for c in ("flops", "bytes"))
        devices = commands["device"].astype("string").fillna("unknown")
        self.devices = sorted(devices.unique())
        uses = [self._holding(np.asarray(devices == device)) for device in self.devices]
        # A row for each region: whether it declared each figure, then whether it used each device.
        self.traits = np.column_stack([~np.isnan(self.flops), ~np.isnan(self.bytes), *uses])
        self.faults = {
            "still open": np.asarray(regions["end_ns"].isna()),
            "no device command was enqueued": ~self._holding(np.ones(len(commands), bool)),
            "it declares flops, but launched no kernel": (self.flops > 0) & ~self._holding(self.is_kernel),
            "a command had not finished, or has no times": self._holding(
                (self.starts == MISSING) | (self.ends == MISSING)
            ),
        }

    def _holding(self, commands: np.ndarray) -> np.ndarray:
        """The regions that have one of these commands, at any depth."""
        counts = np.bincount(self.region_of[commands], minlength=len(self.parents))
        return np.asarray(subtree_sums(counts.astype(float), self.parents) > 0)

    def work(self, name: str, chosen: np.ndarray) -> Iterator[Work]:
        # In a recursion, the outermost pass has declared the work of those inside it.
        within = np.append(with_descendants(chosen, self.parents), False)[self.parents]
        passes, left_out = np.flatnonzero(chosen & ~within), []
        for fault, has_it in self.faults.items():
            if count := int(has_it[passes].sum()):
                passes = passes[~has_it[passes]]
                left_out.append(f"{count:,} {'pass' if count == 1 else 'passes'} left out: {fault}.")
        if not len(passes):
            yield Work(name, (), 0, None, None, None, left_out)
            return
        kinds, kind_of_pass = np.unique(self.traits[passes], axis=0, return_inverse=True)
        for kind in np.argsort([passes[kind_of_pass.ravel() == k][0] for k in range(len(kinds))]):
            yield self._summed(name, passes[kind_of_pass.ravel() == kind], left_out)
            left_out = []

    def _strays_during(self, passes: np.ndarray, devices: tuple[str, ...]) -> int:
        times = plain(self.strays.loc[self.strays["device"].isin(devices), "enqueued_ns"])
        spans = intervals.union(*(plain(self.regions[edge])[passes] for edge in ("start_ns", "end_ns")))
        times = times[times != MISSING]
        return int(np.count_nonzero(intervals.covered(*spans, times, times + 1)))

    def _summed(self, name: str, passes: np.ndarray, notes: list[str]) -> Work:
        chosen = np.zeros(len(self.parents), bool)
        chosen[passes] = True
        own = with_descendants(chosen, self.parents)[self.region_of]
        # A union, since commands that overlap share the device.
        device_ns = intervals.length(self.starts[own], self.ends[own])
        kernel_ns = intervals.length(self.starts[own & self.is_kernel], self.ends[own & self.is_kernel])
        if device_ns - kernel_ns > _NOTABLE_TRANSFERS * device_ns:
            notes = [
                *notes,
                f"Copies, fills and maps take {1 - kernel_ns / device_ns:.0%} of its device time.",
            ]
        has_flops, has_bytes, *uses = self.traits[passes[0]]
        devices = tuple(device for device, used in zip(self.devices, uses, strict=True) if used)
        if strays := self._strays_during(passes, devices):
            notes = [
                *notes,
                f"Meanwhile other threads launched {format_count(strays, 'kernel')} in no region, whose time "
                "is left out. A new thread is in no region until it enters one itself.",
            ]
        if cut_short_note(name) in self.profile_notes:
            notes = [*notes, cut_short_note(name)]
        return Work(
            name,
            devices,
            len(passes),
            float(self.flops[passes].sum()) if has_flops else None,
            float(self.bytes[passes].sum()) if has_bytes else None,
            device_ns,
            notes,
        )


def declared_work(recording: Recording) -> list[Work]:
    """In the order of the names' first passes."""
    declaring, names = _declaring(recording.regions), recording.regions["name"]
    if not declaring.any():
        return []
    tree, codes = _Tree(recording), names.cat.codes.to_numpy()
    found = [
        work
        for code in pd.unique(codes[declaring & (codes >= 0)])
        for work in tree.work(names.cat.categories[code], declaring & (codes == code))
    ]
    if has_holes(missing_from(recording)):
        lost = recording.dropped.get("commands")
        fault = f"lost {format_count(lost, 'command')}" if lost else "is partial"
        note = f"The profile {fault}, so this time may be too short."
        found = [work._replace(notes=[*work.notes, note]) if work.passes else work for work in found]
    return found

"""A worker that is slow at the same work, and work that is shared out unevenly."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.cluster.busy import Busy, BusyIntervals, task_rows
from gpuprof_nb._analysis.cluster.labelling import positions
from gpuprof_nb._analysis.findings.common import Finding, heaviest_place, least_stake_ns, share
from gpuprof_nb._analysis.findings.slow_side import SLOW_DEVICE, Side, slow_side, time_within
from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._model.missing import missing_from
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import NOTEBOOK, capital, listed, titled

_SLOW, _UNEVEN, _FEWEST_CALLS = 1.5, 1.25, 3
_PRESENT = 0.8  # of the time from the first work to the last
# In these a rank mostly waits for the others, so the straggler's are the shortest.
_COLLECTIVE = re.compile(r"[nr]ccl|oneccl|all_?(reduce|gather|to_?all)|reduce_?scatter", re.IGNORECASE)


def find(recording: Recording) -> Iterator[Finding]:
    workers = recording.workers
    if len(workers) < 2:
        return
    commands = recording.commands
    names = [name for name in commands["name"].cat.categories if _COLLECTIVE.search(name)]
    kernels = commands[(commands["kind"] == "kernel") & ~commands["name"].isin(names)]
    kernels = kernels[kernels["end_ns"].notna()]
    work, noun = task_rows(recording), "task"
    if work.empty:
        work, noun = kernels, "kernel"
    if work.empty:
        work, noun = recording.regions[recording.regions["parent"].isna()], "region"
    work = work[work["end_ns"].notna() & (work["worker"] != NOTEBOOK)]
    if len(work):
        yield from _Workers(recording, work, noun, kernels).findings()


def _usual(medians: "pd.Series[float]") -> np.ndarray:
    """For each value, the median of the others."""
    values = medians.to_numpy()
    if len(values) < 2:
        return np.full(len(values), np.nan)
    ordered, rank = np.sort(values), np.argsort(np.argsort(values))
    low, high = (len(values) - 2) // 2, (len(values) - 1) // 2
    return np.asarray((ordered[low + (rank <= low)] + ordered[high + (rank <= high)]) / 2)


def _paces(rows: pd.DataFrame, lengths: np.ndarray) -> pd.DataFrame:
    """For each worker and kind of work. Medians, so that a warm-up or one large input makes no straggler."""
    kinds, _ = codes_of(*(rows[column] for column in ("name", "global_size") if column in rows))
    spans = pd.DataFrame({"kind": kinds, "worker": positions(rows), "row": np.arange(len(rows))})
    groups = spans.assign(ns=lengths).groupby(["kind", "worker"])
    paces = groups.agg(row=("row", "first"), calls=("ns", "size"), median=("ns", "median")).reset_index()
    paces = paces[paces["calls"] >= _FEWEST_CALLS]
    paces = paces.assign(usual=paces.groupby("kind")["median"].transform(_usual)).dropna()
    return paces.assign(ns=paces["calls"] * paces["median"], usual_ns=paces["calls"] * paces["usual"])


class _Workers:
    def __init__(self, recording: Recording, work: pd.DataFrame, noun: str, kernels: pd.DataFrame) -> None:
        self._recording, self._work, self._noun, self._kernels = recording, work, noun, kernels
        workers, self._intervals = recording.workers, BusyIntervals.of(work)
        self._names: list[str] = workers["worker"].tolist()
        count = len(workers)
        # Medians need only some of the work. Totals need all of it.
        self._knows_totals = not missing_from(recording)
        self._slots = np.maximum(plain(workers["threads"]), 1)
        # How long each was occupied: its tasks share its threads, and its kernels may overlap.
        self._load = self._intervals.totals(count) / self._slots
        if noun != "task":
            self._load = Busy(self._intervals).totals(count).astype(float)
        first, last = self._intervals.start.min(), self._intervals.end.max()
        there = np.minimum(plain(workers["end_ns"]), last) - np.maximum(plain(workers["start_ns"]), first)
        is_worker = np.asarray(workers["worker"] != NOTEBOOK)
        self._present = np.flatnonzero(is_worker & (there >= _PRESENT * (last - first)))

    def findings(self) -> Iterator[Finding]:
        paces = _paces(self._work, plain(self._work["end_ns"]) - plain(self._work["start_ns"]))
        count = len(self._names)
        taken, usual = (np.bincount(paces["worker"], paces[column], count) for column in ("ns", "usual_ns"))
        is_slow = (usual > 0) & (taken >= _SLOW * usual)
        excess = np.minimum(np.where(is_slow, taken - usual, 0) / self._slots, self._load)
        slow = np.flatnonzero(excess >= least_stake_ns(self._recording))
        if len(slow):
            yield self._straggler(slow[np.argsort(-excess[slow], kind="stable")], excess, paces)
        if self._knows_totals:
            yield from self._imbalance(self._load, np.setdiff1d(self._present, slow))

    def _place(self, worker: int) -> Place:
        own = self._kernels[positions(self._kernels) == worker]
        return heaviest_place(own, plain(own["duration_ns"])) if len(own) else (None, None)

    def _straggler(self, slow: np.ndarray, excess: np.ndarray, paces: pd.DataFrame) -> Finding:
        worst = int(slow[0])
        own = paces[paces["worker"] == worst]
        kind = own.iloc[int((own["ns"] - own["usual_ns"]).to_numpy().argmax())]
        name = kernel_label(self._recording, str(self._work["name"].iloc[int(kind["row"])]))
        evidence = (
            f"On {titled(self._names[worst])}, the {self._noun} {name} took a median of "
            f"{format_duration(kind['median'])} over {format_count(int(kind['calls']), 'run')}, against "
            f"{format_duration(kind['usual'])} on the others."
        )
        side = self._slow_side(worst, own)
        evidence += side.evidence
        if len(slow) > 1:
            evidence += f" Also slow: {listed([self._names[one] for one in slow[1:]])}."
        # The run waits for it, or else the others took over its work, and all share the loss.
        stake = max(self._load.max() - (self._load - excess).max(), excess.sum() / max(2, len(self._present)))
        known_stake = (
            round(stake) if self._knows_totals and stake >= least_stake_ns(self._recording) else None
        )
        place = self._place(worst) if side.is_in_kernels else (None, None)
        return Finding("straggler", known_stake, *place, evidence, side.advice)

    def _slow_side(self, worker: int, own: pd.DataFrame) -> Side:
        if self._noun == "kernel":
            return Side("", SLOW_DEVICE, True)

        def compared(rows: pd.DataFrame, when: str) -> tuple[float, float]:
            paces = _paces(self._work, time_within(self._work, rows, when))
            paces = paces[paces["worker"] == worker]
            return paces["ns"].sum(), paces["usual_ns"].sum()

        kernels, waits = compared(self._kernels, "enqueued_ns"), compared(self._recording.waits, "start_ns")
        return slow_side(own["ns"].sum() - own["usual_ns"].sum(), kernels, waits)

    def _imbalance(self, load: np.ndarray, among: np.ndarray) -> Iterator[Finding]:
        if len(among) < 2:
            return
        most, least = (int(among[pick(load[among])]) for pick in (np.argmax, np.argmin))
        mean = float(np.average(load[among], weights=self._slots[among]))
        if load[most] < _UNEVEN * mean:
            return
        counts = np.bincount(self._intervals.worker, None, len(load))
        lengths = np.where(self._intervals.worker == most, self._intervals.end - self._intervals.start, 0)
        evidence = (
            f"{capital(titled(self._names[most]))} worked for {format_duration(load[most])}, "
            f"{share(load[most], self._recording)} of the time, on {format_count(counts[most], self._noun)}. "
            f"The mean was {format_duration(mean)}, and {titled(self._names[least])} worked for "
            f"{format_duration(load[least])}."
        )
        advice = "Give each rank the same amount of work."
        if self._noun == "task":
            advice = "Make more and smaller tasks, spread their inputs, and do not pin them to workers."
        if lengths.max() > load[most] / 2:
            name = kernel_label(self._recording, str(self._work["name"].iloc[int(lengths.argmax())]))
            evidence += f" One {self._noun}, {name}, took {format_duration(lengths.max())}."
            advice = f"Split that {self._noun}, or the input that makes it long, so that others can share it."
        yield Finding("imbalance", round(load[most] - mean), *self._place(most), evidence, advice)

"""How much work each of two runs holds, and the part of it to compare."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.steps import steps
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.idle import users_time
from gpuprof_nb._analysis.intervals import Intervals, holding, union
from gpuprof_nb._analysis.selection import between
from gpuprof_nb._analysis.verdicts import warm_up_of
from gpuprof_nb._model.missing import OWN_SPANS, own_spans
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import REPEAT_REGION, STEP, STEP_POINT
from gpuprof_nb._model.tables import Recording, plain

RUN, CALL = "run", "call"
_MOST_OF_IT, _ALIKE = 0.8, 0.1
_NONE: Intervals = (np.empty(0, np.int64), np.empty(0, np.int64))


class Work(NamedTuple):
    """A run's way through its units of work."""

    times: np.ndarray  # when it began, and when each part was done
    done: np.ndarray  # units by then
    amount: float  # in the whole run, with any warm-up
    others: Intervals = _NONE  # time that went to another kind of work

    @property
    def units(self) -> float:
        return float(self.done[-1] - self.done[0])

    def edges(self, pieces: int) -> np.ndarray:
        """The times that cut it into equal amounts."""
        wanted = np.linspace(self.done[0], self.done[-1], pieces + 1)
        return np.asarray(np.interp(wanted, self.done, self.times).round(), np.int64)

    def settled(self) -> "Work":
        first = warm_up_of(np.diff(self.times) / np.diff(self.done))
        return self._replace(times=self.times[first:], done=self.done[first:])

    def part_of(self, recording: Recording) -> Recording:
        left_out = [*own_spans(recording), *np.column_stack(self.others).tolist()]
        part = between(recording, int(self.times[0]), int(self.times[-1]))
        part = replace(part, stats=part.stats | {OWN_SPANS: left_out})
        commands = compact(part)
        middles = (commands["start_ns"] + commands["end_ns"]) // 2
        return part.with_tables(commands=commands.take(holding(*users_time(part), middles) >= 0))


class Units(NamedTuple):
    name: str
    before: Work
    after: Work

    @property
    def differ(self) -> bool:
        return self.before.amount != self.after.amount


def _once_finished(recording: Recording, times: np.ndarray) -> np.ndarray:
    """The host may be far ahead. A unit is done when the commands that were enqueued for it are."""
    commands = compact(recording)
    enqueued = np.where(commands["enqueued_ns"] == MISSING, commands["start_ns"], commands["enqueued_ns"])
    latest = np.append(times, 0)
    np.maximum.at(latest, np.searchsorted(times, enqueued, "right"), commands["end_ns"])
    return np.minimum(np.maximum.accumulate(latest[:-1]), recording.duration_ns)


def _of_spans(recording: Recording, rows: pd.DataFrame, others: Intervals = _NONE) -> Work | None:
    if (rows := rows[rows["end_ns"].notna()]).empty:
        return None
    times = np.append(plain(rows["start_ns"]).min(), np.sort(plain(rows["end_ns"])))
    return Work(_once_finished(recording, times), np.arange(len(times)), len(rows), others).settled()


def runs_of(recording: Recording) -> Work | None:
    return _of_spans(recording, recording.regions[recording.regions["name"] == REPEAT_REGION])


def _whole(recording: Recording) -> Work:
    return Work(np.array([0, recording.duration_ns]), np.arange(2), 1)


def _of_marks(recording: Recording, name: str) -> Work | None:
    marks = recording.marks[(recording.marks["name"] == name) & (recording.marks["count"] > 0)]
    if len(marks) < 2:
        return None
    done = plain(marks["count"]).astype(float).cumsum()
    return Work(_once_finished(recording, plain(marks["time_ns"])), done, float(done[-1])).settled()


def main_kind(recording: Recording) -> str | None:
    """The kind of step that took longest."""
    table = steps(recording)
    return (
        None
        if table.empty
        else str((table["end_ns"] - table["start_ns"]).groupby(table["kind"]).sum().idxmax())
    )


def usual_steps(table: pd.DataFrame, kind: str | None) -> "pd.Series[bool]":
    """Of that kind, and not slowed by the recording of their operators."""
    chosen = table["kind"] == kind
    unslowed = chosen & ~table["sampled"] & ~table["warm_up"]
    return unslowed if unslowed.any() else chosen


def _of_steps(recording: Recording, kind: str | None) -> Work | None:
    table = steps(recording)
    if "worker" in table and len(table):  # ranks take each step together
        table = table[table["worker"] == table["worker"].iloc[0]]
    others = table[~(usual := usual_steps(table, kind))]
    work = _of_spans(recording, table[usual], union(plain(others["start_ns"]), plain(others["end_ns"])))
    return work and work._replace(amount=int((table["kind"] == kind).sum()))


def declared_units(before: Recording, after: Recording) -> Units | None:
    """Runs of `--repeat`, the user's progress point or a framework's steps: the first that both have."""
    pair = before, after
    found: list[tuple[str, list[Work | None]]] = []
    if any(runs := [runs_of(one) for one in pair]):
        found.append((RUN, [own or _whole(one) for own, one in zip(runs, pair, strict=True)]))
    points = before.marks["name"].value_counts()
    shared = set(after.marks["name"].unique()) - {STEP_POINT}
    found += [(name, [_of_marks(one, name) for one in pair]) for name in points.index if name in shared][:1]
    if kind := main_kind(before):
        found.append((STEP, [_of_steps(one, kind) for one in pair]))
    for name, (old, new) in found:
        if old and new and old.times[-1] > old.times[0] and new.times[-1] > new.times[0]:
            return Units(name, old, new)
    return None


def by_commands(recording: Recording) -> Work | None:
    """Each kernel as a unit, or each command where there are none."""
    commands = compact(recording)
    timed, is_kernel = commands["end_ns"] != MISSING, commands.where(commands.sites["kind"] == "kernel")
    if not (rows := timed & is_kernel if is_kernel.any() else timed).any():
        return None
    times = np.append(commands["start_ns"][rows].min(), np.sort(commands["end_ns"][rows]))
    return Work(np.clip(times, 0, recording.duration_ns), np.arange(len(times)), int(rows.sum()))


def _kernels_by_size(recording: Recording) -> pd.DataFrame:
    commands = compact(recording)
    sites = commands.sites.assign(calls=commands.counts, ns=commands.sums("duration_ns")[1])
    sites = sites[sites["kind"] == "kernel"]
    keys = sites["name"].astype(str) + sites["global_size"].astype(str).fillna("")
    return sites[["calls", "ns"]].groupby(keys).sum()


def inferred_units(before: Recording, after: Recording) -> Units | None:
    """Calls, where the same kernels at the same sizes ran more or less often, all in one proportion."""
    old, new = _kernels_by_size(before).align(_kernels_by_size(after), fill_value=0)
    works = by_commands(before), by_commands(after)
    if not (works[0] and works[1] and old["ns"].sum() and new["ns"].sum()):
        return None
    factor = new["calls"].sum() / old["calls"].sum()
    expected = factor * old["calls"]
    # A window may cut one pass of a loop in two.
    follows = (new["calls"] - expected).abs() <= np.maximum(_ALIKE * expected, 1)
    follows &= (old["calls"] > 0) & (new["calls"] > 0)
    changed = (new["calls"] - old["calls"]) * (factor - 1) > 0
    if all((one[follows & changed].sum() >= _MOST_OF_IT * one.sum()).all() for one in (old, new)):
        return Units(CALL, works[0], works[1])
    return None

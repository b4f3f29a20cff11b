"""The steps of a loop, their phases, and which of them are warm-up."""

from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.tree import NONE, nearest, processes, span_tree, sums
from gpuprof_nb._analysis.intervals import Intervals, covered, holding, union
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import MODULE, OPERATOR, PHASE, PHASES, STEP
from gpuprof_nb._model.tables import Recording, nullable, table

_SLOW = 1.5  # times a usual step


class Loop:
    """Its arrays are by step, in order of time."""

    def __init__(self, recording: Recording) -> None:
        self.tree = tree = span_tree(recording)
        self.rows = np.flatnonzero(tree.of_kind(STEP))
        self.rows = rows = self.rows[np.argsort(tree.start[self.rows], kind="stable")]
        self.start, self.end, self.ns = tree.start[rows], tree.end[rows], tree.ns[rows]
        self.process = processes(tree.spans)[rows]
        self.kinds = tree.sites["name"].iloc[tree.site[rows]].astype("string").fillna(STEP).to_numpy(str)
        # The steps of one kind in one process are a series.
        self.series = pd.factorize(pd.factorize(self.kinds)[0] * (1 + len(recording.workers)) + self.process)[
            0
        ]

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, process: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The step that each of those processes was in at each time, or NONE."""
        found = np.full(len(times), NONE)
        for one in np.unique(self.process).tolist():
            own, asked = np.flatnonzero(self.process == one), np.flatnonzero(process == one)
            found[asked] = np.append(own, NONE)[holding(self.start[own], self.end[own], times[asked])]
        return found

    @cached_property
    def of_spans(self) -> np.ndarray:
        """Each span's step, or NONE. Autograd's threads have no step around them, so time tells theirs."""
        tree, numbers = self.tree, np.full(len(self.tree) + 1, NONE)
        numbers[self.rows] = np.arange(len(self))
        found = numbers[tree.step[:-1]]
        return np.where(found == NONE, self.at(processes(tree.spans), tree.start), found)

    @cached_property
    def of_commands(self) -> np.ndarray:
        return self.at(processes(self.tree.commands), self.tree.commands["enqueued_ns"])

    def having(self, kind: str) -> np.ndarray:
        """Which steps have a module or an operator recorded."""
        return np.asarray(sums(self.of_spans, self.tree.of_kind(kind), len(self)) > 0)

    @cached_property
    def is_sampled(self) -> np.ndarray:
        """Which steps have their modules or operators recorded, where others have not."""
        has = self.having(OPERATOR) | self.having(MODULE)
        return np.asarray(has & ~has.all())

    @cached_property
    def phase_ns(self) -> np.ndarray:
        """A row for each of `PHASES`, and a last one for the rest. A phase leaves out any within it."""
        tree, is_phase = self.tree, self.tree.of_kind(PHASE) & (self.of_spans != NONE)
        own_ns = tree.ns - sums(nearest(is_phase, tree.parents)[tree.parents], tree.ns * is_phase, len(tree))
        found = [sums(self.of_spans, own_ns * tree.named(one, PHASE), len(self)) for one in PHASES]
        reach = np.minimum(np.cumsum(np.maximum(found, 0), axis=0), self.ns)
        return np.asarray(np.diff(reach, axis=0, prepend=0, append=self.ns[np.newaxis]))

    @cached_property
    def number(self) -> np.ndarray:
        """Within its series, from 0."""
        return pd.Series(self.series).groupby(self.series).cumcount().to_numpy()

    @cached_property
    def is_warm_up(self) -> np.ndarray:
        """The first steps of a series, for as long as they are slow against its later half."""
        found = np.zeros(len(self), bool)
        for series in np.unique(self.series).tolist():
            own = np.flatnonzero(self.series == series)
            later = own[len(own) // 2 :]
            # A step whose operators were recorded is slower for that alone.
            plain_ns, sampled_ns = (
                np.quantile(self.ns[rows if len(rows) else later], 0.5, method="lower")
                for rows in (later, later[self.is_sampled[later]])
            )
            usual_ns = np.where(self.is_sampled[own], max(plain_ns, sampled_ns), plain_ns)
            found[own] = np.logical_and.accumulate(self.ns[own] > _SLOW * usual_ns)
        return found

    @cached_property
    def is_counted(self) -> np.ndarray:
        """For each step, and last for the time outside them: whether totals take its modules and operators.

        A sample is to stand for the steady state, so set-up and warm-up stay out of it.
        """
        if not self.is_sampled.any():
            return np.ones(len(self) + 1, bool)
        steady = self.is_sampled & ~self.is_warm_up
        return np.append(steady if steady.any() else self.is_sampled, False)

    @cached_property
    def busy_ns(self) -> np.ndarray:
        """The time in each step in which a command of its process ran; MISSING where that is not known."""
        commands, found = self.tree.commands, np.full(len(self), MISSING)
        starts, ends, owners = commands["start_ns"], commands["end_ns"], processes(commands)
        for one in np.intersect1d(self.process, owners).tolist():
            steps, own = self.process == one, (owners == one) & (ends != MISSING)
            untimed_ns = commands["enqueued_ns"][(owners == one) & ~own].min(initial=self.end.max())
            busy = covered(*union(starts[own], ends[own]), self.start[steps], self.end[steps])
            found[steps] = np.where(self.end[steps] <= untimed_ns, busy, MISSING)
        return found

    def longest_kind(self, chosen: np.ndarray) -> str:
        """The kind that took the most time in those steps."""
        return str(pd.Series(self.ns * chosen).groupby(self.kinds).sum().idxmax())

    def steady_spans(self, chosen: np.ndarray) -> np.ndarray:
        """The rows of those spans that lie in a step after the warm-up."""
        return np.flatnonzero(chosen & np.append(~self.is_warm_up, False)[self.of_spans])

    def times(self, rows: np.ndarray) -> Intervals:
        return union(self.tree.start[rows], self.tree.end[rows])


def loop_of(recording: Recording) -> Loop:
    return recording.tables.derived(Loop, lambda: Loop(recording))


def steps(recording: Recording) -> pd.DataFrame:
    loop = loop_of(recording)
    columns = {
        "step": pd.Series(loop.process).groupby(loop.process).cumcount().to_numpy(),
        "kind": loop.kinds,
        "start_ns": loop.start,
        "end_ns": loop.end,
        **{f"{name}_ns": ns for name, ns in zip((*PHASES, "other"), loop.phase_ns, strict=True)},
        "device_busy_ns": nullable(np.where(has_holes(missing_from(recording)), MISSING, loop.busy_ns)),
        "warm_up": loop.is_warm_up,
        "sampled": loop.is_sampled,
    }
    found, sites = table("steps", columns).copy(), loop.tree.sites
    return (
        found.assign(worker=sites["worker"].array[loop.tree.site[loop.rows]]) if "worker" in sites else found
    )

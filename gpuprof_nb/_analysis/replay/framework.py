"""A loop's phases and a model's modules, as targets.

Host time is sorted into classes by its kind of step and its phase, and commands by their name as well. A
target has a share of each class. A module's shares are measured in the steps that have modules recorded.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.steps import Loop, loop_of
from gpuprof_nb._analysis.framework.totals import counted
from gpuprof_nb._analysis.framework.tree import NONE, nearest, outermost, processes, sums
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.intervals import overlaps
from gpuprof_nb._analysis.replay.graph import Graph, Outcome, Work
from gpuprof_nb._analysis.replay.steps import NO_STEP
from gpuprof_nb._model.spans import MODULE, PHASE, PHASES, STEP_POINT
from gpuprof_nb._model.tables import Recording, rows_of

SAMPLED = "A module's share of each phase and kernel is taken from a sample of the steps."
_SLOTS = len(PHASES) + 1  # the last is for the rest of a step
_MOST_RANKED = 10
_BACKWARD, _FOREVER = PHASES.index("backward"), 2**62


class _Classes:
    """The class of each thread's time. Autograd's threads have that of their loop's backward phases."""

    def __init__(self, loop: Loop) -> None:
        tree, (kinds, names) = loop.tree, pd.factorize(loop.kinds)
        self.outside = len(names) * _SLOTS
        slots = np.select([tree.named(one, PHASE) for one in PHASES], range(len(PHASES)), NONE)
        slots[loop.rows] = len(PHASES)
        rows = np.flatnonzero((slots != NONE) & (loop.of_spans != NONE))
        own = np.full(len(tree) + 1, self.outside)
        own[rows] = kinds[loop.of_spans[rows]] * _SLOTS + slots[rows]
        of_spans = own[nearest(slots != NONE, tree.parents)]
        self.lanes: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by thread: when each class begins, and it
        for thread in pd.unique(tree.thread).tolist():
            mine = rows[tree.thread[rows] == thread]
            edges = np.union1d(np.append(-_FOREVER, tree.start[mine]), tree.end[mine])
            self.lanes[thread] = edges, of_spans[tree.around(np.full(len(edges), thread), edges)]
        self.leaders = dict(zip(loop.process.tolist(), tree.thread[loop.rows].tolist(), strict=True))
        helping = np.flatnonzero((tree.origin[:-1] != NONE) & ~np.isin(tree.thread, tree.thread[loop.rows]))
        helpers = dict(
            zip(tree.thread[helping].tolist(), processes(tree.spans)[helping].tolist(), strict=True)
        )
        self.helpers = [thread for thread, process in helpers.items() if process in self.leaders]
        for thread in self.helpers:
            edges, classes = self.lanes[self.leaders[helpers[thread]]]
            self.lanes[thread] = edges, np.where(classes % _SLOTS == _BACKWARD, classes, NONE)

    def at(self, threads: np.ndarray, times: np.ndarray) -> np.ndarray:
        found = np.full(len(times), NONE)
        for thread, (edges, classes) in self.lanes.items():
            own = threads == thread
            found[own] = classes[np.maximum(np.searchsorted(edges, times[own], "right") - 1, 0)]
        return found

    def pieces(self, threads: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Iterator[np.ndarray]:
        """Those stretches, cut where the class changes: rows of their positions, classes and lengths."""
        yield np.empty((3, 0), np.int64)
        for thread, (edges, classes) in self.lanes.items():
            rows = np.flatnonzero(threads == thread)
            own, other, since, until = overlaps(
                (starts[rows], ends[rows]), (edges, np.append(edges[1:], _FOREVER))
            )
            yield np.array([rows[own], classes[other], until - since])[:, classes[other] != NONE]


class FrameworkTargets:
    def __init__(self, recording: Recording, graph: Graph, host_ns: np.ndarray) -> None:
        """`host_ns` is how much of each of the graph's stretches can be saved."""
        self._loop = loop = loop_of(recording)
        self._classes = classes = _Classes(loop)
        commands, steps, timed = loop.tree.commands, graph.steps, graph.timed_rows
        self._sizes = len(timed), len(steps)
        on_host = np.hstack([*classes.pieces(steps.thread, steps.time - host_ns, steps.time)])
        when = classes.at(commands["thread"], commands["enqueued_ns"])[timed]
        names = commands.sites["name"].cat.codes.to_numpy(np.int64)[commands.site[timed]] + 2
        known, width = np.flatnonzero(when != NONE), classes.outside + 1
        of_commands, distinct = pd.factorize((names * width + when)[known])
        self._part, self._class, self._ns = np.hstack(
            [
                [known, of_commands + width, graph.since_ready_ns[known]],
                on_host + np.array([[len(timed)], [0], [0]]),
            ]
        )
        phases = np.append(np.arange(width), distinct % width)
        of_phases = (phases % _SLOTS == np.arange(len(PHASES))[:, np.newaxis]) & (phases != classes.outside)
        modules, of_modules = self._modules(recording, timed[known], of_commands + width, len(phases))
        self.names = {PHASE: list(PHASES), MODULE: modules}
        self._shares = {PHASE: of_phases.astype(float), MODULE: of_modules}
        places = loop.tree.sites[loop.tree.sites["kind"] == PHASE].drop_duplicates(["file", "line", "name"])
        # The lines that run several phases, such as `trainer.train()`.
        self.loop_lines = set(rows_of(places.loc[places.duplicated(["file", "line"]), ["file", "line"]]))
        self.is_sampled = bool(loop.is_sampled.any())

    def _modules(
        self, recording: Recording, commands: np.ndarray, of_commands: np.ndarray, count: int
    ) -> tuple[list[str], np.ndarray]:
        """Their names, and a row of shares for each."""
        loop, tree, classes = self._loop, self._loop.tree, self._classes
        codes, keys = tree.codes(chosen := counted(recording, MODULE), "name", "type")
        tops, module = np.where(outermost(codes, tree.owners), codes, NONE), nearest(chosen, tree.owners)
        waits = compact(recording, "waits")
        waiting = tree.around(waits["thread"], waits["start_ns"])
        own_ns = np.maximum(tree.own_ns - sums(waiting, waits["end_ns"] - waits["start_ns"], len(tree)), 0)
        rows = np.append(module[:-1], module[tree.launcher[commands]])
        of_rows = np.append(classes.at(tree.thread, tree.start), of_commands)
        ns, owned = np.append(own_ns, tree.device_ns[commands]), np.zeros((len(keys) + 1, count + 1))
        self.outer: set[int] = set()  # the modules that hold others
        while (inside := rows != NONE).any():
            rows, of_rows, ns = rows[inside], of_rows[inside], ns[inside]
            np.add.at(owned, (tops[rows], of_rows), ns)
            rows = module[tree.owners[rows]]
            self.outer.update(np.unique(codes[rows[rows != NONE]]).tolist())
        # All that there was of each class, in the same steps.
        has_modules = np.append(sums(loop.of_spans, chosen, len(loop)) > 0, loop.is_counted[NONE])
        whole = sums(of_commands, tree.device_ns[commands] * has_modules[loop.of_commands[commands]], count)
        steps = loop.rows[has_modules[:-1]]
        _, own, ns = np.hstack([*classes.pieces(tree.thread[steps], tree.start[steps], tree.end[steps])])
        whole += sums(own, ns, count)
        waited_ns = (waits["end_ns"] - waits["start_ns"]) * has_modules[
            loop.at(processes(waits), waits["start_ns"])
        ]
        whole -= sums(classes.at(waits["thread"], waits["start_ns"]), waited_ns, count)
        whole[classes.outside] = self._ns[self._class == classes.outside].sum()
        names = [name or type_name or MODULE for name, type_name in rows_of(keys)]
        # A number, as in a `Sequential`, says little by itself.
        self.labels = {
            name: f"{name} ({of_type})" for name, of_type in rows_of(keys.dropna()) if name.isdigit()
        }
        return names, np.minimum(owned[:-1, :-1] / np.maximum(whole, 1), 1)

    def largest(self, total_ns: list[float]) -> set[int]:
        """The modules to rank unasked, since each takes replays of its own: some outer, and some inner."""
        order = np.argsort(total_ns)[::-1].tolist()
        groups = ([code for code in order if (code in self.outer) == is_outer] for is_outer in (True, False))
        return {code for group in groups for code in group[:_MOST_RANKED]}

    def time_on(self, path: Work) -> dict[str, np.ndarray]:
        """By kind, each target's time within some commands and host stretches."""
        on_path = self._ns * np.concatenate(path)[self._part]
        totals = np.bincount(self._class, on_path, self._shares[PHASE].shape[1])
        return {kind: shares @ totals for kind, shares in self._shares.items()}

    def work(self, kind: str, code: int) -> Work:
        ns = (self._ns * self._shares[kind][code][self._class]).round()
        return Work(*np.split(sums(self._part, ns, sum(self._sizes)), [self._sizes[0]]))


def steps_a_second(recording: Recording, graph: Graph, outcome: Outcome) -> tuple[float, float] | None:
    """As recorded and as predicted: for one process, in the steady steps of the kind that took longest."""
    loop, marks = loop_of(recording), recording.marks
    if not len(loop):
        return None
    steady = ~loop.is_warm_up
    steady &= loop.kinds == loop.longest_kind(steady)
    ends = np.sort(graph.steps.of["mark"][(marks["name"] == STEP_POINT).to_numpy()])
    ends = ends[ends != NO_STEP]
    threads, times = graph.steps.thread[ends], graph.steps.time[ends]
    step = loop.of_spans[found := loop.tree.around(threads, times - 1)]
    series = np.where((found == NONE) | (step == NONE), NONE, loop.series[step])
    pairs = (series[1:] != NONE) & (series[1:] == series[:-1]) & (np.diff(threads) == 0) & steady[step[1:]]
    span_ns, saved_ns = np.diff(times)[pairs].sum(), np.diff(outcome.steps[ends])[pairs].sum()
    if min(span_ns - saved_ns, loop.ns[steady].sum()) < 1:
        return None
    rate = 1e9 / loop.ns[steady].mean()
    return rate, rate * span_ns / (span_ns - saved_ns)

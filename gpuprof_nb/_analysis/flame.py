"""Time by call path, with commands as the leaves: what flame graphs and the exports of stacks are made of."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.breakdown import claims
from gpuprof_nb._analysis.call_tree import NONE, CallTree
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import whole_span
from gpuprof_nb._analysis.intervals import length
from gpuprof_nb._analysis.lines import sampled_ns
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._analysis.sample_runs import Runs
from gpuprof_nb._model.records import Frame
from gpuprof_nb._model.tables import Compact, Recording, rows_of

# The kinds of a step, beside those of commands.
LINE, LIBRARY, REMARK = "line", "library", "remark"
_DEEPEST_FOLDED, _DEEPEST = 24, 128


class Step(NamedTuple):
    kind: str
    name: str  # of a function, a command or a remark
    file: str | None = None
    line: int | None = None


Path = tuple[Step, ...]  # outermost first
_SKIPPED, _SMALLER, _UNKNOWN = (Step(REMARK, text) for text in ("deeper calls", "smaller ones", "unknown"))
_AFTER = {"launch": Step(REMARK, "launched, not started"), "compile": Step(REMARK, "compiling")}


def frames_of(recording: Recording) -> list[Frame]:
    """By their rows in `stacks`."""
    rows = rows_of(recording.stacks[list(Frame._fields[1:])])
    return [
        Frame(None if parent < 0 else parent, function or "?", file or "?", *others)
        for parent, (function, file, *others) in zip(
            parent_rows(recording.stacks).tolist(), rows, strict=True
        )
    ]


class Paths:
    """A path begins at the user's outermost frame, and a line that calls itself is one step.

    If `folds`, so is each run of a library's frames.
    """

    def __init__(self, frames: list[Frame], folds: bool) -> None:
        self._frames, self._folds = frames, folds
        self._half = (_DEEPEST_FOLDED if folds else _DEEPEST) // 2
        self._known: dict[int | None, Path] = {None: (), NONE: ()}

    def _down_to(self, node: int) -> Path:
        unknown, code = [], node
        while code not in self._known:
            unknown.append(code)
            code = NONE if (parent := self._frames[code].parent) is None else parent
        path = self._known[code]
        for code in reversed(unknown):
            path = self._known[code] = self._extended(path, self._frames[code])
        return path

    def _extended(self, path: Path, frame: Frame) -> Path:
        step = Step(LINE if frame.is_users else LIBRARY, frame.function, frame.file, frame.line)
        if not path or (path[0].kind != LINE and (frame.is_users or self._folds)):
            return (step if frame.is_users or not self._folds else Step(LIBRARY, frame.function),)
        if self._folds and not frame.is_users:
            step = path[-1] if path[-1].kind == LIBRARY else self._called(frame.parent, frame.function)
        if step == path[-1] or (frame.is_users and step[2:] == path[-1][2:]):  # as in a comprehension
            return path
        if len(path) > 2 * self._half:
            path = (*path[: self._half], _SKIPPED, *path[1 - self._half :])
        return (*path, step)

    def _called(self, caller: int | None, function: str) -> Step:
        return Step(LIBRARY, (caller is not None and self._frames[caller].call) or function)

    def of_sample(self, node: int) -> Path:
        """A call into C has no frame, but its caller knows its name."""
        path = self._down_to(node)
        if path and (frame := self._frames[node]).call and (frame.is_users or not self._folds):
            return (*path, Step(LIBRARY, frame.call))
        return path

    def of_call(self, node: int, file: str | None, line: int | None) -> Path:
        """That of a command or a wait, which may have a line and no stack."""
        if not (path := self._down_to(node)):
            return () if file is None else (Step(LINE, "", file, line),)
        return path[:-1] if self._folds and len(path) > 1 and path[-1].kind == LIBRARY else path

    def of_sites(self, tree: CallTree, calls: Compact) -> list[Path]:
        nodes, places = tree.nodes(calls.sites["stack"]).tolist(), rows_of(calls.sites[["file", "line"]])
        return [self.of_call(node, *place) for node, place in zip(nodes, places, strict=True)]


def _commands(commands: Compact) -> list[Step]:
    return [Step(kind or "other", name or "?") for kind, name in rows_of(commands.sites[["kind", "name"]])]


def _by_node(nodes: np.ndarray, nanoseconds: np.ndarray) -> Iterator[tuple[int, int]]:
    sums = np.zeros(int(nodes.max(initial=0)) + 2, np.int64)
    np.add.at(sums, np.add(nodes, 1, dtype=np.int64), nanoseconds)
    used = np.flatnonzero(sums > 0)
    return zip((used - 1).tolist(), sums[used].tolist(), strict=True)


def device_time(recording: Recording, paths: Paths) -> Counter[Path]:
    commands, found = compact(recording), Counter[Path]()
    callers, totals = paths.of_sites(CallTree(recording), commands), commands.sums("duration_ns")[1].tolist()
    for path, command, total_ns in zip(callers, _commands(commands), totals, strict=True):
        found[(*path, command)] += total_ns
    return +found


def wall_time(recording: Recording, paths: Paths) -> Counter[Path]:
    """Each instant once, as in `breakdown`: it is a command's while one runs, or else the host's."""
    commands, builds = compact(recording), compact(recording, "compilations")
    tree, found = CallTree(recording, commands.sites, builds.sites), Counter[Path]()
    callers, leaves = paths.of_sites(tree, commands) + paths.of_sites(tree, builds), _commands(commands)
    for kind, nodes, nanoseconds in claims(recording, tree):
        for node, total_ns in _by_node(nodes, nanoseconds):
            if (site := node - len(tree.stacks)) < 0:
                found[paths.of_sample(node) or (_UNKNOWN,)] += total_ns
            else:
                found[(*callers[site], _AFTER.get(kind) or leaves[site])] += total_ns
    found[(_UNKNOWN,)] += length(*whole_span(recording)) - found.total()
    return +found


def host_time(recording: Recording, paths: Paths) -> Counter[Path]:
    """Of every thread that ran the user's code, added up as in `by_line`."""
    found = Counter[Path]()
    if len(samples := HostSamples(recording, CallTree(recording))):
        for node, total_ns in _by_node(samples.node, sampled_ns(recording, samples)[0]):
            found[paths.of_sample(node) or (_UNKNOWN,)] += total_ns
    return found


MEASURES = {"Wall time": wall_time, "Device time": device_time, "Host time": host_time}


def thread_runs(recording: Recording) -> dict[int, Runs]:
    """For each thread that ran the user's code, and first the main one: runs of one row of `stacks`."""
    tree, found = CallTree(recording), {}
    samples = HostSamples(recording, tree)
    bounds = np.searchsorted(samples.lane, np.arange(len(samples.threads) + 1)).tolist()
    for thread, (first, last) in zip(samples.threads.tolist(), pairwise(bounds), strict=True):
        own = first + np.flatnonzero(samples.node[first:last] != NONE)
        if (tree.users_node[samples.node[own]] != NONE).any():
            runs = Runs.of_samples(samples.node[own], samples.time[own], samples.period_ns)
            found[thread] = runs._replace(end=np.minimum(runs.end, recording.duration_ns))
    return found


class Box(NamedTuple):
    step: Step
    depth: int
    offset_ns: int
    time_ns: int


@dataclass
class _Node:
    time_ns: int = 0
    children: dict[Step, "_Node"] = field(default_factory=dict)
    is_shown: bool = False


def boxes(times: Counter[Path], most: int) -> list[Box]:
    """The `most` widest, the wider to the left. A box's other callees share one more."""
    root = _Node()
    for path, time_ns in times.items():
        node = root
        for step in path:
            node = node.children.get(step) or node.children.setdefault(step, _Node())
            node.time_ns += time_ns
    waiting, order = [(0, 0, root)], count(1)
    for _ in range(most + 1):
        if waiting:
            (node := heappop(waiting)[2]).is_shown = True
            for child in node.children.values():
                heappush(waiting, (-child.time_ns, next(order), child))
    return list(_laid_out(root, 0, 0))


def _laid_out(node: _Node, depth: int, offset_ns: int) -> Iterator[Box]:
    for step, child in sorted(node.children.items(), key=lambda item: -item[1].time_ns):
        if child.is_shown:
            yield Box(step, depth, offset_ns, child.time_ns)
            yield from _laid_out(child, depth + 1, offset_ns)
            offset_ns += child.time_ns
    if rest_ns := sum(child.time_ns for child in node.children.values() if not child.is_shown):
        yield Box(_SMALLER, depth, offset_ns, rest_ns)

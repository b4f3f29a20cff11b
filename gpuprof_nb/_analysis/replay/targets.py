"""What could be made faster: commands and regions by name, lines, functions, collectives and launches."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.call_tree import NONE, CallTree, Place
from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.framework.tree import nearest
from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import profiled_ns, users_time
from gpuprof_nb._analysis.intervals import Intervals, covered, holding, ranges
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.names import kernel_label
from gpuprof_nb._analysis.regions import parent_rows, preorder, subtree_sums
from gpuprof_nb._analysis.replay.framework import FrameworkTargets
from gpuprof_nb._analysis.replay.graph import Graph, Work
from gpuprof_nb._analysis.replay.parts import Listing, Parts, by_code, by_subtree
from gpuprof_nb._analysis.replay.steps import NO_STEP
from gpuprof_nb._analysis.replay.stretches import sampled_pieces
from gpuprof_nb._model.collectives import COMMUNICATION
from gpuprof_nb._model.names import place_text
from gpuprof_nb._model.spans import MODULE, PHASE
from gpuprof_nb._model.tables import Recording, plain, rows_of

REGION, LINE, FUNCTION, LAUNCH = "region", "line", "function", "launch"
_NEARLY_ALL = 0.9
_FEWEST_STEPS, _SET_UP, _IMPORT = 3, 0.25, 0.02
_PLACE = re.compile(r"(?:(.+?)\s*(?::|\bline\b)|line)\s*([0-9]{1,9})", re.IGNORECASE)


class Target(NamedTuple):
    name: str
    kind: str
    code: int  # among the names of its kind; commands of all kinds are counted together

    @property
    def is_command(self) -> bool:
        return self.kind not in (REGION, LINE, FUNCTION, LAUNCH, COMMUNICATION, PHASE, MODULE)


def suggesting(what: str, given: object, known: list[str]) -> ValueError:
    close = get_close_matches(str(given), known, 5, 0.5) or known[:8]
    listed = ", ".join(repr(name[:80]) for name in close) + (" and more" if len(known) > len(close) else "")
    return ValueError(f"unknown {what} {given!r}; this profile has {listed}")


class Targets:
    def __init__(self, recording: Recording, graph: Graph, tree: CallTree, samples: HostSamples) -> None:
        """The tree's leaves are the sites of commands, and then those of compilations."""
        self._recording, self._graph, self._tree, self._samples = recording, graph, tree, samples
        timed, regions, steps = graph.timed, recording.regions, graph.steps
        self._name_codes, firsts = codes_of(timed["name"], timed["kind"])
        named = enumerate(rows_of(timed[["name", "kind"]].iloc[firsts]))
        found = [Target(name or kind, kind, code) for code, (name, kind) in named]

        self._region_codes, firsts = codes_of(regions["name"])
        self._parents = parent_rows(regions)
        self._region_rows = rows_by_id(plain(regions["id"]), plain(timed["region"]))
        self._places = tree.places
        self._function_codes, function_names = self._functions()
        self._names = {
            REGION: [name or REGION for (name,) in rows_of(regions[["name"]].iloc[firsts])],
            LINE: self._line_names(),
            FUNCTION: function_names,
            LAUNCH: graph.slow.names,
            COMMUNICATION: [COMMUNICATION] * (graph.collectives is not None),
        }
        self._first_of = {}
        for kind, names in self._names.items():
            self._first_of[kind] = len(found)
            found += [Target(name, kind, code) for code, name in enumerate(names)]

        # The profiler's own time is no part of any target.
        self._host_ns = covered(*users_time(recording), steps.time - graph.host_ns, steps.time)
        self._command_nodes = tree.leaves[0][compact(recording).site[graph.timed_rows]]
        self._pieces = pieces = sampled_pieces(recording, graph, samples)
        first, last = steps.spans("build")
        building = ranges(first + 1, last - first)
        builds = np.repeat(tree.leaves[1][compact(recording, "compilations").site], last - first)
        self._launching, launches = graph.launch_steps()
        self._launch_codes, self._communicating = graph.slow.call[launches], self._in_collectives()
        callers = tree.leaves[0][compact(recording).site[graph.slow.command[launches]]]
        building, builds = np.append(building, self._launching), np.append(builds, callers)
        # Each piece of host time whose stack is known: its step, its node and its length.
        self._steps, self._nodes, self._ns = map(
            np.append,
            (pieces.step, samples.node[pieces.sample], pieces.ns),
            (building, builds, self._host_ns[building]),
        )

        self.framework = None
        if recording.tables.size("spans"):
            self.framework = FrameworkTargets(recording, graph, self._host_ns)
            for kind, names in self.framework.names.items():
                self._first_of[kind] = len(found)
                found += [Target(name, kind, code) for code, name in enumerate(names)]

        self._found = found
        self.total_ns = self.time_on(Work(np.ones(len(timed), bool), np.ones(len(steps), bool)))
        self.all = [one for one in found if self.total_ns[one] > 0 and one.name]
        if self.framework:
            ranked = self.framework.largest([self.total_ns[one] for one in found if one.kind == MODULE])
            self.all = [one for one in self.all if one.kind != MODULE or one.code in ranked]

    def _in_collectives(self) -> np.ndarray:
        """Parts. The graph has taken the wait for the last rank out of their time."""
        graph = self._graph
        if (found := graph.collectives) is None:
            return np.empty(0, np.int64)
        commands = np.searchsorted(graph.timed_rows, found.rows["row"].to_numpy()[~found.on_host])
        steps = graph.steps.of["collective end"]
        return np.append(commands, len(graph.timed) + steps[steps != NO_STEP])

    def _functions(self) -> tuple[np.ndarray, list[str]]:
        """Each node's code, and the names. Where two files have a function of one name, it has its file's."""
        tree, codes = self._tree, np.full(len(self._tree.line), NONE)
        keys: dict[tuple[str, str | None], int] = {}
        for node, name in enumerate(tree.function_names):
            if name:
                codes[node] = keys.setdefault((name, tree.places[tree.line[node]][0]), len(keys))
        uses, label = Counter(name for name, _ in keys), self._recording.label_of
        return codes, [name if uses[name] == 1 else f"{name} in {label(file)}" for name, file in keys]

    def _line_names(self) -> list[str]:
        """With the whole path, where two files have one name."""
        labels = {file: self._recording.label_of(file) for file, _ in self._places}
        files = Counter(labels.values())
        return [
            place_text(file if files[labels[file]] > 1 else labels[file], line) for file, line in self._places
        ]

    def short_name(self, target: Target) -> str:
        if self.framework and target.kind == MODULE:
            return self.framework.labels.get(target.name, target.name)
        return kernel_label(self._recording, target.name) if target.is_command else target.name

    def place(self, target: Target) -> Place:
        """The line with the most of its time. For a function, it is one of that function's own."""
        if target.kind == LINE:
            return self._places[target.code]
        if target.kind == FUNCTION:
            totals = np.zeros(len(self._places))
            for line in np.unique(self._tree.line[self._function_codes == target.code]).tolist():
                totals[line] = self.total_ns[self._found[self._first_of[LINE] + line]]
        else:
            commands, steps = self.work(target)
            on_host = self._ns * steps[self._steps] / np.maximum(self._host_ns[self._steps], 1)
            totals = self._tree.totals(
                np.append(self._command_nodes, self._nodes), np.append(commands, on_host)
            )
        return self._places[int(totals.argmax())] if totals.any() else (None, None)

    @cached_property
    def wrappers(self) -> set[Target]:
        """The targets that say nothing of what to change, as most of their time is other targets'.

        Those are a line that calls the user's functions, and a function or region around the whole step.
        """
        graph, tree, none = self._graph, self._tree, np.zeros(len(self._graph.steps), bool)
        own_ns = tree.totals(
            np.append(self._command_nodes, self._nodes), np.append(graph.running_ns, self._ns)
        )
        found = {one for one in self.all if one.kind == LINE and own_ns[one.code] < self.total_ns[one] / 2}
        if self.framework:
            found |= {one for one in self.all if one.kind == MODULE and one.code in self.framework.outer}
            lines = self.framework.loop_lines
            found |= {one for one in self.all if one.kind == LINE and self._places[one.code] in lines}
        on_device = self.time_on(Work(np.ones(len(graph.timed), bool), none))
        whole_ns, device_ns = profiled_ns(self._recording), max(1, graph.since_ready_ns.sum())
        outer = set(self._region_codes[self._parents[self._parents >= 0]].tolist())
        return found | {
            one
            for one in self.all
            if one.kind in (REGION, FUNCTION)
            and (
                max(self.total_ns[one] / whole_ns, on_device[one] / device_ns) >= _NEARLY_ALL
                or (one.kind == REGION and one.code in outer)
            )
        }

    def shares_in(self, times: Intervals) -> Work:
        """Of each command, by its middle, and of each stretch of host time."""
        graph, ends = self._graph, self._graph.steps.time
        middles = (plain(graph.timed["start_ns"]) + plain(graph.timed["end_ns"])) // 2
        on_host = covered(*times, ends - graph.host_ns, ends) / np.maximum(graph.host_ns, 1)
        return Work(holding(*times, middles) >= 0, on_host)

    @cached_property
    def lasting(self) -> dict[Target, float]:
        """How much of each target's gain is worth having: a rerun imports nothing, and a longer loop has no
        more set-up."""
        loop, tree = loop_of(self._recording), self._tree
        looping = self.total_ns
        if len(loop) >= _FEWEST_STEPS:
            looping = self.time_in((loop.start[[0]], loop.end.max(keepdims=True)))
        imports = np.zeros(len(tree.line), bool)
        imports[: len(tree.stacks)] = tree.stacks["function"].isin(["_find_and_load"])
        in_import = np.append(imports, False)[nearest(imports | (tree.line != NONE), tree.parents)]
        importing = {
            kind: self._below(kind, self._nodes, self._ns * in_import[self._nodes])
            for kind in (LINE, FUNCTION)
        }

        def share(one: Target) -> float:
            total, import_ns = (
                self.total_ns[one],
                importing[one.kind][one.code] if one.kind in importing else 0,
            )
            inside = min(looping[one], total - import_ns)
            return float(inside + _SET_UP * (total - import_ns - inside) + _IMPORT * import_ns) / total

        return {one: share(one) for one in self.all}

    def _below(self, kind: str, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        codes = self._tree.line if kind == LINE else self._function_codes
        return self._tree.sums_below(nodes, values, codes, len(self._names[kind]))

    def time_in(self, times: Intervals) -> dict[Target, float]:
        path = self.shares_in(times)
        of_pieces, sampled = path.steps[self._steps], self._pieces.sample
        of_pieces[: len(sampled)] = holding(*times, self._samples.time[sampled]) >= 0
        return self._time_on(path, of_pieces)

    def time_on(self, path: Work) -> dict[Target, float]:
        """No less than each target's time within some commands and host stretches, or shares of them."""
        return self._time_on(path, path.steps[self._steps])

    def _time_on(self, path: Work, of_pieces: np.ndarray) -> dict[Target, float]:
        graph = self._graph
        running, launched = graph.running_ns * path.commands, graph.since_ready_ns * path.commands
        on_host = self._host_ns * path.steps
        host, (first, last) = np.cumsum(on_host, dtype=float), graph.steps.spans(REGION)
        inside = self._region_rows >= 0
        of_regions = subtree_sums(
            np.bincount(self._region_rows[inside], launched[inside], len(self._parents)), self._parents
        )
        nodes, pieces = np.append(self._command_nodes, self._nodes), self._ns * of_pieces
        by_kind = {
            REGION: np.bincount(self._region_codes, of_regions + host[last] - host[first]),
            LINE: self._below(LINE, nodes, np.append(running, pieces)),
            FUNCTION: self._below(FUNCTION, nodes, np.append(launched, pieces)),
            LAUNCH: np.bincount(self._launch_codes, on_host[self._launching], len(graph.slow.names)),
            COMMUNICATION: np.append(running, on_host)[self._communicating].sum(keepdims=True),
        }
        by_kind |= self.framework.time_on(path) if self.framework else {}
        by_name = np.bincount(self._name_codes, running)
        return {one: float(by_kind.get(one.kind, by_name)[one.code]) for one in self._found}

    @cached_property
    def _variances(self) -> dict[str, np.ndarray]:
        """In periods squared. A lone sample is unsure as a whole, and a run of them only at its ends."""
        samples = self._samples
        differs = np.diff(samples.node, prepend=NONE - 1, append=NONE - 1) != 0
        own = np.where(differs[1:] & differs[:-1], 1, (differs[1:] | differs[:-1]) / 8)
        used = np.unique(self._pieces.sample)
        return {kind: self._below(kind, samples.node[used], own[used]) for kind in (LINE, FUNCTION)}

    def margin(self, target: Target) -> float:
        """Twice the standard error that sampling gives its time, as a share of that."""
        if target.kind not in (LINE, FUNCTION):
            return 0.0
        variance = max(0.0, self._variances[target.kind][target.code])
        return float(2 * self._samples.period_ns * variance**0.5 / max(1, self.total_ns[target]))

    def number(self, target: Target) -> int:
        return self._first_of.get(target.kind, 0) + target.code

    @cached_property
    def parts(self) -> Parts:
        """A region or function is all that it did: host time, and commands with their launch latencies."""
        graph, steps, tree = self._graph, self._graph.steps, self._tree
        commands, regions = np.arange(len(graph.timed)), self._first_of[REGION] + self._region_codes
        first, last = steps.spans(REGION)
        listings = [
            by_code(self._name_codes, graph.running_ns),
            by_subtree(commands, graph.since_ready_ns, self._region_rows, preorder(self._parents), regions),
            Listing(len(commands) + np.arange(len(steps)), self._host_ns, regions, first + 1, last + 1),
        ]
        parts, nodes = (
            np.append(commands, len(commands) + self._steps),
            np.append(self._command_nodes, self._nodes),
        )
        for kind, codes, ns in (
            (LINE, tree.line, graph.running_ns),
            (FUNCTION, self._function_codes, graph.since_ready_ns),
        ):
            targets = np.where(codes == NONE, NONE, self._first_of[kind] + codes)
            listings.append(by_subtree(parts, np.append(ns, self._ns), nodes, tree.spans, targets))
        every_ns = np.append(graph.running_ns, self._host_ns)
        for kind, own, codes in (
            (LAUNCH, len(commands) + self._launching, self._launch_codes),
            (COMMUNICATION, self._communicating, np.zeros_like(self._communicating)),
        ):
            one = by_code(codes, every_ns[own])
            listings.append(one._replace(parts=own[one.parts], targets=self._first_of[kind] + one.targets))
        return Parts(listings, len(self._found))

    def work(self, target: Target) -> Work:
        if self.framework and target.kind in (PHASE, MODULE):
            return self.framework.work(target.kind, target.code)
        _, parts, ns = self.parts.of(np.array([self.number(target)]))
        every = np.zeros(len(self._graph.timed) + len(self._graph.steps), np.int64)
        np.add.at(every, parts, ns)
        return Work(*np.split(every, [len(self._graph.timed)]))

    @cached_property
    def _by_name(self) -> dict[str, list[Target]]:
        found: dict[str, list[Target]] = {}
        for one in self._found:
            bare = one.name.partition(" in ")[0] if one.kind == FUNCTION else ""
            for name in {one.name, self.short_name(one), bare} - {""}:
                found.setdefault(name, []).append(one)
        return found

    @cached_property
    def _by_line(self) -> dict[int | None, list[Target]]:
        found: dict[int | None, list[Target]] = {}
        for one in self._found[self._first_of[LINE] : self._first_of[FUNCTION]]:
            found.setdefault(self._places[one.code][1], []).append(one)
        return found

    def named(self, wanted: str | int | Iterable[str | int]) -> list[Target]:
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
        given: list[object] = list(wanted) if several else [wanted]  # type: ignore[arg-type]
        if not given:
            raise ValueError("no target was named; leave `target` out to rank them all")
        return list(dict.fromkeys(target for one in given for target in self._matching(one)))

    def _matching(self, given: object) -> list[Target]:
        if isinstance(given, bool) or not isinstance(given, str | Integral):
            raise TypeError(f"a target is a name, a line such as 'In[3] line 5' or its number; not {given!r}")
        text = given if isinstance(given, str) else f"line {given}"
        for name in (text, text.strip()):
            if found := self._by_name.get(name):
                # A function that is named after its kernel or region does not stand for that name as well.
                return [one for one in found if one.kind != FUNCTION] or found
            if name.endswith("()") and (found := self._by_name.get(name[:-2])):
                return [one for one in found if one.kind == FUNCTION] or found
        if place := _PLACE.fullmatch(text.strip()):
            # A bare number is a line of the profiled cell.
            wanted = place[1] or next(iter(self._recording.sources), None)
            found = [
                one
                for one in self._by_line.get(int(place[2]), ())
                for file, _ in [self._places[one.code]]
                if wanted in (None, file, self._recording.label_of(file))
            ]
            if found:
                return found
        largest = sorted(self.all, key=lambda one: (bool(place) != (one.kind == LINE), -self.total_ns[one]))
        raise suggesting("target", given, [self.short_name(one) for one in largest])

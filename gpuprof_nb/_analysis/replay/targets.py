"""What could be made faster: commands by name, regions by name, and lines."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.regions import parent_rows, subtree_sums
from gpuprof_nb._analysis.replay.graph import Graph, Work
from gpuprof_nb._analysis.replay.parts import Listing, Parts, commands_by_code, commands_by_region
from gpuprof_nb._model.names import place_text, short_names
from gpuprof_nb._model.tables import Recording, plain, rows_of, stacked

REGION, LINE = "region", "line"
_PLACE = re.compile(r"(?:(.+?)\s*(?::|\bline\b)|line)\s*([0-9]{1,9})", re.IGNORECASE)


class Target(NamedTuple):
    name: str
    kind: str
    code: int  # among the commands' names, the regions' names or the lines


def suggesting(what: str, given: object, known: list[str]) -> ValueError:
    close = get_close_matches(str(given), known, 5, 0.5) or known[:8]
    listed = ", ".join(repr(name[:80]) for name in close) + (" and more" if len(known) > len(close) else "")
    return ValueError(f"unknown {what} {given!r}; this profile has {listed}")


class Targets:
    def __init__(self, recording: Recording, graph: Graph) -> None:
        self._recording, self._graph = recording, graph
        timed, regions = graph.timed, recording.regions
        self._name_codes, firsts = codes_of(timed["name"], timed["kind"])
        named = enumerate(rows_of(timed[["name", "kind"]].iloc[firsts]))
        found = [Target(name or kind, kind, code) for code, (name, kind) in named]

        self._region_codes, firsts = codes_of(regions["name"])
        self._parents = parent_rows(regions)
        self._outer_codes = set(np.unique(self._region_codes[self._parents[self._parents >= 0]]).tolist())
        self._region_rows = rows_by_id(plain(regions["id"]), plain(timed["region"]))
        named = enumerate(rows_of(regions[["name"]].iloc[firsts]))
        self._first_of = {REGION: len(found)}
        found += [Target(name or REGION, REGION, code) for code, (name,) in named]

        places = stacked([rows[["file", "line"]] for rows in (timed, recording.compilations)])
        codes, firsts = codes_of(places["file"], places["line"])
        self._line_codes, self._build_codes = np.split(codes, [len(timed)])
        self._places = rows_of(places.iloc[firsts])
        self._first_of[LINE] = len(found)
        found += [Target(name, LINE, code) for code, name in enumerate(self._line_names())]

        self._found = found
        self.total_ns = self.time_on(Work(np.ones(len(timed), bool), np.ones(len(graph.steps), bool)))
        self.all = [one for one in found if self.total_ns[one] > 0 and one.name]
        self._short = short_names(one.name for one in found if one.kind not in (REGION, LINE))

    def _line_names(self) -> list[str]:
        """With the whole path, where two files have one name."""
        labels = {file: self._recording.label_of(file) for file, _ in self._places}
        files = Counter(labels.values())
        return [
            place_text(file if files[labels[file]] > 1 else labels[file], line) for file, line in self._places
        ]

    def short_name(self, target: Target) -> str:
        return self._short.get(target.name, target.name)

    def is_innermost(self, target: Target) -> bool:
        """A region that never held another."""
        return target.kind == REGION and target.code not in self._outer_codes

    def time_on(self, path: Work) -> dict[Target, float]:
        """No less than each target's time within some commands and host stretches."""
        graph, steps = self._graph, self._graph.steps
        running = graph.running_ns * path.commands
        host = np.cumsum(graph.host_ns * path.steps, dtype=float)
        (region_first, region_last), (build_first, build_last) = steps.spans(REGION), steps.spans("build")
        inside = self._region_rows >= 0
        launched = (graph.since_ready_ns * path.commands)[inside]
        of_regions = subtree_sums(
            np.bincount(self._region_rows[inside], launched, len(self._parents)), self._parents
        )
        by_kind = {
            REGION: np.bincount(self._region_codes, of_regions + host[region_last] - host[region_first]),
            LINE: np.bincount(
                np.append(self._line_codes, self._build_codes),
                np.append(running, host[build_last] - host[build_first]),
            ),
        }
        by_name = np.bincount(self._name_codes, running)
        return {one: float(by_kind.get(one.kind, by_name)[one.code]) for one in self._found}

    def number(self, target: Target) -> int:
        return self._first_of.get(target.kind, 0) + target.code

    @cached_property
    def parts(self) -> Parts:
        """A region is all that it did: host time, commands and their latencies, nested regions too."""
        graph, steps = self._graph, self._graph.steps
        regions, lines = self._first_of[REGION] + self._region_codes, self._first_of[LINE]
        first, last = map(np.append, steps.spans(REGION), steps.spans("build"))
        of_spans = np.append(regions, lines + self._build_codes)
        listings = [
            commands_by_code(self._name_codes, graph.running_ns, 0),
            commands_by_code(self._line_codes, graph.running_ns, lines),
            commands_by_region(self._region_rows, graph.since_ready_ns, self._parents, regions),
            Listing(len(graph.timed) + np.arange(len(steps)), graph.host_ns, of_spans, first + 1, last + 1),
        ]
        return Parts(listings, len(self._found))

    def work(self, target: Target) -> Work:
        _, parts, ns = self.parts.of(np.array([self.number(target)]))
        every = np.zeros(len(self._graph.timed) + len(self._graph.steps), np.int64)
        every[parts] = ns
        return Work(*np.split(every, [len(self._graph.timed)]))

    @cached_property
    def _by_name(self) -> dict[str, list[Target]]:
        found: dict[str, list[Target]] = {}
        for one in self._found:
            for name in {one.name, self.short_name(one)} - {""}:
                found.setdefault(name, []).append(one)
        return found

    @cached_property
    def _by_line(self) -> dict[int | None, list[Target]]:
        found: dict[int | None, list[Target]] = {}
        for one in self._found[self._first_of[LINE] :]:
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
                return found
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

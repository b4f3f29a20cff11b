"""The spans as arrays: what lies within what, and whose work each span and each command is."""

from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.regions import subtree_sums
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR, STEP
from gpuprof_nb._model.tables import Compact, Recording

NONE = -1


def _without_cycles(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each row's depth. A file can hold any links."""
    above, depths = np.append(parents, NONE), np.append(parents != NONE, 0)
    for _ in range(len(above).bit_length()):
        if (above != NONE).any():
            above, depths = above[above], depths + depths[above]
    return np.where(above[:-1] == NONE, parents, NONE), depths[:-1] * (above[:-1] == NONE)


def nearest(chosen: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """For each row, and last for NONE: itself or its nearest ancestor that is chosen, or NONE."""
    found = np.append(np.where(chosen, np.arange(len(chosen)), parents), NONE)
    while ((further := found[found]) != found).any():
        found = further
    return found


def outermost(codes: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Which rows have a code that none of their ancestors has, so that recursion counts once."""
    found, next_up = codes != NONE, nearest(codes != NONE, parents)[parents]
    above = next_up[rows := np.flatnonzero(found)]
    while len(rows := rows[above != NONE]):
        above = above[above != NONE]
        found[rows[codes[above] == codes[rows]]] = False
        above = next_up[above]
    return np.asarray(found)


def sums(codes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Whole numbers, for each of `count` codes. NONE is left out."""
    found = np.zeros(count + 1, np.int64)
    np.add.at(found, codes, values.astype(np.int64))
    return found[:-1]


def processes(rows: Compact) -> np.ndarray:
    """Each row's position in `workers`, or 0."""
    codes = rows.sites["worker"].cat.codes if "worker" in rows.sites else np.zeros(len(rows.sites), np.int8)
    return np.take(np.asarray(codes), rows.site)


class SpanTree:
    """Everything is by row of `spans`."""

    def __init__(self, recording: Recording) -> None:
        self.spans = spans = compact(recording, "spans")
        self.commands, self.sites, self.site = compact(recording), spans.sites, spans.site
        self.start, self.thread, ids = spans["start_ns"], spans["thread"], spans["id"]
        self.end = np.maximum(self.start, spans["end_ns"])
        self.ns = self.end - self.start
        self.parents, self.depths = _without_cycles(rows_by_id(ids, spans["parent"]))
        self.forward = rows_by_id(ids, spans["forward"])

    def __len__(self) -> int:
        return len(self.site)

    def of_kind(self, kind: str) -> np.ndarray:
        return self.spans.where(self.sites["kind"] == kind)

    def named(self, pattern: str, kind: str = OPERATOR) -> np.ndarray:
        names = self.sites["name"].cat.categories
        matches = self.sites["name"].isin(names[names.str.fullmatch(pattern)])
        return self.spans.where(matches & (self.sites["kind"] == kind))

    def codes(self, chosen: np.ndarray, *fields: str) -> tuple[np.ndarray, pd.DataFrame]:
        """For those rows, a code for each combination of the fields' values; and the combinations."""
        used = np.flatnonzero(np.bincount(self.site[chosen], minlength=len(self.sites)))
        keys, of_sites = self.sites[list(fields)].iloc[used], np.full(len(self.sites), NONE)
        of_sites[used], firsts = codes_of(*(keys[field] for field in fields))
        return np.where(chosen, of_sites[self.site], NONE), keys.iloc[firsts].reset_index(drop=True)

    @cached_property
    def own_ns(self) -> np.ndarray:
        """Host time outside the spans within it."""
        return np.asarray(np.maximum(self.ns - sums(self.parents, self.ns, len(self)), 0))

    @cached_property
    def origin(self) -> np.ndarray:
        """For backward work: its forward operator or module. Otherwise, and last for NONE, it is NONE."""
        return np.asarray(np.append(self.forward, NONE)[nearest(self.forward != NONE, self.parents)])

    @cached_property
    def owners(self) -> np.ndarray:
        """Like `parents`, but backward work lies within its forward operator."""
        return _without_cycles(np.where(self.forward == NONE, self.parents, self.forward))[0]

    def owned(self, values: np.ndarray) -> np.ndarray:
        """The sums over each span and all that it owns."""
        return subtree_sums(values.astype(float), self.owners)

    @cached_property
    def placed(self) -> np.ndarray:
        """For each row, and last for NONE: the span whose line it takes, or NONE."""
        found = nearest(self.spans.where(self.sites["line"].notna()), self.parents)
        return np.asarray(np.where(self.origin == NONE, found, found[self.origin]))

    def around(self, threads: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The innermost span on each of those threads at each time, or NONE."""
        found = np.full(len(times), NONE)
        for thread in np.intersect1d(pd.unique(threads), pd.unique(self.thread)).tolist():
            own = np.flatnonzero(self.thread == thread)
            own = np.append(own[np.lexsort((self.depths[own], self.start[own]))], NONE)
            asked = np.flatnonzero((threads == thread) & (times != MISSING))
            found[asked] = own[np.searchsorted(self.start[own[:-1]], times[asked], "right") - 1]
        ended = np.flatnonzero(found != NONE)
        while len(ended := ended[(found[ended] != NONE) & (self.end[found[ended]] <= times[ended])]):
            found[ended] = self.parents[found[ended]]
        return found

    @cached_property
    def launcher(self) -> np.ndarray:
        """For each command: the innermost span around its launch, or NONE."""
        return self.around(self.commands["thread"], self.commands["enqueued_ns"])

    @cached_property
    def operator(self) -> np.ndarray:
        """For each row, and last for NONE: the innermost operator that it is or lies in, or NONE."""
        return nearest(self.of_kind(OPERATOR), self.parents)

    @cached_property
    def step(self) -> np.ndarray:
        """Likewise, the step."""
        return nearest(self.of_kind(STEP), self.parents)

    @cached_property
    def device_ns(self) -> np.ndarray:
        """For each command. One without times has 0."""
        return np.asarray(np.maximum(self.commands["duration_ns"], 0))


def span_tree(recording: Recording) -> SpanTree:
    return recording.tables.derived(SpanTree, lambda: SpanTree(recording))

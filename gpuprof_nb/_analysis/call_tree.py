"""The recorded stacks as arrays, for adding up what happened at a line or below it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of
from gpuprof_nb._analysis.lookup import rows_by_id
from gpuprof_nb._analysis.regions import parent_rows, preorder
from gpuprof_nb._model.tables import Recording, plain, rows_of

NONE = -1
Place = tuple[str | None, int | None]


class CallTree:
    """Its nodes are the rows of `stacks`, and below them a leaf for each row of `calls`.

    So a call counts for its own file and line even where it has no stack.
    """

    def __init__(self, recording: Recording, *calls: pd.DataFrame) -> None:
        self.stacks = stacks = recording.stacks
        sizes = np.cumsum([len(stacks), *map(len, calls)])
        self.leaves: list[np.ndarray] = np.split(np.arange(sizes[-1]), sizes[:-1])[1:]
        self.parents = np.concatenate([parent_rows(stacks), *(self.nodes(rows["stack"]) for rows in calls)])
        self.is_users = stacks["is_users"].to_numpy(bool) & stacks["line"].notna().to_numpy()
        rows = pd.concat(
            one[["file", "line"]].astype({"file": "string"}) for one in (stacks[self.is_users], *calls)
        )
        codes, firsts = codes_of(rows["file"], rows["line"])
        self.places: list[Place] = rows_of(rows.iloc[firsts])
        # For each node, a position in `places`, or NONE in a library.
        self.line = np.full(len(self.parents), NONE)
        self.line[np.append(np.flatnonzero(self.is_users), np.arange(len(stacks), sizes[-1]))] = codes

    def nodes(self, ids: "pd.Series[int]") -> np.ndarray:
        return rows_by_id(plain(self.stacks["id"]), plain(ids))

    @cached_property
    def users_node(self) -> np.ndarray:
        """For each node, and last for NONE: the innermost that has a line of the user's, or NONE."""
        found = np.append(np.where(self.line == NONE, self.parents, np.arange(len(self.line))), NONE)
        while ((further := found[found]) != found).any():
            found = further
        return found

    @cached_property
    def users_line(self) -> np.ndarray:
        return np.asarray(np.append(self.line, NONE)[self.users_node])

    @cached_property
    def function_names(self) -> list[str]:
        """For each row of `stacks`. Empty for a library's frame, a cell's body or a comprehension."""
        names = self.stacks["function"].astype("string").fillna("").tolist()
        return [
            name.rpartition("<locals>.")[2] if is_users and not name.endswith(">") else ""
            for name, is_users in zip(names, self.is_users.tolist(), strict=True)
        ]

    def users_frames(self, node: int) -> Iterator[int]:
        """Innermost first."""
        while (node := int(self.users_node[node])) != NONE:
            yield node
            node = self.parents[node]

    @cached_property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each node's subtree begins and ends, in an order that keeps subtrees together."""
        return preorder(self.parents)

    def outermost(self, codes: np.ndarray) -> np.ndarray:
        """The nodes that have a code which none of their callers has, so that recursion counts once."""
        nodes = np.flatnonzero(codes != NONE)
        firsts, ends = (edge[nodes] + codes[nodes] * (len(codes) + 1) for edge in self.spans)
        order = np.argsort(firsts)
        reach = np.maximum.accumulate(np.append(0, ends[order]))[:-1]
        return np.asarray(nodes[order[firsts[order] >= reach]])

    def totals(self, nodes: np.ndarray, values: np.ndarray, inclusive: bool = False) -> np.ndarray:
        """For each of `places`, the sum of the values at it. If `inclusive`, of those below it too."""
        if inclusive:
            return self.sums_below(nodes, values, self.line, len(self.places))
        return _sums(self.users_line[nodes], values, len(self.places))

    def sums_below(self, nodes: np.ndarray, values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` codes that nodes have, the sum of the values at or below those nodes."""
        (firsts, ends), tops = self.spans, self.outermost(codes)
        before = np.append(0, _sums(np.append(firsts, NONE)[nodes], values, len(firsts)).cumsum())
        return _sums(codes[tops], before[ends[tops]] - before[firsts[tops]], count)


def _sums(codes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Whole numbers stay exact."""
    sums = np.zeros(count + 1, np.result_type(values, np.int64))  # the last is for NONE
    np.add.at(sums, codes, values.astype(sums.dtype))
    return sums[:-1]

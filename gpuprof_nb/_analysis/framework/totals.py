"""Totals for each module and each operator, over the calls that were recorded."""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._analysis.framework.tree import NONE, SpanTree, nearest, outermost, span_tree, sums
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import MODULE, OPERATOR, PHASE
from gpuprof_nb._model.tables import Recording, nullable, plain, table

# These pass their work on to one operator of the same family, such as `aten::cudnn_convolution`.
_FAMILIES = ("aten::.*conv(?!ert).*", "aten::.*attention.*")


Range = tuple[int, int] | None


def within(times: np.ndarray, range_ns: Range) -> np.ndarray:
    return np.ones(len(times), bool) if range_ns is None else (times >= range_ns[0]) & (times <= range_ns[1])


def _steps(recording: Recording, kind: str | None, range_ns: Range) -> np.ndarray:
    """Those of that kind that end in that range of time."""
    loop = loop_of(recording)
    if kind is not None and kind not in loop.kinds:
        known = ", ".join(map(repr, dict.fromkeys(loop.kinds.tolist()))) or "none"
        raise ValueError(f"no step is of the kind {kind!r}; this profile's kinds: {known}")
    return np.asarray(within(loop.end, range_ns) & (kind is None or loop.kinds == kind))


def counted(recording: Recording, what: str, kind: str | None = None, range_ns: Range = None) -> np.ndarray:
    """Which modules or operators go into the totals."""
    loop = loop_of(recording)
    is_asked = np.append(_steps(recording, kind, range_ns), kind is None) & loop.is_counted
    is_near = (loop.of_spans != NONE) | within(loop.tree.end, range_ns)
    return np.asarray(loop.tree.of_kind(what) & is_asked[loop.of_spans] & is_near)


def _coverage(recording: Recording, chosen: np.ndarray, kind: str | None, range_ns: Range) -> tuple[int, int]:
    """How many steps those spans are from, and how many steps there are."""
    loop = loop_of(recording)
    sampled = np.count_nonzero(sums(loop.of_spans, chosen, len(loop)))
    return int(sampled), int(_steps(recording, kind, range_ns).sum())


def _ranked(name: str, columns: dict[str, Any], counts: tuple[int, int], host_ns: np.ndarray) -> pd.DataFrame:
    steps = {
        key: np.full(len(host_ns), n) for key, n in zip(("sampled_steps", "all_steps"), counts, strict=True)
    }
    rows = table(name, columns | steps)
    return rows.iloc[np.lexsort((-host_ns, -plain(rows["device_ns"].fillna(0))))].reset_index(drop=True)


def _known(values: np.ndarray, is_known: np.ndarray | bool) -> pd.arrays.IntegerArray:
    return nullable(np.where(is_known, values, MISSING))


def work(tree: SpanTree) -> tuple[np.ndarray, np.ndarray]:
    """Each span's FLOPs and bytes, such that no work is in two spans, and it is where the time is."""
    figures = np.array([tree.spans["flops"], tree.spans["bytes"]])
    has_work = (figures != MISSING).any(axis=0)
    figures[:, nearest(has_work, tree.parents)[tree.parents] != NONE] = MISSING
    for family in map(tree.named, _FAMILIES):
        heirs = np.flatnonzero(
            family & (np.append(sums(tree.parents, family, len(tree)), 0)[tree.parents] == 1)
        )
        heirs = heirs[family[tree.parents[heirs]]]
        while len(next_ones := heirs[(figures[:, tree.parents[heirs]] != MISSING).any(axis=0)]):
            givers = tree.parents[next_ones]
            given, figures[:, givers] = figures[:, givers], MISSING
            figures[:, next_ones] = given
    return figures[0], figures[1]


def by_operator(
    recording: Recording, shapes: bool = False, kind: str | None = None, range_ns: Range = None
) -> pd.DataFrame:
    tree = span_tree(recording)
    chosen = counted(recording, OPERATOR, kind, range_ns)
    codes, keys = tree.codes(chosen, "name", *(("shapes", "dtypes") if shapes else ()))
    of_commands = np.append(codes, NONE)[tree.operator[tree.launcher]]

    def total(values: np.ndarray, own: np.ndarray = codes) -> np.ndarray:
        return sums(own, values, len(keys))

    def complete(values: np.ndarray, recorded: np.ndarray) -> pd.arrays.IntegerArray:
        """A sum that lacks some calls would give a wrong rate. One within another's work lacks nothing."""
        lacking = (values == MISSING) & (recorded == MISSING)
        is_known = (total(lacking) == 0) & (total(values != MISSING) > 0)
        whole = np.bincount(codes + 1, np.maximum(values, 0), len(keys) + 1)[1:]
        return _known(total(np.maximum(values, 0)), is_known & (whole < 2.0**63))

    flops, moved = work(tree)
    is_timed = total(tree.commands["end_ns"] == MISSING, of_commands) == 0
    columns = {
        **{str(field): keys[field] for field in keys},
        "operator": keys["name"],
        "calls": total(chosen),
        "host_ns": total(tree.own_ns),
        "device_ns": _known(total(tree.device_ns, of_commands), is_timed & (len(tree.commands) > 0)),
        "flops": complete(flops, tree.spans["flops"]),
        "bytes": complete(moved, tree.spans["bytes"]),
        "inclusive_ns": total(tree.ns * outermost(codes, tree.parents)),
        "launches": total(tree.commands.where(tree.commands.sites["kind"] == "kernel"), of_commands),
    }
    found = _ranked("by_operator", columns, _coverage(recording, chosen, kind, range_ns), total(tree.own_ns))
    return found if shapes else found.drop(columns=["shapes", "dtypes"])


def by_module(recording: Recording, kind: str | None = None, range_ns: Range = None) -> pd.DataFrame:
    tree = span_tree(recording)
    chosen, backward = counted(recording, MODULE, kind, range_ns), tree.origin[:-1] != NONE
    codes, keys = tree.codes(chosen, "name", "type")
    tops = np.where(outermost(codes, tree.owners), codes, NONE)

    def total(values: np.ndarray) -> np.ndarray:
        return sums(tops, tree.owned(values), len(keys))

    def launched(values: np.ndarray) -> np.ndarray:
        return total(sums(tree.launcher, values, len(tree)))

    is_timed = (launched(tree.commands["end_ns"] == MISSING) == 0) & (len(tree.commands) > 0)
    # Without its links, a backward pass is nobody's.
    is_linked = bool(backward.any()) or not tree.named("backward", PHASE).any()
    flops = work(tree)[0]
    columns = {
        "module": keys["name"].astype("string").fillna(""),
        "type": keys["type"],
        "calls": sums(codes, ~backward, len(keys)),
        "forward_ns": total(tree.own_ns * ~backward),
        "backward_ns": _known(total(tree.own_ns * backward), is_linked),
        "device_ns": _known(launched(tree.device_ns), is_timed),
        "flops": _known(total(np.maximum(flops, 0)), total(flops != MISSING) > 0),
    }
    return _ranked("by_module", columns, _coverage(recording, chosen, kind, range_ns), total(tree.own_ns))

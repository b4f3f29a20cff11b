"""The lines of a backward pass's commands, which are those of its forward pass.

Autograd launches them from its own threads, where no line of the user's is on the stack.
"""

from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.steps import Loop, loop_of
from gpuprof_nb._analysis.framework.tree import NONE
from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR, PHASE
from gpuprof_nb._model.tables import Recording, renumbered, stacked

_PLACE = ["file", "line", "stack"]


def with_forward_lines(recording: Recording) -> Recording:
    """A command that has a line of its own keeps it, unless that only calls `backward()`."""
    if not all(map(recording.tables.size, ("commands", "spans"))):
        return recording
    if (compact(recording, "spans")["forward"] == MISSING).all():
        return recording
    loop = loop_of(recording)
    tree, commands = loop.tree, loop.tree.commands
    callers = tree.sites.iloc[np.unique(tree.site[tree.named("backward", PHASE)])]
    places = [pd.MultiIndex.from_frame(rows[_PLACE[:2]]) for rows in (commands.sites, callers)]
    rows = np.flatnonzero(commands.where(commands.sites["line"].isna() | places[0].isin(places[1])))
    spans = np.where(tree.origin == NONE, NONE, tree.placed)[tree.launcher[rows]]
    lenders = np.full(len(commands), NONE)  # sites of spans
    lenders[rows] = np.append(tree.site, [NONE])[spans]
    if (lenders == NONE).all():
        return recording
    _extend(loop, rows, lenders)
    site, pairs = pd.factorize(commands.site.astype(np.int64) * (len(tree.sites) + 1) + lenders + 1)
    own, lender = np.divmod(pairs, len(tree.sites) + 1)
    sites = commands.sites.iloc[np.asarray(own)].reset_index(drop=True)
    both = stacked([commands.sites[_PLACE], tree.sites[_PLACE]])
    chosen = np.where(lender, len(commands.sites) + lender - 1, own)
    for field in _PLACE:
        sites[field] = both[field].array[chosen]
    sites["file"] = sites["file"].cat.remove_unused_categories()
    return recording.with_tables(commands=commands.at_sites(renumbered(site)[0], sites))


def _extend(loop: Loop, rows: np.ndarray, lenders: np.ndarray) -> None:
    """A step without operators takes after one whose `rows` are the same kernels in the same order."""
    commands, has_operators = loop.tree.commands, loop.having(OPERATOR)
    if has_operators.all():
        return
    names = commands.sites["name"].cat.codes.to_numpy()[commands.site[rows]]
    steps: dict[Any, Any] = pd.Series(rows).groupby(loop.of_commands[rows]).indices
    steps.pop(NONE, None)
    models = {names[own].tobytes(): rows[own] for step, own in steps.items() if has_operators[step]}
    for step, own in steps.items():
        if not has_operators[step] and (model := models.get(names[own].tobytes())) is not None:
            lenders[rows[own]] = lenders[model]

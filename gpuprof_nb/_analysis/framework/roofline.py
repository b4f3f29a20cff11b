"""The work of each operator and the time that it took, for the roofline."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.declared import Work
from gpuprof_nb._analysis.framework.totals import counted, work
from gpuprof_nb._analysis.framework.tree import NONE, nearest, span_tree, sums
from gpuprof_nb._model.missing import has_holes, missing_from
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR
from gpuprof_nb._model.tables import Recording, rows_of
from gpuprof_nb._model.workers import HOST

_PARTIAL = "The profile is partial, so this time may be too short."


def _name(operator: str | None, shapes: str | None, dtypes: str | None) -> str:
    """
    >>> _name("aten::mm", "[[2, 3], [3, 4], []]", "float32, float32, Scalar")
    'aten::mm 2×3, 3×4 float32'
    """
    with suppress(ValueError, TypeError):  # a file can hold any text
        shapes = ", ".join("×".join(map(str, shape)) for shape in json.loads(shapes or "[]") if shape)
    return " ".join(filter(None, (operator, shapes, (dtypes or "").partition(",")[0])))


def operator_work(recording: Recording) -> list[Work]:
    """One for each operator, set of inputs and device, the longest first.

    With no commands in the profile, the device is the host. Otherwise only calls that ran a kernel count.
    """
    if not recording.tables.size("spans"):
        return []
    tree = span_tree(recording)
    commands, (flops, moved) = tree.commands, work(tree)
    chosen = counted(recording, OPERATOR) & ((flops > 0) | (moved > 0))
    devices, device, ns = [HOST], np.zeros(len(tree), np.int64), tree.ns
    if len(commands):
        owner = nearest(chosen, tree.parents)[tree.launcher]
        kernels = commands.where((commands.sites["kind"] == "kernel") & commands.sites["device"].notna())
        devices, device = list(commands.sites["device"].cat.categories), np.full(len(tree) + 1, NONE)
        device[owner[kernels]] = commands.sites["device"].cat.codes.to_numpy()[commands.site[kernels]]
        device, ns = device[:-1], sums(owner, tree.device_ns, len(tree))
        chosen &= (device != NONE) & (sums(owner, commands["end_ns"] == MISSING, len(tree)) == 0)
    elif has_holes(missing_from(recording)):  # its kernels may be what is missing
        return []
    codes, keys = tree.codes(chosen, "name", "shapes", "dtypes")
    figures = {"flops": flops, "bytes": moved, "ns": ns}
    calls = pd.DataFrame(
        {name: np.where(own == MISSING, np.nan, own)[chosen] for name, own in figures.items()}
    )
    groups = calls.groupby([codes[chosen], device[chosen]])
    sizes = groups.size()
    totals = groups.sum().where(groups.count().eq(sizes, axis=0)).assign(calls=sizes)
    names, notes = [_name(*row) for row in rows_of(keys)], [_PARTIAL] * has_holes(missing_from(recording))
    return [
        Work(names[code], (devices[on],), count, flop_count, byte_count, int(time), notes, is_declared=False)
        for code, on, flop_count, byte_count, time, count in rows_of(
            totals.sort_values("ns", ascending=False, kind="stable").reset_index()
        )
    ]

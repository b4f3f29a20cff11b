"""NVTX ranges as regions, and those that PyTorch puts around its operators as spans too."""

import json
import re

import numpy as np
import pandas as pd

from gpuprof_nb._importers.database import Database, text
from gpuprof_nb._importers.joining import take
from gpuprof_nb._importers.nsight.identities import Identities
from gpuprof_nb._importers.torch.host import HostReader
from gpuprof_nb._importers.trace import Columns, Trace, correlation_ids
from gpuprof_nb._model.names import NVTX_DETAILS
from gpuprof_nb._model.operator_work import operator_work
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.spans import OPERATOR

_RANGES = "NVTX_EVENTS"
_MARK, _PUSHED, _STARTED = 34, (59, 70), (60, 71)
# Older releases have these calls among the NVTX ranges.
_MPI = ("MPI_COLLECTIVES_EVENTS", "MPI_P2P_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS")
# `record_function` gets an op_id too, so an operator is one with a namespace, or one that autograd knows.
_OPERATOR = re.compile(r"[a-z_][a-z0-9_]*::\w+|(torch::)?autograd::.*")
_BACKWARD = re.compile(r"^autograd::engine::|Backward\d?$")
_SIZES = re.compile(r"\[[\[\]0-9, ]{0,2000}")


def read_ranges(database: Database, trace: Trace, ids: Identities) -> None:
    # A range that was never closed may have a raw clock's reading at both ends.
    wanted = f"eventType = {_MARK} OR eventType IN {_PUSHED + _STARTED} AND end IS NOT start"
    for table, where in ((_RANGES, wanted), *((table, "1") for table in _MPI)):
        rows = database.read(
            table,
            where,
            start="start",
            end=f"CASE eventType WHEN {_MARK} THEN start ELSE end END" if table == _RANGES else "end",
            thread="globalTid",
            closer=database.either(table, "endGlobalTid"),
            label=text(database.either(table, "text")),
            string=database.either(table, "textId"),
        )
        is_handed_over = ((closer := rows.pop("closer")) != MISSING) & (closer != rows["thread"])
        rows["process"], rows["thread"] = ids.threads(rows["thread"])
        rows["thread"][is_handed_over] = MISSING
        strings, registered = rows.pop("string"), pd.isna(rows["label"])
        known = ids.strings(strings)
        rows["label"][registered] = [known.get(string, "") for string in strings[registered].tolist()]
        add_ranges(trace, rows)


def _parts(label: str) -> tuple[str, dict[str, str]]:
    """
    >>> _parts("aten::mm, seq = 3, op_id = 41, sizes = [[2, 3], [3, 4]]")
    ('aten::mm', {'seq': '3', 'op_id': '41', 'sizes': '[[2, 3], [3, 4]]'})
    """
    name, *details = NVTX_DETAILS.split(label)
    return name or "unnamed", dict(detail.split(" = ", 1) for detail in details)


def _work(name: str, sizes: str | None) -> tuple[str | None, int]:
    try:
        shapes = json.loads(sizes) if sizes and _SIZES.fullmatch(sizes) else None
    except (ValueError, RecursionError):
        shapes = None
    work = operator_work(name, shapes, None)
    return work.shapes, work.flops


def add_ranges(trace: Trace, rows: Columns) -> None:
    """`rows` has a `label` in place of a region's name."""
    # Nothing else is recorded before the time 0, so a range that was open by then must not stretch the run.
    kept = (rows["end"] >= 0) | (rows["end"] == MISSING)
    rows = {name: column[kept] for name, column in rows.items()}
    rows["start"] = np.maximum(rows["start"], 0)
    which, labels = pd.factorize(rows.pop("label"))
    parts = [_parts(label) for label in labels]
    rows["name"] = trace.codes.of(name for name, _ in parts)[which]
    is_operator = [bool(more) and ("seq" in more or bool(_OPERATOR.fullmatch(name))) for name, more in parts]
    chosen = np.array(is_operator, bool)[which] & (rows["end"] >= rows["start"])
    if not chosen.any():
        trace.regions.extend(**rows)
        return
    described = _operators(trace, parts)
    # One process gives the steps, or each moment would lie in several.
    first = rows["process"][chosen].min()
    for own, with_steps in ((rows["process"] == first, True), (rows["process"] != first, False)):
        trace.regions.extend(**take(rows, own))
        found, torch = take(rows, own & chosen) | take(described, which[own & chosen]), HostReader(trace)
        # Each process numbers autograd's nodes from 0.
        sequence = correlation_ids(found.pop("process"), found.pop("sequence") + 1)
        numbered = {"sequence": sequence, "is_backward": found.pop("is_backward")}
        numbered["row"] = trace.spans.extend(kind=trace.codes[OPERATOR], **found)
        torch.numbered.extend(**take(numbered, sequence != MISSING))
        torch.finish(with_steps)


def _operators(trace: Trace, parts: list[tuple[str, dict[str, str]]]) -> Columns:
    """A row for each label."""
    calls, distinct = pd.factorize(pd.Series([(name, more.get("sizes")) for name, more in parts]))
    works, numbers = [_work(*call) for call in distinct], (more.get("seq", "") for _, more in parts)
    return {
        "shapes": trace.codes.of(shapes for shapes, _ in works)[calls],
        "flops": np.array([flops for _, flops in works], np.int64)[calls],
        "is_backward": np.array([bool(_BACKWARD.search(name)) for name, _ in distinct])[calls],
        "sequence": np.array(
            [int(n) if n.isdecimal() and len(n) < 14 else MISSING for n in numbers], np.int64
        ),
    }

"""The `spans` table of an imported trace, and the marks that its steps make."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.nesting import enclosing
from gpuprof_nb._importers.joining import pick
from gpuprof_nb._importers.trace import Columns
from gpuprof_nb._model.spans import SPAN_KINDS, STEP, STEP_POINT
from gpuprof_nb._model.tables import categories, nullable, table


def sort_spans(spans: Columns, values: Sequence[Any]) -> None:
    """By time, and a span before those within it, even if they last as long."""
    spans["end"][:] = np.maximum(spans["start"], spans["end"])
    rows, kinds = pd.factorize(spans["kind"])
    ranks = np.array([SPAN_KINDS.index(values[kind]) for kind in kinds], np.int8)[rows]
    order = np.lexsort((ranks, -spans["end"], spans["start"]))
    ids = np.empty_like(order)
    ids[order] = np.arange(len(order))
    spans["forward"][:] = pick(ids, spans["forward"])
    for column in spans.values():
        column[:] = column[order]


def span_tables(
    spans: Columns, places: dict[str, Any], origin: int, text: Callable[[np.ndarray], pd.Categorical]
) -> dict[str, pd.DataFrame]:
    none = np.empty(0, np.int64)
    parents, _ = enclosing((spans["thread"], spans["start"], spans["end"]), none, none)
    columns = {
        "id": np.arange(len(parents)),
        "parent": nullable(parents),
        **{name: text(spans[name]) for name in ("kind", "name", "type", "shapes", "dtypes")},
        **{name: nullable(spans[name]) for name in ("thread", "forward", "flops", "bytes")},
        **{f"{name}_ns": spans[name] - origin for name in ("start", "end")},
        **places,
    }
    found = table("spans", columns)
    steps = found[found["kind"] == STEP].sort_values("end_ns", kind="stable")
    marks = {
        "time_ns": steps["end_ns"].to_numpy(),
        "name": categories([STEP_POINT][: len(steps)], np.zeros(len(steps), np.intp)),
        "thread": steps["thread"].array,
        "count": np.ones(len(steps), np.int64),
    }
    return {"spans": found, "marks": table("marks", marks)}

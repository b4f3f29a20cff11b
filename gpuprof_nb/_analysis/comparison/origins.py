"""Where a change came from. Times are for each unit of work, where the sides are parts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpuprof_nb._analysis.breakdown import breakdown
from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.comparison.matching import code_of, matched
from gpuprof_nb._analysis.comparison.side import ELAPSED, Side
from gpuprof_nb._analysis.comparison.work import main_kind, usual_steps
from gpuprof_nb._analysis.framework.steps import steps
from gpuprof_nb._analysis.framework.totals import by_operator
from gpuprof_nb._model.spans import PHASES
from gpuprof_nb._model.tables import Recording, rows_of, table_of_rows

_NOWHERE: Place = (None, None)
_UNKNOWN = "unknown"


def _by_place(side: Side) -> defaultdict[Place, Counter[str]]:
    """The breakdown, less the time between cells."""
    found = defaultdict[Place, Counter[str]](Counter)
    left_ns = round(side.parts(ELAPSED, 0).total)
    for kind, file, line, time_ns in rows_of(breakdown(side.recording)[["kind", "file", "line", "time_ns"]]):
        if kind != _UNKNOWN:
            found[_NOWHERE if line is None else (file, line)][kind] += round(time_ns / side.units)
            left_ns -= time_ns
    found[_NOWHERE][_UNKNOWN] = round(max(0, left_ns) / side.units)
    return found


def _ranked(name: str, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    """Each row ends with the times before and after."""
    changes = [(*row, row[-1] - row[-2]) for row in rows if any(row[-2:])]
    return table_of_rows(name, sorted(changes, key=lambda row: -abs(row[-1])))


def lines(before: Side, after: Side) -> pd.DataFrame:
    old, new = _by_place(before), _by_place(after)
    old_rest, new_rest = old.pop(_NOWHERE), new.pop(_NOWHERE)
    pairs = matched(before.recording, after.recording, [*old], [*new])
    old_code, new_code = code_of(before.recording), code_of(after.recording)
    taken = set(pairs.values())
    both = [(place, pairs.get(place, _NOWHERE)) for place in old]
    both += [(_NOWHERE, place) for place in new if place not in taken]
    rows: list[tuple[Any, ...]] = []
    for first, second in both:
        a, b = old[first], new[second]
        places = (
            before.recording.label_of(first[0]),
            first[1],
            after.recording.label_of(second[0]),
            second[1],
        )
        kind = max(a | b, key=lambda kind: abs(b[kind] - a[kind]), default=None)
        rows.append((*places, new_code.get(second) or old_code.get(first), kind, a.total(), b.total()))
    rows += [(*[None] * 5, kind, old_rest[kind], new_rest[kind]) for kind in old_rest | new_rest]
    return _ranked("compared_lines", rows)


def by_name(old: dict[str, float], new: dict[str, float]) -> pd.DataFrame:
    return _ranked(
        "compared_parts", [(name, round(old.get(name, 0)), round(new.get(name, 0))) for name in old | new]
    )


def commands(side: Side) -> dict[str, float]:
    totals = pd.Series(side.commands.sums("duration_ns")[1] / side.units)
    return {
        str(name): ns for name, ns in totals.groupby(side.commands.sites["name"], observed=True).sum().items()
    }


def phases(before: Recording, after: Recording) -> pd.DataFrame:
    kind, means = main_kind(before), []
    for table in map(steps, (before, after)):
        if not (usual := usual_steps(table, kind)).any():
            return by_name({}, {})
        means.append({name: table[f"{name}_ns"][usual].mean() for name in (*PHASES, "other")})
    return by_name(*means)


def operators(sides: Sequence[Side], amounts: Sequence[float]) -> tuple[pd.DataFrame, bool]:
    """And whether it is for a mean step. Without steps, it is divided by those amounts of work."""
    tables = [by_operator(side.recording) for side in sides]
    counts = [int(table["sampled_steps"].to_numpy().max(initial=0)) for table in tables]
    if any(table.empty for table in tables) or any(counts) != all(counts):
        return by_name({}, {}), False
    column = "device_ns" if all(table["device_ns"].fillna(0).any() for table in tables) else "host_ns"
    times = (
        {name: ns / (count or amount) for name, ns in rows_of(table[["operator", column]].dropna())}
        for table, count, amount in zip(tables, counts, amounts, strict=True)
    )
    return by_name(*times), all(counts)

"""What a comparison says in words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gpuprof_nb._analysis.comparison.pair import KERNEL_PER_CALL, Pair
from gpuprof_nb._analysis.comparison.predictions import TOGETHER
from gpuprof_nb._analysis.comparison.side import ELAPSED
from gpuprof_nb._analysis.comparison.totals import Figure
from gpuprof_nb._analysis.comparison.work import CALL, RUN
from gpuprof_nb._analysis.verdicts import FASTER, SLOWER
from gpuprof_nb._model.names import ShortNames, place_text
from gpuprof_nb._model.spans import STEP
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._model.units import format_duration
from gpuprof_nb._views.labels import duration_text
from gpuprof_nb._views.static.verdicts import change_text, clause

_LEAST_SHARE = 0.25  # of the change, for a part to be named as its origin
_LONGEST_CODE = 60


def kernel_names(pair: Pair) -> dict[str, str]:
    """Told apart among the kernels of both profiles."""
    names = [name for side in pair.wholes for name in side.commands.sites["name"].tolist()]
    short = ShortNames(names)
    return {name: short[name] for name in names}


def signed(nanoseconds: float) -> str:
    return ("+" if nanoseconds > 0 else "−" if nanoseconds else "") + format_duration(abs(nanoseconds))


def line_texts(row: tuple[Any, ...]) -> tuple[str, str]:
    """The place and the code of a row of `lines`."""
    old, new = place_text(*row[:2]), place_text(*row[2:4])
    if not (old or new):
        return "no line of yours", ""
    place = (
        new if old == new else f"{old} → {new}" if old and new else f"{old} (gone)" if old else f"{new} (new)"
    )
    return place, (row[4] or "")[:_LONGEST_CODE]


def _judged(figure: Figure, of: str = "") -> str:
    times = f"from {duration_text(figure.before)} to {duration_text(figure.after)}"
    if figure.estimate is None or not figure.is_whole:
        return f"{figure.verdict}{', since a profile is not whole' * (not figure.is_whole)}: {times}{of}"
    return f"{clause(figure.estimate, of)}, {times}"


def opening(pair: Pair) -> str:
    units = pair.units
    unit = "" if units is None else units.name if units.name in (CALL, RUN, STEP) else repr(units.name)
    text = _judged(pair.headline, f" for each {unit}" if pair.per else "")
    if units is not None and units.differ:
        amounts = f"{units.before.amount:,.0f} and {units.after.amount:,.0f} "
        amounts += f"of {unit}" if unit != units.name else "kernel calls" if unit == CALL else f"{unit}s"
        text += f"; the runs hold different amounts of work ({amounts})"
    return f"{text[0].upper()}{text[1:]}."


def _origins(pair: Pair) -> Iterator[str]:
    figure, names = pair.headline, kernel_names(pair)
    change = (figure.after or 0) - (figure.before or 0)
    in_a_step = pair.phases["change_ns"].sum()

    def main(table: pd.DataFrame, whole: float, most: int = 1) -> list[tuple[Any, ...]]:
        rows = rows_of(table.head(8)) if whole * change > 0 else []
        return [row for row in rows if row[-1] / whole >= _LEAST_SHARE][:most]

    for row in main(pair.lines.dropna(how="all", subset=["line_before", "line_after"]), change, 2):
        yield f"{line_texts(row)[0]} ({signed(row[-1])})"
    for name, *_, ns in main(pair.phases, in_a_step):
        yield f"the {name} phase ({signed(ns)} per step)"
    for name, *_, ns in main(pair.operators, in_a_step if pair.operators_per == f" per {STEP}" else change):
        yield f"{name[:_LONGEST_CODE]} ({signed(ns)}{pair.operators_per})"
    for name, *_, ns in main(pair.commands, change):
        yield f"{names[name]} on the device ({signed(ns)})"


def _predicted(pair: Pair) -> Iterator[str]:
    names, rows = kernel_names(pair), rows_of(pair.predictions)
    changes = [
        f"{names.get(target, target)} takes {'no time now' if speedup == 1 else change_text(1 - speedup)}"
        for target, kind, speedup, *_ in rows
        if (target, kind) != (TOGETHER, None)
    ]
    if rows:
        gain, measured = rows[-1][3], rows[-1][-1]
        predicted = change_text(1 - gain) if gain >= 0.0005 else "no gain"
        yield (
            f"What changed: {'; '.join(changes)}. "
            f"For that, what-if predicts {predicted}, and {change_text(1 - measured)} was measured."
        )


def further(pair: Pair) -> Iterator[str]:
    """What follows the opening sentence."""
    if pair.work_differs and pair.per and pair.units and pair.units.name not in (CALL, RUN):
        whole = pair.figures[ELAPSED]
        yield f"In all, the runs took {duration_text(whole.before)} and {duration_text(whole.after)}."
    if pair.units and pair.units.name == CALL and (estimate := pair.figures[KERNEL_PER_CALL].estimate):
        yield f"Kernel time for each call: {clause(estimate).replace(':', ',')}."
    if pair.headline.verdict in (FASTER, SLOWER):
        if found := list(_origins(pair)):
            yield f"The change came from {'; '.join(found)}."
    else:
        for measure in pair.gated()[1:]:
            if (figure := pair.figures[measure]).verdict in (FASTER, SLOWER):
                yield f"{measure[0].upper()}{measure[1:]}: {_judged(figure).replace(':', ',')}."
    yield from _predicted(pair)

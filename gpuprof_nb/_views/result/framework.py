"""The tables of steps, modules and operators, as rows of text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.framework.steps import loop_of, steps
from gpuprof_nb._analysis.framework.totals import Range, by_module, by_operator, within
from gpuprof_nb._model.names import cut
from gpuprof_nb._model.spans import STEP
from gpuprof_nb._model.tables import Recording, plain, rows_of
from gpuprof_nb._model.units import format_duration, rate_text
from gpuprof_nb._views.step_split import PARTS, Split

Sheet = dict[str, Any]  # `rows` with the headings first, how many columns are `words`, and a `note`
_MOST_ROWS = 200


def _split(recording: Recording, range_ns: Range = None) -> Split:
    rows = steps(recording)
    rows = rows[within(plain(rows["end_ns"]), range_ns)]
    labels = rows["kind"].where(~rows["warm_up"], rows["kind"] + " warm-up").to_numpy(str)
    busy_ns = plain(rows["device_busy_ns"]) if rows["device_busy_ns"].notna().all() else None
    return Split(labels, plain(rows["step"]), rows[[f"{one}_ns" for one in PARTS]].to_numpy().T, busy_ns)


def heading(recording: Recording) -> list[str] | None:
    """For each process, in a profile of several."""
    if not recording.tables.size("spans"):
        return None
    loop = loop_of(recording)
    steady = ~loop.is_warm_up
    count = int(np.bincount(loop.process).max(initial=0))
    return Split(loop.kinds[steady], loop.number[steady], loop.phase_ns[:, steady]).heading(count)


def sheets(recording: Recording, range_ns: Range = None) -> dict[str, Sheet]:
    """By the name of their tab. Those with no rows are left out."""
    if not recording.tables.size("spans"):
        return {}
    found, loop, kind = {}, loop_of(recording), None
    if len((split := _split(recording, range_ns)).number):
        found["Steps"] = {"rows": split.rows(), "words": 1, "chart": split.chart(), "note": ""}
        if loop.is_sampled.any():  # a mean over steps of several kinds would describe none of them
            kind = loop.longest_kind(within(loop.end, range_ns))
    tables = (
        ("Modules", by_module(recording, kind, range_ns), _module_rows, 2, "by_module()"),
        ("Operators", by_operator(recording, False, kind, range_ns), _operator_rows, 1, "by_operator()"),
    )
    for title, table, rows_for, words, method in tables:
        if len(table):
            sampled, whole = table[["sampled_steps", "all_steps"]].iloc[0]
            columns = zip(*rows_for(table, max(1, sampled) if kind else 1), strict=True)
            noun = STEP if kind == STEP else f"{kind} step"
            found[title] = {
                "rows": list(zip(*(column for column in columns if any(column[1:])), strict=True)),
                "words": words,
                "note": f"Means for one {noun}, from a sample of {sampled:,} of {whole:,}." if kind else "",
                "count": len(table),
                "method": method,
            }
    return found


def _time(ns: int | None, steps: int) -> str:
    return format_duration(ns / steps) if ns else ""


def _count(calls: int, steps: int) -> str:
    return f"{calls / steps:,.2f}".rstrip("0").removesuffix(".")


def _rate(amount: int | None, ns: int | None, unit: str) -> str:
    return rate_text(1e9 * amount / ns, unit) if amount and ns else ""


def _share(ns: int, whole_ns: int) -> str:
    return "<0.1%" if 0 < ns < 0.0005 * whole_ns else f"{ns / whole_ns:.1%}" if ns else ""


def _module_rows(table: pd.DataFrame, steps: int) -> Iterator[list[str]]:
    yield ["module", "type", "calls", "forward", "backward", "device"]
    for name, type_name, calls, *times in rows_of(table.iloc[:_MOST_ROWS, :6]):
        yield [
            cut(name or "(model)"),
            cut(type_name or "?"),
            _count(calls, steps),
            *(_time(ns, steps) for ns in times),
        ]


def _operator_rows(table: pd.DataFrame, steps: int) -> Iterator[list[str]]:
    """Shares and rates are of device time, where there is any."""
    is_on_device = bool(table["device_ns"].sum())
    table = table.assign(ns=table["device_ns" if is_on_device else "host_ns"].fillna(0))
    running_ns = table["device_ns" if is_on_device else "inclusive_ns"]
    shown, whole_ns = ["operator", "calls", "host_ns", "device_ns", "ns", "flops", "bytes"], table["ns"].sum()
    yield ["operator", "calls", "host", "device", "share", "arithmetic", "memory"]
    for name, calls, host_ns, device_ns, ns, flops, moved, running in rows_of(
        table[shown].assign(running=running_ns).head(_MOST_ROWS)
    ):
        times = _time(host_ns, steps), _time(device_ns, steps), _share(ns, whole_ns)
        rates = _rate(flops, running, "FLOP/s"), _rate(moved, running, "B/s")
        yield [cut(name or "?"), _count(calls, steps), *times, *rates]

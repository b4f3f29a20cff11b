"""Whether a straggler's extra time went on its device or on its host."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._model.tables import plain

_MOST, _LITTLE = 2 / 3, 1 / 3
SLOW_DEVICE = "See whether its device is slower, throttled or shared, or its inputs are larger."
SLOW_MACHINE = "See whether its inputs are larger, or its machine is slower or busy with something else."


class Side(NamedTuple):
    evidence: str
    advice: str
    is_in_kernels: bool


def time_within(work: pd.DataFrame, rows: pd.DataFrame, when: str) -> np.ndarray:
    """For each task or region, the time of those commands or waits that its thread began inside it."""
    rows = rows[rows[when].notna() & rows["end_ns"].notna()]

    def keyed(table: pd.DataFrame, column: str, **more: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"at": plain(table[column]), "thread": plain(table["thread"]), **more})

    inner = keyed(rows, when, ns=plain(rows["end_ns"]) - plain(rows["start_ns"]))
    outer = keyed(work, "start_ns", until=plain(work["end_ns"]), row=np.arange(len(work)))
    found = pd.merge_asof(inner.sort_values("at"), outer.sort_values("at"), on="at", by="thread")
    found = found[found["at"] < found["until"]]
    return np.bincount(found["row"].to_numpy(np.int64), found["ns"], len(work))


def slow_side(extra_ns: float, kernels: tuple[float, float], waits: tuple[float, float]) -> Side:
    """Each pair has its own time in the work that was compared, and what the others would have taken."""
    in_kernels, in_waits = ((own - usual) / extra_ns for own, usual in (kernels, waits))
    if in_kernels >= _MOST:
        longer = f"took {kernels[0] / kernels[1]:.1f}× as long" if kernels[1] else "took that time"
        return Side(f" Its kernels {longer}.", SLOW_DEVICE, True)
    if in_waits >= _MOST:
        advice = "See whether its device is shared, or its copies are slower or larger."
        return Side(" It spent most of the difference waiting for its device.", advice, False)
    if not any(kernels):  # no device was seen, so nothing is known about sides
        return Side("", SLOW_MACHINE, False)
    if (on_device := max(in_kernels, in_waits)) <= _LITTLE:
        return Side(" Most of the difference went on its host, not on its device.", SLOW_MACHINE, False)
    evidence = f" Its device accounts for {on_device:.0%} of the difference, and its host for the rest."
    return Side(evidence, "See whether its inputs are larger, or its whole machine is slower or busy.", False)

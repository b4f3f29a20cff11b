"""Two runs, and all that can be said of the change between them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.comparison import origins, totals
from gpuprof_nb._analysis.comparison.noise import SHORT_COMMAND_NS
from gpuprof_nb._analysis.comparison.predictions import predictions
from gpuprof_nb._analysis.comparison.side import BUSY, ELAPSED, Side
from gpuprof_nb._analysis.comparison.totals import Figure, Kernel
from gpuprof_nb._analysis.comparison.work import CALL, RUN, declared_units, inferred_units
from gpuprof_nb._analysis.findings import throttling
from gpuprof_nb._analysis.verdicts import CANNOT_TELL, FASTER, SLOWER, Estimate
from gpuprof_nb._model.missing import is_our_own, losses_text, may_have_locked_clocks
from gpuprof_nb._model.spans import STEP
from gpuprof_nb._model.tables import Recording, table_of_rows

KERNEL_PER_CALL = f"kernel time per {CALL}"
_TELLING_CROWDED, _ABOUT_DOUBLE = 0.1, 1.75
_LEAST_BUSY = 0.01  # of the elapsed time, for a slower device to matter by itself


def _per_call(kernels: list[Kernel]) -> Figure:
    """With the calls of the run before, so that another mix of kernels is not taken for a change."""
    shared = [(one, mean) for one in kernels if one.kind == "kernel" and (mean := one.mean.estimate)]
    if not shared:
        return Figure(None, None)
    weights = [one.total.before or 0 for one, _ in shared]
    # The kernels' errors add in full, since one disturbance slows them all.
    estimate = Estimate(*np.average([mean for _, mean in shared], axis=0, weights=weights).tolist())
    mean_ns = sum(weights) / sum(one.calls[0] for one, _ in shared)
    return Figure(mean_ns, mean_ns * estimate.value, estimate, shared[0][0].total.is_whole)


class Pair:
    def __init__(self, before: Recording, after: Recording) -> None:
        self.wholes = wholes = Side(before), Side(after)
        self.units = units = declared_units(before, after) or inferred_units(before, after)
        self.work_differs = units is not None and units.differ
        self.kernels = totals.kernels(*wholes, per_call=self.work_differs)
        self.figures = totals.overall(*wholes)
        self.per = ""  # what ends the name of each figure that the verdict rests on
        self.sides = wholes
        if units is not None:
            parts = Side(before, units.before), Side(after, units.after)
            for measure in (ELAPSED, BUSY):
                self.figures[f"{measure} per {units.name}"] = totals.of_time(measure, *parts)
            if self.work_differs and self.kernels:
                self.figures[KERNEL_PER_CALL] = _per_call(self.kernels)
            # A whole program that makes more calls may be doing more, or wasting more. Nothing says which.
            is_unsure = units.name == CALL and is_our_own(before) and is_our_own(after)
            if units.name == RUN or (units.differ and not is_unsure):
                self.per, self.sides = f" per {units.name}", parts

    @property
    def _amounts(self) -> tuple[float, float]:
        return (self.units.before.amount, self.units.after.amount) if self.units and self.per else (1, 1)

    @property
    def headline(self) -> Figure:
        return self.figures[ELAPSED + self.per]

    def is_judged(self, measure: str) -> bool:
        """Totals of different amounts of work are neither faster nor slower."""
        return " per " in measure or not (self.per and self.work_differs)

    def gated(self) -> list[str]:
        """The figures whose rise is a slowdown. Set-up can hide a slower loop or device from the total."""
        names = [ELAPSED + self.per]
        if self.headline.verdict != FASTER:
            if self.units is not None and self.units.name != CALL:
                names.append(f"{ELAPSED} per {self.units.name}")
            side, busy_ns = self.sides[1], self.figures[BUSY + self.per].after or 0
            is_short = busy_ns * side.units < SHORT_COMMAND_NS * len(side.commands)
            is_erratic = is_short and side.recording.host_devices
            if busy_ns >= _LEAST_BUSY * (self.headline.after or 0) > 0 and not is_erratic:
                names.append(BUSY + self.per)
        return list(dict.fromkeys(names))

    def is_slower(self, measure: str, limit: float) -> bool:
        figure = self.figures[measure]
        return figure.verdict == SLOWER and (figure.ratio or 0) > 1 + limit

    def is_obscured(self, measure: str) -> bool:
        """Whether it about doubled on a machine that was too busy to tell why."""
        figure, crowded = self.figures[measure], max(side.crowded for side in self.wholes)
        is_large = figure.verdict == CANNOT_TELL and (figure.ratio or 0) >= _ABOUT_DOUBLE
        return is_large and crowded >= _TELLING_CROWDED

    @cached_property
    def overall_table(self) -> pd.DataFrame:
        rows = [totals.time_row(name, one, self.is_judged(name)) for name, one in self.figures.items()]
        rows[5:5] = totals.count_rows(*self.wholes)
        return table_of_rows("compared_overall", rows)

    @cached_property
    def kernel_table(self) -> pd.DataFrame:
        return table_of_rows("compared_kernels", [one.row(self.work_differs) for one in self.kernels])

    @cached_property
    def lines(self) -> pd.DataFrame:
        return origins.lines(*self.sides)

    @cached_property
    def commands(self) -> pd.DataFrame:
        return origins.by_name(*map(origins.commands, self.sides))

    @cached_property
    def phases(self) -> pd.DataFrame:
        return origins.phases(*(side.recording for side in self.wholes))

    @cached_property
    def _operators(self) -> tuple[pd.DataFrame, bool]:
        return origins.operators(self.wholes, self._amounts)

    @property
    def operators(self) -> pd.DataFrame:
        return self._operators[0]

    @property
    def operators_per(self) -> str:
        return f" per {STEP}" if self._operators[1] else self.per

    @cached_property
    def predictions(self) -> pd.DataFrame:
        rows = []
        if (figure := self.headline).is_whole and figure.before and figure.ratio is not None:
            old, new = self._amounts
            found = predictions(self.wholes, self.sides, self.kernels, new / old, figure.before)
            rows = [(*row, 1 - figure.ratio) for row in found]
        return table_of_rows("compared_predictions", rows)

    def notes(self) -> Iterator[str]:
        for when, side in zip(("before", "after"), self.wholes, strict=True):
            if side.missing:
                losses = losses_text(side.recording.dropped, side.missing)
                yield f"The profile from {when} is not whole ({losses}), so its totals may be too low."
            if side.has_failed:
                yield f"An exception ended the run from {when}, so its totals may be too low."
            yield from (f"In the run from {when}, {one.evidence}" for one in throttling.find(side.recording))
        locked = [may_have_locked_clocks(side.recording.notes) for side in self.wholes]
        if locked[0] != locked[1]:
            yield (
                f"Only the run from {'before' if locked[0] else 'after'} sampled NVIDIA's hardware "
                "counters, which can lock the GPU's clocks and so change how long kernels take. Give both "
                "the same metrics."
            )
        if max(side.crowded for side in self.wholes) >= _TELLING_CROWDED:
            shares = zip((side.crowded for side in self.wholes), ("before", "after"), strict=True)
            # A snapshot or an imported trace has no such figure.
            told = ", and ".join(f"{share:.0%} of the run from {when}" for share, when in shares if share)
            yield f"Other processes had the cores for about {told}. The intervals allow for that."
        old, new = (", ".join(sorted(set(side.recording.device_names.values()))) for side in self.wholes)
        if old and new and old != new:
            yield f"The runs used different devices: {old} before, and {new} after."

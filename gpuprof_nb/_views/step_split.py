"""A loop's steps as a table and a chart, for the live view and the result."""

from typing import Any, NamedTuple

import numpy as np

from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.spans import PHASES
from gpuprof_nb._model.units import format_count, format_duration, format_value

PARTS = (*PHASES, "other")
COLOURS = ("#d9a05b", "#6b9fd4", "#9a86c9", "#6bb08a", "#a9aeb5")
MOST_COLUMNS = 120


class Split(NamedTuple):
    """Some steps, in order."""

    label: np.ndarray  # those with the same share a row of the table
    number: np.ndarray
    ns: np.ndarray  # a row for each of `PARTS`
    busy_ns: np.ndarray | None = None

    def _rate(self, own: np.ndarray) -> str:
        return format_value(1e9 * own.sum() / max(1, self.ns[:, own].sum()), "")

    def heading(self, count: int) -> list[str]:
        """With the rate of the steps that took longest."""
        if not count:
            return []
        _, codes = np.unique(self.label, return_inverse=True)
        longest = np.bincount(codes, self.ns.sum(axis=0)).argmax()
        return [format_count(count, "step"), f"{self._rate(codes == longest)} steps/s"]

    def rows(self) -> list[list[str]]:
        """The headings first."""
        rows = [["steps", "count", "steps/s", "mean", *PARTS, *["device busy"] * (self.busy_ns is not None)]]
        for label in dict.fromkeys(self.label.tolist()):
            own = self.label == label
            parts, count = self.ns[:, own].sum(axis=1), int(own.sum())
            shown = parts if self.busy_ns is None else np.append(parts, self.busy_ns[own].sum())
            shares = (f"{share:.0%}" if share else "" for share in shown / max(1, parts.sum()))
            rows.append(
                [shorten(label), f"{count:,}", self._rate(own), format_duration(parts.sum() / count), *shares]
            )
        return rows

    def chart(self) -> dict[str, Any]:
        """A column is the mean of some steps. One that is far above the rest is cut off."""
        count = len(self.number)
        firsts = np.unique(np.linspace(0, count, MOST_COLUMNS, endpoint=False).astype(int))
        means = np.add.reduceat(self.ns, firsts, axis=1) / np.diff(firsts, append=count)
        totals, spans = (
            means.sum(axis=0),
            (self.number[firsts], self.number[np.append(firsts[1:], count) - 1]),
        )
        top_ns = max(1, min(totals.max(), 2 * np.quantile(totals, 0.9, method="lower")))
        titles = (
            f"{f'step {first:,}' if first == last else f'steps {first:,} to {last:,}'}: {format_duration(ns)}"
            for first, last, ns in zip(*spans, totals, strict=True)
        )
        heights = (100 * means / np.maximum(totals, top_ns)).round(1).T.tolist()
        return {
            "key": list(zip(PARTS, COLOURS, strict=True)),
            "top": format_duration(top_ns),
            "ends": [f"step {number:,}" for number in self.number[[0, -1]]],
            "columns": list(zip(titles, heights, strict=True)),
        }

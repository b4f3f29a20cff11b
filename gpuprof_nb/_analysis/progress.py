"""Totals of progress points over an interval, in a form that adds and subtracts exactly."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain, table

_COUNTS = ["delta", "arrival", "departure"]
_NOT_A_PART = "only an earlier snapshot of the same run, or a part of an interval, can be subtracted"


def _names(rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(rows["name"].to_numpy(object))


@dataclass(frozen=True)
class Tally:
    duration_ns: int
    # By name: the counts, time in flight, and whether the point has marks and regions at all.
    totals: pd.DataFrame
    latencies: pd.DataFrame  # name and ns, for each departure

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.duration_ns + other.duration_ns,
            self._combined(other, 1),
            pd.concat([self.latencies, other.latencies], ignore_index=True),
        )

    def __sub__(self, other: "Tally") -> "Tally":
        totals = self._combined(other, -1)
        left = self.latencies.value_counts().sub(other.latencies.value_counts(), fill_value=0)
        if other.duration_ns > self.duration_ns or (totals[_COUNTS] < 0).to_numpy().any() or (left < 0).any():
            raise ValueError(_NOT_A_PART)
        latencies = left.index.repeat(left.to_numpy(np.int64)).to_frame(index=False)
        # A departure may reach the store just after the snapshot that counted its region as open.
        totals["flight_ns"] = totals["flight_ns"].clip(lower=0)
        return Tally(self.duration_ns - other.duration_ns, totals, latencies)

    def _combined(self, other: "Tally", sign: int) -> pd.DataFrame:
        signs = [1 if column.startswith("has_") else sign for column in other.totals.columns.astype(str)]
        return _summed(self.totals, other.totals * signs)

    def table(self) -> pd.DataFrame:
        totals, seconds = self.totals, self.duration_ns / 1e9 or np.nan
        by_name = self.latencies["ns"].astype(float).groupby(self.latencies["name"])
        latency = {"mean": by_name.mean(), "p50": by_name.quantile(0.5), "p99": by_name.quantile(0.99)}
        columns: dict[str, Any] = {
            **{column: totals[column] for column in _COUNTS},
            "per_second": totals["delta"].where(totals["has_marks"] > 0, totals["departure"]) / seconds,
            **{f"latency_{key}_ns": own.reindex(totals.index).round() for key, own in latency.items()},
            "in_flight_mean": (totals["flight_ns"] / 1e9 / seconds).where(totals["has_regions"] > 0),
        }
        return table("progress", {"name": totals.index, **{key: c.to_numpy() for key, c in columns.items()}})


def _summed(*parts: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(parts).groupby(level=0).sum()


def _interval(duration_ns: int, start_ns: float | None, end_ns: float | None) -> tuple[int, int]:
    for time in (start_ns, end_ns):
        if time is not None and (not isinstance(time, Real) or math.isnan(time)):
            raise TypeError(f"a time is a number of nanoseconds since the profile began, not {time!r}")
    if start_ns is not None and end_ns is not None and start_ns > end_ns:
        raise ValueError(f"start_ns ({start_ns}) is after end_ns ({end_ns})")
    start, end = np.clip([start_ns or 0, duration_ns if end_ns is None else end_ns], 0, duration_ns)
    return round(start), round(end)


def tally(recording: Recording, start: float | None = None, end: float | None = None) -> Tally:
    """What happened after `start` and up to `end`, for each point that had been reached by then."""
    start_ns, end_ns = _interval(recording.duration_ns, start, end)
    marks, regions = recording.marks, recording.regions
    marks, regions = marks[marks["time_ns"] <= end_ns], regions[regions["start_ns"] <= end_ns]
    starts, ends = plain(regions["start_ns"]), plain(regions["end_ns"])
    ends = np.where(ends == MISSING, np.iinfo(np.int64).max, ends)
    after = start_ns or -1  # what happened at time 0 belongs to the first interval
    departed = (ends > after) & (ends <= end_ns)
    of_marks = {"delta": plain(marks["count"]) * (plain(marks["time_ns"]) > after), "has_marks": 1}
    of_regions = {
        "arrival": starts > after,
        "departure": departed,
        "flight_ns": np.maximum(np.minimum(ends, end_ns) - np.maximum(starts, start_ns), 0),
        "has_regions": 1,
    }
    zeros = dict.fromkeys([*of_marks, *of_regions], 0)
    parts = (
        pd.DataFrame(zeros | own, index=_names(rows), dtype=np.int64)
        for own, rows in ((of_marks, marks), (of_regions, regions))
    )
    latencies = pd.DataFrame({"name": _names(regions)[departed], "ns": (ends - starts)[departed]})
    return Tally(end_ns - start_ns, _summed(*parts), latencies)

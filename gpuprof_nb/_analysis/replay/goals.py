"""What a gain is measured on: the whole profile, or a point's throughput or latency."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.idle import profiled_ns
from gpuprof_nb._analysis.replay.graph import Outcome
from gpuprof_nb._analysis.replay.steps import NO_STEP, Steps
from gpuprof_nb._analysis.replay.targets import suggesting
from gpuprof_nb._model.tables import Recording, plain

THROUGHPUT, LATENCY = "throughput", "latency"


class Goal(NamedTuple):
    name: str | None  # None for the whole profile
    kind: str | None
    recorded_ns: int  # the whole time, the time from a point's first event to its last, or all its latency
    units: int  # done in that time
    ends: np.ndarray  # steps
    starts: np.ndarray  # for latency, the step that began each of `ends`; for throughput, their times

    def gain(self, outcome: Outcome) -> float:
        if self.kind == LATENCY:
            saved = (outcome.steps[self.ends] - outcome.steps[self.starts]).sum()
        elif self.kind == THROUGHPUT:
            saved = self.recorded_ns - _span(self.starts - outcome.steps[self.ends], self.starts)
        else:
            saved = outcome.nodes[-1]
        return float(saved / self.recorded_ns)

    def rate(self, gain: float) -> float | None:
        """For throughput: the units a second that it would have. None where there would be no limit."""
        left_ns = self.recorded_ns * (1 - gain)
        return 1e9 * self.units / left_ns if self.kind == THROUGHPUT and left_ns >= 1 else None


def _span(times: np.ndarray, recorded: np.ndarray) -> float:
    """From the first to the last, which leaves out the set-up; a lone event counts from the beginning."""
    return float(np.ptp(times) if np.ptp(recorded) else times.max())


class Goals:
    def __init__(self, recording: Recording, steps: Steps) -> None:
        self._recording, self._steps = recording, steps
        none = np.empty(0, np.int64)
        self.whole = Goal(None, None, max(1, profiled_ns(recording)), 1, none, none)

    def names(self, most: int | None = None) -> list[str]:
        """The most often reached first. A name with both marks and regions is two points."""
        if not self._steps.are_tied:
            return []
        regions = self._recording.regions
        ended = regions["name"][regions["end_ns"] > regions["start_ns"]]
        marked, timed = (
            names.value_counts().loc[lambda c: c > 0] for names in (self._recording.marks["name"], ended)
        )
        counts = {
            f"{name} ({kind})" if name in other else str(name): count
            for kind, own, other in ((THROUGHPUT, marked, timed), (LATENCY, timed, marked))
            for name, count in own.iloc[:most].items()
        }
        return sorted(counts, key=lambda name: -counts[name])[:most]

    def named(self, point: str | None) -> list[Goal]:
        if point is None:
            return [self.whole]
        if not isinstance(point, str):
            raise TypeError(f"a point is the name of a gp.progress or a gp.region, not {point!r}")
        found = [goal for goal in (self._marks(point), self._latency(point)) if goal is not None]
        if len(found) == 2:
            return [goal._replace(name=f"{point} ({goal.kind})") for goal in found]
        if found:
            return found
        goal = None
        if (name := point.removesuffix(f" ({THROUGHPUT})")) != point:
            goal = self._marks(name) or self._departures(name)
        elif (name := point.removesuffix(f" ({LATENCY})")) != point:
            goal = self._latency(name)
        if goal is not None:
            return [goal._replace(name=point)]
        if known := self.names():
            raise suggesting("point", point, known)
        raise ValueError(
            f"unknown point {point!r}: this profile has none. Call gp.progress({point!r}) each time a "
            f"unit of work is done, or put `with gp.region({point!r}):` around it, and profile again."
        )

    def _marks(self, name: str) -> Goal | None:
        marks = self._recording.marks
        own = (marks["name"] == name).to_numpy()
        return self._throughput(name, self._steps.of["mark"][own], plain(marks["count"])[own])

    def _departures(self, name: str) -> Goal | None:
        ends = self._steps.of["region end"][(self._recording.regions["name"] == name).to_numpy()]
        return self._throughput(name, ends, np.ones(len(ends), np.int64))

    def _throughput(self, name: str, ends: np.ndarray, counts: np.ndarray) -> Goal | None:
        ends, counts = ends[ends != NO_STEP], counts[ends != NO_STEP]
        times = self._steps.time[ends]
        if not len(ends) or _span(times, times) <= 0:
            return None
        units = counts[times > times.min()] if np.ptp(times) else counts
        return Goal(name, THROUGHPUT, int(_span(times, times)), int(units.sum()), ends, times)

    def _latency(self, name: str) -> Goal | None:
        starts, ends = self._steps.of["region start"], self._steps.of["region end"]
        own = (self._recording.regions["name"] == name).to_numpy() & (ends != NO_STEP)
        total = int((self._steps.time[ends[own]] - self._steps.time[starts[own]]).sum())
        return Goal(name, LATENCY, total, int(own.sum()), ends[own], starts[own]) if total > 0 else None

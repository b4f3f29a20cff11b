"""Loops that sleep until a deadline. Time that is saved in one is slept, so the loop gets no faster.

A sleep is of that kind if its argument is worked out from a clock, or if it ends at much steadier times than
its own lengths would give.
"""

import re

import numpy as np

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.replay.blocking import neighbours, pauses
from gpuprof_nb._analysis.replay.device import grouped
from gpuprof_nb._analysis.replay.steps import AFTER_CALLS, BEFORE_CALLS, Added, Steps
from gpuprof_nb._model.records import lines_of
from gpuprof_nb._model.tables import Recording, rows_of

_CLOCK = re.compile(r"\b(time|perf_counter|monotonic|now|default_timer)(_ns)?\(")
_FIXED = re.compile(r"sleep\([\d.][\d._e*/ -]*\)")
_ASSIGNED = re.compile(r"([\w.]+)\s*(?::|[-+])?=(?!=)(.*)")
_NAME = re.compile(r"[\w.]+")
_MOST_LINES_UP, _LONGEST_LINE = 30, 300
_FEWEST_TIMED, _STEADIER, _LEAST_SPREAD_NS = 8, 4, 200_000
_LONGEST_TURN = 3  # usual turns; after a longer time, the loop has been started anew


def reads_a_clock(lines: list[str]) -> bool:
    """Of the sleep on the last of these lines. One that is cut short, as by `min`, is a poll with a timeout.

    >>> reads_a_clock(["spent = time.time() - began", "left = 0.04 - spent", "sleep(max(0, left))"])
    True
    >>> reads_a_clock(["spent = time.time() - began", "time.sleep(pause - 1)"])
    False
    """
    *above, own = (line[:_LONGEST_LINE].partition("#")[0] for line in lines)
    text = own.partition("sleep(")[2].partition(";")[0]
    for found in map(_ASSIGNED.search, reversed(above)):
        if found and found[1] in _NAME.findall(text):
            text += f" {found[2]}"
    return bool(_CLOCK.search(text)) and "-" in text and "min(" not in text


def _spread(values: np.ndarray) -> float:
    return float(np.quantile(np.abs(values - np.median(values)), 0.8, method="lower"))


def _ends_steadily(before: np.ndarray, after: np.ndarray, asleep_ns: np.ndarray) -> bool:
    """From the steps around each sleep, whose times are exact."""
    lengths = after - before
    if len(np.unique(after)) < max(_FEWEST_TIMED, len(after)) or np.median(asleep_ns / lengths) < 0.5:
        return False
    # A sleep that makes up for its work changes from turn to turn, while the turns stay alike.
    return _spread(np.diff(lengths)) > max(_LEAST_SPREAD_NS, _STEADIER * _spread(np.diff(after)))


class Pacing:
    """Its times are on the samples' axis."""

    def __init__(self, recording: Recording, samples: HostSamples, steps: Steps) -> None:
        self._samples = samples
        self.places: list[Place] = []
        found = [np.empty((3, 0), np.int64)]
        if steps.are_tied and samples.is_asleep.any():
            known = np.sort(samples.of_threads(steps.thread, (steps.time, steps.time))[0])
            found += self._loops(recording, known, steps.end_ns)
        self._starts, self._ends, self._since = np.concatenate(found, axis=1)

    def _loops(self, recording: Recording, known: np.ndarray, end_ns: int) -> list[np.ndarray]:
        """For each, a row of its sleeps' starts, one of their ends, and one of when each turn began."""
        samples, found = self._samples, []
        starts, ends, firsts = pauses(samples, samples.is_asleep, known, end_ns, samples.node)
        before, after = neighbours(known, samples.at[firsts])
        keys = samples.node[firsts] * len(samples.threads) + samples.lane[firsts]
        for own in grouped(np.arange(len(keys)), keys):
            if len(own) < 2:
                continue
            (place,) = rows_of(recording.stacks[["file", "line"]].iloc[samples.node[firsts[own[:1]]]])
            file, line = place
            lines = lines_of(recording.source_of(file).text if file and line else None)
            lines = lines[:line][-_MOST_LINES_UP:] if 0 < (line or 0) <= len(lines) else [""]
            if _FIXED.search(lines[-1][:_LONGEST_LINE]):
                continue  # busy cores can make any sleep end steadily, on the scheduler's ticks
            if reads_a_clock(lines) or _ends_steadily(before[own], after[own], (ends - starts)[own]):
                self.places.append(place)
                usual = int(np.median(turns := np.diff(ends[own])))
                turns = np.append(usual, np.where(turns > _LONGEST_TURN * usual, usual, turns))
                origin = samples.lane[firsts[own[0]]] * samples.width
                found.append(
                    np.array([starts[own], ends[own], np.clip(ends[own] - turns, origin, starts[own])])
                )
        return found

    def steps(self) -> Added:
        kinds = {
            "sleep start": (self._starts, AFTER_CALLS),
            "sleep end": (self._ends, BEFORE_CALLS),
            "turn": (self._since, BEFORE_CALLS),
        }
        return {kind: (*self._samples.threads_and_times(at), tie) for kind, (at, tie) in kinds.items()}

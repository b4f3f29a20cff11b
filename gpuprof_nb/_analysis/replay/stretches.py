"""Which lines the host's time between two steps was spent on.

A stretch is often too short for a sample. It then takes after the nearest sample in a stretch between the
same two calls, so that a line which the device hides is not mixed up with one that keeps it waiting.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._analysis.host import HostSamples, cells
from gpuprof_nb._analysis.intervals import holding, overlaps
from gpuprof_nb._analysis.replay.graph import Graph
from gpuprof_nb._analysis.replay.steps import NO_STEP, Steps
from gpuprof_nb._model.tables import Recording


class Pieces(NamedTuple):
    step: np.ndarray
    sample: np.ndarray
    ns: np.ndarray


def _calls(recording: Recording, steps: Steps) -> np.ndarray:
    """For each step, a code that the same call has each time round a loop."""
    codes = {"enqueue": compact(recording).site, "mark": recording.marks["name"].cat.codes.to_numpy()}
    for edge in ("start", "end"):
        codes[f"wait {edge}"] = compact(recording, "waits").site
        codes[f"region {edge}"] = recording.regions["name"].cat.codes.to_numpy()
    found = np.full(len(steps) + 1, -1)  # the last is for NO_STEP
    for number, (kind, own) in enumerate(steps.of.items()):
        found[own] = np.asarray(codes.get(kind, 0), np.int64) * len(steps.of) + number
    return np.asarray(pd.factorize(found[:NO_STEP])[0])


def sampled_pieces(recording: Recording, graph: Graph, samples: HostSamples) -> Pieces:
    """Outside compilations and slow launches, whose times are known exactly, and outside any wait."""
    steps = graph.steps
    if not len(samples) or not steps.are_tied:
        return Pieces(*np.empty((3, 0), np.int64))
    is_known = np.any([steps.within(*steps.spans(kind)) for kind in ("wait", "build", "collective")], axis=0)
    is_known[graph.launch_steps()[0]] = is_known[steps.of.get("work taken", [])] = True
    rows = np.flatnonzero(~is_known)
    ends = steps.time[rows]
    own, _, starts, ends = overlaps(
        samples.of_threads(steps.thread[rows], (ends - graph.host_ns[rows], ends)), samples.known
    )
    order = np.argsort(starts, kind="stable")
    rows, starts, ends = rows[own[order]], starts[order], ends[order]
    (lanes, since), stretch = samples.off_axis(starts), holding(starts, ends, samples.at)
    inside, calls = np.flatnonzero(stretch >= 0), _calls(recording, steps)
    alike = pd.factorize(
        pd.factorize(calls[rows] * len(steps) + calls[rows - 1])[0] * len(samples.threads) + lanes
    )[0]
    is_sampled = np.isin(alike, alike[stretch[inside]])
    found = []
    for groups, wanted in ((alike, np.flatnonzero(is_sampled)), (lanes, np.flatnonzero(~is_sampled))):
        chosen = inside[np.argsort(groups[stretch[inside]], kind="stable")]
        group = groups[stretch[chosen]]
        around = samples.on_axis(group, cells(samples.time[chosen], group, samples.width))
        spans = samples.on_axis(groups[wanted], (since[wanted], (since + ends - starts)[wanted]))
        own, sample, first, last = overlaps(spans, around)
        found.append((rows[wanted[own]], chosen[sample], last - first))
    return Pieces(*map(np.concatenate, zip(*found, strict=True)))

"""What the host was doing while the devices were idle, in words."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.call_tree import NONE, CallTree, Place
from gpuprof_nb._analysis.host import HostSamples
from gpuprof_nb._analysis.idle import Gaps
from gpuprof_nb._analysis.intervals import holding, union
from gpuprof_nb._model.names import shorten
from gpuprof_nb._model.tables import Recording, plain

_MOST_CALLERS, _NOTABLE = 3, 0.2


class Seen(NamedTuple):
    place: Place
    sentences: str


class Whereabouts:
    def __init__(self, recording: Recording, gaps: Gaps) -> None:
        self._recording, self._tree = recording, CallTree(recording)
        self._samples = samples = HostSamples(recording, self._tree)
        self._ns = samples.share_of(samples.of_launchers((gaps.since, gaps.until), gaps.after))
        self._gap, builds = holding(gaps.since, gaps.until, samples.time), recording.compilations
        self._gap[holding(*union(plain(builds["start_ns"]), plain(builds["end_ns"])), samples.time) >= 0] = -1

    def during(self, chosen: np.ndarray, idle_ns: int) -> Seen | None:
        """In the gaps that are `chosen`. None unless the samples tell of most of `idle_ns`."""
        samples, tree = self._samples, self._tree
        inside = (self._gap >= 0) & chosen[self._gap] & (tree.users_node[samples.node] != NONE)
        weights = self._ns * inside
        if weights.sum() <= idle_ns / 2:
            return None
        totals = tree.totals(samples.node, weights)
        shares, (line, *others) = totals / max(idle_ns, weights.sum()), np.argsort(-totals, kind="stable")[:2]
        text = f" For {shares[line]:.0%} of that time, the host was {self._at(line, weights)}."
        here = weights * (tree.users_line[samples.node] == line)
        if here[samples.is_blocked].sum() > here.sum() / 2:
            working = inside & ~samples.is_blocked & np.isin(self._gap, self._gap[here > 0]) & (self._ns == 0)
            if working.any():
                busiest = int(tree.totals(samples.node, working).argmax())
                text += f" Meanwhile another thread was {self._at(busiest, working)}."
        for other in others:
            if shares[other] >= _NOTABLE:
                text += f" For {shares[other]:.0%}, it was {self._at(other, weights)}."
        return Seen(tree.places[line], text)

    def _at(self, line: int, weights: np.ndarray) -> str:
        return doing(self._recording, self._tree, self._samples.node, line, weights)


def doing(recording: Recording, tree: CallTree, nodes: np.ndarray, line: int, weights: np.ndarray) -> str:
    """Such as `in np.load at In[2] line 3 (load), called from In[4] line 7`."""

    def frame(node: int) -> str:
        place, name = tree.places[tree.line[node]], tree.function_names[node]
        return recording.place_text(*place) + (f" ({shorten(name)})" if name else "")

    here = tree.users_line[nodes] == line
    node = int(np.bincount(tree.users_node[nodes][here], weights[here]).argmax())
    # A recursion, or a comprehension within its line, names a place once.
    first, *callers = islice(
        {tree.line[one]: one for one in tree.users_frames(node)}.values(), _MOST_CALLERS + 2
    )
    call, texts = tree.stacks["call"].iloc[node], list(map(frame, callers[:_MOST_CALLERS]))
    calling = "" if pd.isna(call) else f"in `{shorten(call)}` " if " " in call else f"in {shorten(call)} "
    beyond = ", and further up" * (len(callers) > _MOST_CALLERS)
    return f"{calling}at {frame(first)}{', called from ' * bool(texts)}{', from '.join(texts)}{beyond}"

"""Which of a framework's operators the host was in while the devices idled, for a profile with no samples."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.framework.tree import NONE, nearest, span_tree
from gpuprof_nb._analysis.intervals import Intervals, covered, length, union
from gpuprof_nb._model.names import cut
from gpuprof_nb._model.spans import OPERATOR
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_duration

_NOTABLE, _MOST_NAMED, _LONGEST_NAME = 0.1, 2, 80
_START_UP_NS, _TIMES_LATER = 10**8, 20  # a first call this long, and this much slower than the later ones
_WARM_UP = (
    "An operator's first call may start the device, load libraries or choose kernels. "
    "Run the work once before you profile or time it."
)


class InOperators(NamedTuple):
    sentences: str = ""
    advice: str | None = None


def in_operators(recording: Recording, gaps: Intervals, at_stake_ns: int) -> InOperators:
    """Other findings may have taken a part of the gaps, and left only `at_stake_ns`."""
    if not recording.tables.size("spans") or len(recording.workers):
        return InOperators()
    tree = span_tree(recording)
    is_operator = tree.of_kind(OPERATOR)
    is_top = is_operator & (nearest(is_operator, tree.parents)[tree.parents] == NONE)
    codes, keys = tree.codes(is_top, "name")
    totals = np.bincount(codes[is_top], covered(*gaps, tree.start[is_top], tree.end[is_top]))
    idle_ns, named, first_ns = length(*gaps), [], 0
    for code in np.argsort(-totals, kind="stable")[:_MOST_NAMED]:
        own = np.flatnonzero(codes == code)
        spent_ns = min(at_stake_ns, covered(*gaps, *union(tree.start[own], tree.end[own])).sum())
        if spent_ns < _NOTABLE * idle_ns:
            continue
        at_stake_ns -= spent_ns
        named.append(f"{format_duration(spent_ns)} in {cut(keys['name'][code], _LONGEST_NAME)}")
        first, later = own[:1], tree.ns[own[1:]]
        if len(later) and tree.ns[own[0]] > max(_START_UP_NS, _TIMES_LATER * np.median(later)):
            first_ns += covered(*gaps, tree.start[first], tree.end[first]).sum()
    if named:
        said = f" While the device idled, the host spent {' and '.join(named)}"
        if 2 * first_ns > idle_ns:
            return InOperators(f"{said}, mostly in the first call.", _WARM_UP)
        return InOperators(f"{said}.")
    outside_ns = idle_ns - covered(*gaps, *union(tree.start[is_top], tree.end[is_top])).sum()
    # Other recorders have operators only around launches.
    is_mostly = (
        is_top.any() and recording.about.get("recorder") == "torch.profiler" and outside_ns > 0.9 * idle_ns
    )
    return InOperators(" For nearly all of it, the host was in no operator." * bool(is_mostly))

"""What a fix would gain, in steps a second."""

import re

import numpy as np

from gpuprof_nb._analysis.framework.steps import loop_of
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_value


def gain(recording: Recording, saved_ns: float, fix: str) -> str:
    """Empty without steps. `saved_ns` is the most that each process could save after its warm-up."""
    loop = loop_of(recording)
    steady_ns, count = loop.ns[~loop.is_warm_up], len(np.unique(loop.process))
    if (left_ns := steady_ns.sum() - count * saved_ns) <= 0 or saved_ns <= 0:
        return ""
    before, after = (format_value(1e9 * len(steady_ns) / ns, "") for ns in (steady_ns.sum(), left_ns))
    mixed = ", counting every kind of step" * (len(set(loop.kinds.tolist())) > 1)
    return f" {fix}, the loop would go from {before} to at most {after} steps a second{mixed}."


def gain_in(evidence: str) -> str:
    """The rates alone, if a finding's evidence has such a sentence."""
    found = re.search(r"the loop would go (from \S+ to at most \S+ steps a second)", evidence)
    return found[1] if found else ""

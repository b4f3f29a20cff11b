"""Whose devices a recording has, so that advice can name that vendor's tools."""

import re

from gpuprof_nb._analysis.grouping import compact
from gpuprof_nb._model.tables import Recording

_AMD = re.compile(r"^(hip|amd)|\b(AMD|Instinct|Radeon|gfx\d)")


def is_amd(recording: Recording) -> bool:
    """PyTorch calls AMD's devices `cuda` too, so any name that tells will do."""
    sites = compact(recording).sites
    columns = (sites["backend"], sites["device"], recording.slow_launches["call"])
    names = [*recording.device_names.values(), *(name for own in columns for name in own.cat.categories)]
    return any(map(_AMD.search, names))

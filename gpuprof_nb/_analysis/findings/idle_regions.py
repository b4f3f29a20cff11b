"""Which region the host was in while the device idled, where no sample of the host tells."""

import re

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.intervals import Intervals, covered
from gpuprof_nb._analysis.lookup import NO_REGION
from gpuprof_nb._analysis.regions import parent_rows
from gpuprof_nb._model.names import cut
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.tables import Recording, plain
from gpuprof_nb._model.units import format_duration

_NUMBER = re.compile(r"(?<![\w.])[0-9]+\b")  # many programs put the iteration into a range's name
_LEAST_SHARE, _NEARLY_ALL, _LONGEST_NAME = 0.25, 0.9, 80


def region_sentence(recording: Recording, gaps: Intervals, idle_ns: int) -> str:
    """Time counts for the innermost region. `gaps` are sorted and separate."""
    regions = recording.regions
    if regions.empty:
        return ""
    starts, ends = plain(regions["start_ns"]), plain(regions["end_ns"])
    ends = np.where(ends == MISSING, recording.duration_ns, ends)
    within, parents = covered(*gaps, starts, ends), parent_rows(regions)
    is_inner = parents != NO_REGION
    own = within - np.bincount(parents[is_inner], within[is_inner], len(regions))
    names = regions["name"].map(lambda name: _NUMBER.sub("N", name), na_action="ignore").astype("string")
    totals = (
        pd.DataFrame({"own": own, "busy": ends - starts - within}).groupby([names, regions["thread"]]).sum()
    )
    # A region around the whole run, or around each whole step, says nothing.
    busy_ns = recording.duration_ns - (gaps[1] - gaps[0]).sum()
    telling = totals["own"][totals["busy"] < _NEARLY_ALL * busy_ns].groupby(level=0).max()
    if telling.empty or telling.max() < _LEAST_SHARE * idle_ns:
        return ""
    name, time = cut(str(telling.idxmax()), _LONGEST_NAME), format_duration(min(telling.max(), idle_ns))
    return f' For {time} of that, the host was in the region "{name}".'

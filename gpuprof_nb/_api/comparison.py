"""Whether a change helped."""

import os

import pandas as pd

from gpuprof_nb._analysis import comparison
from gpuprof_nb._api.loading import as_profile
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._views.static import compared


class Comparison:
    """Two tables, shown with a plot. Each ratio is after ÷ before."""

    def __init__(self, _before: Recording, _after: Recording) -> None:
        self._tables = comparison.compare(_before, _after)
        self._caveats = comparison.caveats(_before, _after)

    @property
    def overall(self) -> pd.DataFrame:
        """Elapsed, busy, kernel, copy and waiting time, launches, and bytes copied."""
        return self._tables[0].copy()

    @property
    def kernels(self) -> pd.DataFrame:
        """Calls and times for each name and kind, the largest change first."""
        return self._tables[1].copy()

    def __repr__(self) -> str:
        return compared.as_text(*self._tables, self._caveats)

    def _repr_html_(self) -> str:
        return compared.as_html(*self._tables, self._caveats)


def compare(a: Profile | str | os.PathLike[str], b: Profile | str | os.PathLike[str]) -> Comparison:
    """Compare `a`, from before a change, with `b`, from after it. Each is a profile or a file."""
    return Comparison(as_profile(a)._recording, as_profile(b)._recording)

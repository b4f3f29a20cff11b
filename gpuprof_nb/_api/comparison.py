"""Whether a change helped."""

import os
import sys
from dataclasses import replace

import pandas as pd

from gpuprof_nb._analysis.comparison.pair import Pair
from gpuprof_nb._api.loading import as_profile
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._views.compared import pages, sentences


def _without_strings(recording: Recording) -> Recording:
    """So that a live line reads as a saved one does, and no secret reaches a notebook or a log of CI."""
    every = range(sys.maxsize)
    return replace(recording, sources={file: excerpt(one, every) for file, one in recording.sources.items()})


class Comparison:
    """A verdict, and the tables behind it. Each ratio is after ÷ before, and each interval is at 99%."""

    def __init__(self, _before: Recording, _after: Recording) -> None:
        self._pair = Pair(_without_strings(_before), _without_strings(_after))

    @property
    def verdict(self) -> str:
        """`faster`, `slower`, `same` or `cannot tell`."""
        return self._pair.headline.verdict

    @property
    def sentence(self) -> str:
        """The verdict with its figures."""
        return sentences.opening(self._pair)

    @property
    def notes(self) -> list[str]:
        """What makes the two runs hard to compare."""
        return list(self._pair.notes())

    @property
    def overall(self) -> pd.DataFrame:
        """Elapsed, busy, kernel, copy and waiting time, launches and bytes copied; then times per step."""
        return self._pair.overall_table.copy()

    @property
    def kernels(self) -> pd.DataFrame:
        """Calls and times for each name and kind, the largest change first."""
        return self._pair.kernel_table.copy()

    @property
    def lines(self) -> pd.DataFrame:
        """The two breakdowns, with each line beside its counterpart. The changes add up to the whole."""
        return self._pair.lines.copy()

    @property
    def phases(self) -> pd.DataFrame:
        """The time of each phase in a mean step."""
        return self._pair.phases.copy()

    @property
    def operators(self) -> pd.DataFrame:
        """The time of each operator in a mean step."""
        return self._pair.operators.copy()

    @property
    def predictions(self) -> pd.DataFrame:
        """For each target that got faster, the gain that what-if predicts for that, and the measured one."""
        return self._pair.predictions.copy()

    def __repr__(self) -> str:
        return pages.as_text(self._pair)

    def _repr_html_(self) -> str:
        return pages.as_html(self._pair)


def compare(a: Profile | str | os.PathLike[str], b: Profile | str | os.PathLike[str]) -> Comparison:
    """Compare `a`, from before a change, with `b`, from after it. Each is a profile or a file."""
    return Comparison(as_profile(a)._recording, as_profile(b)._recording)

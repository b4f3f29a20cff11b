"""What a file carries of a recording. People send these files to others."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._formats.paths import shared_file, without_folders, without_home
from gpuprof_nb._model.records import Source
from gpuprof_nb._model.schema import PLACED, RECORDED, Role
from gpuprof_nb._model.tables import Recording, Tables, categories, plain
from gpuprof_nb._model.text import changed

_Change = Callable[[str], str]
# How each column of text is changed. Names are the user's own labels for the figures, so they lose least.
_CHANGES: dict[Role, _Change] = {
    Role.FILE: shared_file,
    Role.LABEL: without_home,
    Role.POINT: without_home,
    Role.SENTENCE: without_folders,
}


def shareable(recording: Recording, sources: bool) -> Recording:
    """Unless `sources`: only the lines that have figures, without strings and comments, and no folders."""
    recording = replace(recording, holders=None)
    if sources:
        return recording
    return replace(
        recording,
        tables=Tables(**{name: _table(name, rows) for name, rows in recording.tables.items()}),
        sources={shared_file(file): one for file, one in excerpts(recording).items()},
        notes=changed(recording.notes, without_folders),
        stats=changed(recording.stats, without_folders),
        about=changed(recording.about, without_folders),
    )


def excerpts(recording: Recording) -> dict[str, Source]:
    lines = lines_with_figures(recording)
    return {file: excerpt(one, lines[file]) for file, one in recording.sources.items()}


def lines_with_figures(recording: Recording) -> defaultdict[str, set[int]]:
    lines = defaultdict(set)
    stacks = recording.stacks
    for rows in (*(recording.tables[name] for name in PLACED), stacks[stacks["is_users"]]):
        files, codes, numbers = rows["file"].cat.categories, rows["file"].cat.codes, plain(rows["line"])
        known = (codes.to_numpy() >= 0) & (numbers > 0) & (numbers < 2**31)
        for place in pd.unique(numbers[known] * len(files) + codes.to_numpy()[known]).tolist():
            lines[files[place % len(files)]].add(place // len(files))
    return lines


def _table(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy(deep=False)
    for column, declared in RECORDED[name].public.items():
        if declared.role not in _CHANGES:
            continue
        values = pd.Categorical(rows[column])
        old = values.categories.tolist()
        if (new := changed(old, _CHANGES[declared.role])) != old:
            values = categories([*new, None], np.asarray(values.codes))
            rows[column] = values.astype("string") if rows[column].dtype == "string" else values
    return rows

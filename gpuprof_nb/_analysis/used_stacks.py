"""The `stacks` table: of all the frames that a store knows, those that its own rows refer to."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gpuprof_nb._model.records import MISSING, Frame, Site, with_callers
from gpuprof_nb._model.schema import LAYOUT, TABLES
from gpuprof_nb._model.tables import table_of_rows
from gpuprof_nb._store.store import Snapshot


def stacks_table(frames: Sequence[Frame], used: Iterable[int | None]) -> tuple[pd.DataFrame, np.ndarray]:
    """With the id that each code has in it."""
    codes = with_callers(frames, used, set())
    ids = np.full(max(codes, default=-1) + 1, MISSING)
    ids[codes] = np.arange(len(codes))
    kept = (frames[code] for code in codes)
    rows = [(n, None if one.parent is None else ids.item(one.parent), *one[1:]) for n, one in enumerate(kept)]
    return table_of_rows("stacks", rows), ids


class UsedStacks:
    def __init__(self, snapshot: Snapshot) -> None:
        used: list[int | None] = []
        for name, rows in snapshot.tables.items() if snapshot.frames else ():
            if "stack" in LAYOUT[name]:
                used += pd.unique(rows["stack"]).tolist()
            elif "stack" in TABLES[name].columns:
                used += (snapshot.sites[code].stack for code in pd.unique(rows["site"]).tolist())
        self.table, self.ids = stacks_table(snapshot.frames, used)

    def with_id(self, site: Site) -> Site:
        return site if site.stack is None else site._replace(stack=self.ids.item(site.stack))

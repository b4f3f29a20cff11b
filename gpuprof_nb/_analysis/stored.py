"""A store's table as a public one, by its declaration. The rows stay packed until a column is asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.intervals import order_of
from gpuprof_nb._analysis.regions import RecordedRegions, named
from gpuprof_nb._analysis.spilling import spilled_table
from gpuprof_nb._analysis.timings import times_of
from gpuprof_nb._analysis.used_stacks import UsedStacks
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._model.schema import RECORDED, Role, Via
from gpuprof_nb._model.tables import Compact, categories, renumbered
from gpuprof_nb._store.spill import off_heap
from gpuprof_nb._store.store import Snapshot


def _of_sites(sites: list[Site], field: str, dtype: Any) -> "pd.Series[Any]":
    values = [getattr(site, field) for site in sites]
    if dtype == "category":
        return pd.Series(categories(values, np.arange(len(values))))
    return pd.Series(np.fromiter(values, object, len(values)), dtype=dtype)


class _Stored:
    """Its rows are in order of time if the table declares that, or else of their own ids."""

    def __init__(self, snapshot: Snapshot, name: str, regions: RecordedRegions, stacks: UsedStacks) -> None:
        self._name, self._declared, self._regions = name, RECORDED[name], regions
        self._rows: Mapping[str, np.ndarray] = snapshot.tables[name]
        self._point_names, self._stacks = snapshot.point_names, stacks
        stored = self._declared.stored
        keys = [field for field in stored if stored[field].is_key]
        by = self._declared.when if self._declared.is_in_time_order else next(iter(keys), None)
        self._order = None if by is None else order_of(self._rows[by])
        self.made: dict[str, np.ndarray] = {}
        has_sites = "site" in stored
        self._site, used = renumbered(
            self.raw("site") if has_sites else np.zeros(snapshot.tables[name].size, np.int8)
        )
        self._sites = [snapshot.sites[code] for code in used.tolist() if has_sites]
        if "stack" in self._declared.columns:
            self._sites = list(map(stacks.with_id, self._sites))
        if regions and any(site.regions_of is not None for site in self._sites):
            # Now, since finding regions by time may lead to a note.
            self.made |= {field: self.column(field) for field in self._declared.with_ids("regions", stored)}

    def raw(self, field: str) -> np.ndarray:
        return self._rows[field] if self._order is None else self._rows[field][self._order]

    def column(self, field: str) -> Any:
        if field in self.made:
            return self.made[field]
        if field == "duration_ns":
            durations = self.made["end_ns"] - self.made["start_ns"]
            durations[self.made["start_ns"] == MISSING] = MISSING
            return durations
        declared = self._declared.columns[field]
        if declared.role is Role.POINT:
            return named(self._point_names, self.raw(field))
        if declared.role is Role.STACK:
            return self._stacks.ids[self.raw(field)]
        if declared.ids == "regions" and self._declared.when:
            return self._enclosing(self.raw(field), self.raw(self._declared.when))
        return self.raw(field)

    def _enclosing(self, innermost: np.ndarray, times: np.ndarray) -> np.ndarray:
        regions = self._regions.enclosing(innermost, times)
        if any(site.regions_of is not None for site in self._sites):
            threads = _of_sites(self._sites, "regions_of", "Int64")
            by_time = np.flatnonzero(threads.notna().to_numpy()[self._site])
            own = threads.to_numpy(np.int64, na_value=0)[self._site[by_time]]
            regions[by_time] = self._regions.open_on(own, times[by_time])
        return regions

    def compact(self) -> Compact:
        fields = {field: own.dtype for field, own in self._declared.public.items() if own.via is Via.SITE}
        sites = pd.DataFrame({field: _of_sites(self._sites, field, dtype) for field, dtype in fields.items()})
        return Compact(self._name, self._site, sites, self.column, spilled_table)


def stored_table(snapshot: Snapshot, name: str, regions: RecordedRegions, stacks: UsedStacks) -> Compact:
    return _Stored(snapshot, name, regions, stacks).compact()


def stored_commands(
    snapshot: Snapshot, regions: RecordedRegions, stacks: UsedStacks
) -> tuple[Compact, np.ndarray]:
    """The table, and which of its rows are still in flight."""
    stored = _Stored(snapshot, "commands", regions, stacks)
    *times, in_flight = times_of(stored.raw("id"), snapshot.tables["timings"].parts())
    stored.made |= zip(("start_ns", "end_ns"), off_heap(times), strict=True)
    return stored.compact(), in_flight

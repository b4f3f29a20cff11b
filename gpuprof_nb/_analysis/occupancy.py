"""How much of its device each launch of a kernel can use."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuprof_nb._analysis.grouping import codes_of, compact
from gpuprof_nb._model.occupancy import MULTIPROCESSORS, WARP, Fit, Resources, fit, warps_of
from gpuprof_nb._model.records import Sizes
from gpuprof_nb._model.tables import Recording, rows_of, table_of_rows

_FIELDS = ["name", "device", "global_size", "local_size", *Resources._fields]


class Launch(NamedTuple):
    """A kernel at one size. It has either a `fit` or a `reason`."""

    name: str
    device: str
    blocks: int | None
    threads: int | None  # in a block
    resources: Resources
    fit: Fit | None = None
    reason: str | None = None

    @property
    def waves(self) -> float | None:
        units = self.resources.multiprocessors
        return self.blocks / (self.fit.blocks * units) if self.blocks and self.fit and units else None

    def shares(self) -> tuple[float, float, float] | None:
        """The most that it can use: of the multiprocessors, their warp schedulers, and a warp's lanes."""
        units = self.resources.multiprocessors
        if not (self.blocks and self.threads and self.fit and units):
            return None
        used, warps = min(self.blocks, units), warps_of(self.threads)
        resident = min(self.fit.blocks, self.blocks / used) * warps
        schedulers = MULTIPROCESSORS[self.resources.architecture or ""].schedulers
        return used / units, min(1, resident / schedulers), self.threads / (warps * WARP)


def _launch(name: str, device: str, outer: Sizes, inner: Sizes, *used: Any) -> Launch:
    resources = Resources(*used)
    threads = prod(inner) if inner and min(inner) > 0 else None
    blocks = prod(outer) // threads if outer and threads else None
    if not blocks or not threads or not 0 < blocks * threads < 2**63:
        return Launch(name, device, None, None, resources, reason="The launch's sizes were not recorded.")
    launch = Launch(name, device, blocks, threads, resources)
    registers, shared_bytes, architecture, _ = resources
    if registers is None or shared_bytes is None:
        return launch._replace(reason="Its registers and shared memory were not recorded.")
    if architecture is None:
        return launch._replace(reason="The trace does not describe the GPU.")
    if architecture not in MULTIPROCESSORS:
        return launch._replace(reason=f"The limits of {architecture} are not known. Update gpuprof_nb.")
    if (found := fit(MULTIPROCESSORS[architecture], threads, registers, shared_bytes)).blocks < 1:
        return launch._replace(reason=f"As recorded, a block would not fit on {architecture}.")
    return launch._replace(fit=found)


def launches_of(sites: pd.DataFrame) -> tuple[list[Launch], np.ndarray]:
    """The distinct launches among these sites of commands, and the position of each site's."""
    codes, firsts = codes_of(*(sites[field] for field in _FIELDS))
    rows = rows_of(sites[_FIELDS].iloc[firsts])
    return [_launch(*row) for row in rows], codes


def occupancy(recording: Recording) -> pd.DataFrame:
    commands = compact(recording)
    is_kernel = commands.sites["kind"].isin(["kernel"]).to_numpy()
    launches, codes = launches_of(commands.sites[is_kernel])
    totals = np.zeros((len(launches), 3), np.int64)
    np.add.at(totals, codes, np.vstack([commands.counts, commands.sums("duration_ns")]).T[is_kernel])
    rows = [
        (
            *(one.name, one.device, calls, total_ns if timed else None, one.blocks, one.threads),
            *(one.resources.registers, one.resources.shared_bytes),
            *((one.fit.occupancy, one.fit.limited_by) if one.fit else (None, None)),
            *(one.waves, one.reason),
        )
        for one, (calls, timed, total_ns) in zip(launches, totals.tolist(), strict=True)
    ]
    return table_of_rows("occupancy", [rows[row] for row in np.argsort(-totals[:, 2], kind="stable")])

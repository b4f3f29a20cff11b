"""A store for the rows of several processes."""

from dataclasses import dataclass

import numpy as np

from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._model.workers import Worker
from gpuprof_nb._store.batch import Catalog, Columns
from gpuprof_nb._store.store import Snapshot, Store
from gpuprof_nb._store.table import Table

# Ids and regions carry their worker's position, so they come in no order. A level is a change.
CLUSTER_LAYOUT: dict[str, dict[str, type]] = LAYOUT | {"counters": LAYOUT["counters"] | {"worker": np.int32}}


@dataclass(frozen=True)
class ClusterSnapshot(Snapshot):
    workers: list[Worker]


class ClusterStore(Store):
    """It packs and spills as any store does. Its rows come with their final ids and times."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog)
        self._tables = {name: Table(dtypes, self._block_store) for name, dtypes in CLUSTER_LAYOUT.items()}

    def add_rows(self, tables: dict[str, Columns]) -> None:
        with self._lock:
            self._keep(tables)

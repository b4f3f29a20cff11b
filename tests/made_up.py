"""Stores filled by hand, for tests with exact answers."""

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._analysis.assemble import Run, assemble
from gpuprof_nb._model.metrics import Series
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._session.registry import BACKENDS
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store

MS = 1_000_000
METRICS = [*BACKENDS["opencl"].metrics, *BACKENDS["host"].metrics]


class MadeUp:
    def __init__(self, interval_ns=10 * MS):
        self.interval_ns, self.catalog, self.batch = interval_ns, Catalog(), Batch()
        self.store = Store(self.catalog)
        self.store.open()
        self.store.origin_ns = 0

    def command(
        self,
        name,
        start,
        end,
        enqueued=None,
        kind="kernel",
        size=MISSING,
        device="a",
        queue=0,
        line=2,
        items=None,
        region=MISSING,
    ):
        site = self.catalog.sites.code(Site(1, "cell.py", line, name, kind, "test", device, queue, items))
        (command,) = self.catalog.take_ids(1)
        self.batch.commands.add(command, site, start if enqueued is None else enqueued, size, region)
        if end is not None:
            self.batch.timings.add(command, start, end)
        return command

    def wait(self, start, end, line=3):
        (wait,) = self.catalog.take_ids(1)
        self.batch.waits.add(wait, self.catalog.sites.code(Site(1, "cell.py", line)), start, end)

    def build(self, start, end, line=1):
        self.batch.compilations.add(self.catalog.sites.code(Site(1, "cell.py", line)), start, end)

    def samples(self, name, times, values):
        metric = next(metric for metric in METRICS if metric.name == name)
        self.store.describe(Series("host", metric, self.interval_ns))
        self.store.add_samples("host", name, np.asarray(times), np.asarray(values))

    def snapshot(self, now):
        self.store.add_batch("test", self.batch, self.batch.columns())
        self.store.reach(now)
        self.batch = Batch()
        return self.store.snapshot()

    def profile(self, duration):
        reasons = {metric.name: "not made up" for metric in METRICS}
        return Profile(
            assemble(self.snapshot(duration), Run(self.interval_ns, duration, METRICS, reasons, {}))
        )

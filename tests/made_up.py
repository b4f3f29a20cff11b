"""Stores filled by hand, for tests with exact answers."""

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._analysis.cluster.assemble import assemble_any
from gpuprof_nb._model.metrics import Series
from gpuprof_nb._model.records import MISSING, Frame, Site
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.spans import STEP_POINT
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
        stack=None,
        thread=1,
    ):
        site = self.catalog.sites.code(
            Site(thread, line and "cell.py", line, name, kind, "test", device, queue, items, stack=stack)
        )
        (command,) = self.catalog.take_ids(1)
        self.batch.commands.add(command, site, start if enqueued is None else enqueued, size, region)
        if end is not None:
            self.batch.timings.add(command, start, end)
        return command

    def wait(self, start, end, line=3, stack=None):
        (wait,) = self.catalog.take_ids(1)
        self.batch.waits.add(wait, self.catalog.sites.code(Site(1, "cell.py", line, stack=stack)), start, end)

    def build(self, start, end, line=1):
        self.batch.compilations.add(self.catalog.sites.code(Site(1, "cell.py", line)), start, end)

    def span(self, kind, name, start, end, parent=MISSING, forward=MISSING, work=(MISSING, MISSING), **site):
        """`work` is FLOPs and bytes. `site` may have a thread, line, stack, type, shapes and dtypes."""
        place = {"thread": 1, "file": "cell.py" if site.get("line") else None, "line": None}
        code = self.catalog.sites.code(Site(**place | site, name=name, kind=kind))
        self.batch.spans.add(span := next(self.catalog.span_ids), code, parent, start, end, forward, *work)
        return span

    def step(self, start, end, name="train", thread=1, **phases):
        """Each phase is a start, an end and perhaps a line. Returns the ids, by phase and under `step`."""
        ids = {"step": self.span("step", name, start, end, thread=thread)}
        for phase, (since, until, *line) in phases.items():
            site = {"thread": thread, "line": line[0] if line else None}
            ids[phase] = self.span("phase", phase, since, until, ids["step"], **site)
        self.batch.marks.add(end, self.catalog.points.code(STEP_POINT), thread, 1)
        return ids

    def stack(self, *frames):
        """Outermost first, each as function, file, line and perhaps call. Files in `lib/` are a library's."""
        code = None
        for function, file, line, *call in frames:
            code = self.catalog.frames.code(Frame(code, function, file, line, "lib/" not in file, *call))
        return code

    def host_samples(self, times, stack, thread=1, period_ns=5 * MS):
        self.store.host_period_ns, times = period_ns, np.asarray(times)
        same = {"thread": np.full(len(times), thread), "stack": np.full(len(times), stack)}
        self.store.add_host_samples({"time_ns": times, **same})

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
            assemble_any(self.snapshot(duration), Run(self.interval_ns, duration, METRICS, reasons, {}))
        )

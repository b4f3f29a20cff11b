"""Profiles of programs that never ran, so that a busy machine cannot change the right answer."""

from typing import NamedTuple

import numpy as np

from gpuprof_nb._analysis.cluster.assemble import assemble_any
from gpuprof_nb._api.profile import Profile
from gpuprof_nb._model.records import MISSING, Frame, Site
from gpuprof_nb._model.run import Run
from gpuprof_nb._store.batch import Batch, Catalog
from gpuprof_nb._store.store import Store

_MS = 1_000_000
_CALL_NS = 10_000
_FILE, _THREAD = "made_up.py", 1


class Line(NamedTuple):
    """It launches a kernel that takes `ms`, or works on the host for that long, or waits for the device."""

    does: str
    ms: int = 0
    kernel: str = ""


def launch(kernel: str, ms: int) -> Line:
    return Line("launch", ms, kernel)


def work(ms: int) -> Line:
    return Line("work", ms)


WAIT = Line("wait")


def made_up(*lines: Line, first_line: int = 1) -> Profile:
    catalog, batch = Catalog(), Batch()
    store = Store(catalog)
    store.open()
    store.origin_ns, store.host_period_ns = 0, _MS
    now = free = 0
    command = MISSING
    for number, line in enumerate(lines, first_line):
        stack = catalog.frames.code(Frame(None, "<module>", _FILE, number, True))
        site, began = Site(_THREAD, _FILE, number, stack=stack), now
        now += line.ms * _MS if line.does == "work" else _CALL_NS
        if line.does == "launch":
            (command,) = catalog.take_ids(1)
            site = site._replace(
                name=line.kernel, kind="kernel", backend="opencl", device="opencl:0", queue=0
            )
            batch.commands.add(command, catalog.sites.code(site), began, MISSING, MISSING)
            free = max(free, now) + line.ms * _MS
            batch.timings.add(command, free - line.ms * _MS, free)
        elif line.does == "wait":
            (wait,) = catalog.take_ids(1)
            now = max(now, free + _CALL_NS)
            batch.waits.add(wait, catalog.sites.code(site), began, now)
            batch.dependencies.add(wait, command)
        if len(times := np.arange(began + _MS // 2, now, _MS)):
            same = {"thread": np.full(len(times), _THREAD), "stack": np.full(len(times), stack)}
            store.add_host_samples({"time_ns": times, **same})
    store.add_batch("opencl", batch, batch.columns())
    store.reach(end := max(now, free))
    return Profile(assemble_any(store.snapshot(), Run(10 * _MS, end, [], {}, {})))

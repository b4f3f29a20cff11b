"""Workers on paper: their messages are written here, and read by the notebook's real code."""

from collections import defaultdict
from itertools import count

import numpy as np

import gpuprof_nb as gp
from gpuprof_nb._analysis.cluster.assemble import assemble_any
from gpuprof_nb._backends.machine import machine
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS, POWER
from gpuprof_nb._model.records import MISSING, Site
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._processes.aggregator import Aggregator
from gpuprof_nb._store.codec import encode

MS = 1_000_000
INTERVAL_NS = 10 * MS
METRICS = [*FROM_COMMANDS, BUFFER_BYTES, POWER]
_THREAD = 140_000_000_000  # the same in every process, as it may well be


class PaperWorker:
    """Times are milliseconds."""

    def __init__(self, aggregator, name, gpu, threads):
        self._aggregator, self.name = aggregator, name
        self._ids, self._regions, self._names = count(), count(), []
        self._rows, self._has_counter = defaultdict(list), False
        self._facts = {
            "devices": {"gpu:0": (gpu or name, None)},
            "device_names": {"gpu:0": "Paper GPU"},
            "series_keys": [("gpu:0", POWER.name), ("gpu:0", BUFFER_BYTES.name)],
            "polled": [("gpu:0", POWER, INTERVAL_NS, None)],
            "sites": [(0, Site(_THREAD, "cell", 2, "work", "kernel", "paper", "gpu:0", 0))],
            "metrics": METRICS,
            "why_absent": {metric.name: "None was seen." for metric in METRICS},
        }
        self._post(hello={"host": "node", "machine": machine(), "threads": threads, "origin_ns": 0})

    def _post(self, **message):
        self._aggregator.take_message({"id": self.name, "name": self.name, "clock": (0, 0, 0), **message}, 0)

    def _code(self, name):
        if name not in self._names:
            self._names.append(name)
            self._facts.setdefault("point_names", []).append(name)
        return self._names.index(name)

    def task(self, name, start, end, key=0, inputs=(), kernel=None):
        """`kernel` is how long it runs one, from its start."""
        region, start_ns = next(self._regions), round(start * MS)
        self._rows["arrivals"].append((start_ns, self._code(name), _THREAD, region, MISSING, np.nan, MISSING))
        if end is not None:
            self._rows["departures"].append((round(end * MS), region))
        self._rows["task_keys"] += [(region, key, 0), *((region, one, 1) for one in inputs)]
        if kernel is not None:
            self.kernel(start, start + kernel, region)

    def kernel(self, start, end, region=MISSING):
        own = next(self._ids)
        self._rows["commands"].append((own, 0, round(start * MS), MISSING, region))
        if end is not None:
            self._rows["timings"].append((own, round(start * MS), round(end * MS)))

    def wait(self, start, end):
        self._rows["waits"].append((next(self._ids), 0, start * MS, end * MS))

    def mark(self, name, time):
        self._rows["marks"].append((time * MS, self._code(name), _THREAD, 1))

    def counter(self, time, value):
        if not self._has_counter:
            self._facts["counters"], self._has_counter = [("queued", "", "")], True
        self._rows["counters"].append((time * MS, 0, value))

    def power(self, times, watts):
        self._rows["samples"] += [(time * MS, 0, watts) for time in times]

    def buffers(self, time, size):
        self._rows["levels"].append((time * MS, 1, size))

    def send(self, as_of, **facts):
        tables = [
            (name, dict(zip(fields, map(np.array, zip(*self._rows[name], strict=True)), strict=True)))
            for name, fields in LAYOUT.items()
            if self._rows[name]
        ]
        facts = self._facts | {"as_of_ns": round(as_of * MS), "unfinished": []} | facts
        self._facts, self._rows = {}, defaultdict(list)
        self._post(batch=encode(facts, tables))


class PaperCluster:
    def __init__(self, names, gpu=None, threads=1):
        """With `gpu`, all share that one."""
        self.aggregator = Aggregator()
        self.workers = [PaperWorker(self.aggregator, str(name), gpu, threads) for name in names]
        for worker in self.workers:
            worker.send(0)
        self._names = [str(name) for name in names]
        self.aggregator.begin(0)

    def lose(self, name, time):
        self._names.remove(name)
        self.aggregator.take_workers({name: name for name in self._names}, time * MS)

    def snapshot(self, now):
        self.aggregator.take_own(encode({"as_of_ns": round(now * MS), "unfinished": []}, []))
        return self.aggregator.snapshot()

    def profile(self, now):
        for worker in self.workers:
            if worker.name in self._names:
                worker.send(now)
        run = Run(INTERVAL_NS, round(now * MS), [], {}, {"drain_ns": 0}, {"versions": {}}, _THREAD)
        return gp.Profile(assemble_any(self.snapshot(now), self.aggregator.run(run)))

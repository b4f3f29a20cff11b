"""Counter sources that give rubbish, for the sampler process to load."""

import itertools
import math
import sys
import time
from pathlib import Path

from gpuprof_nb._backends.protocols import Reports
from gpuprof_nb._model.metrics import Metric

# What each gives at its third read.
RUBBISH = {
    "nan": lambda: [math.nan],
    "inf": lambda: [math.inf],
    "minus inf": lambda: [-math.inf],
    "huge": lambda: [1.79e308],
    "huge integer": lambda: [10**400],
    "none": lambda: [None],
    "nothing": lambda: None,
    "text": lambda: ["N/A"],
    "bare text": lambda: "3",
    "too few": list,
    "too many": lambda: [7, 3],
    "raising": lambda: 1 / 0,
    "exiting": sys.exit,
}
TICKS = Metric("device.ticks", "", "Counts its own reads")


class Source:
    metrics, resolution_ns = (TICKS,), 0

    def __init__(self, device, third):
        self.device, self._third, self._reads = device, third, itertools.count(1)

    def read(self):
        count = next(self._reads)
        return self._third() if count == 3 else [count]

    def close(self):
        pass


class Stream:
    """Its third report has a wrong time."""

    metrics, resolution_ns = (TICKS,), 50_000_000

    def __init__(self, device, shift_ns):
        self.device, self._shift_ns, self._takes, self._last_ns = device, shift_ns, itertools.count(1), 0

    def take(self):
        count, reports = next(self._takes), Reports()
        self._last_ns = self._last_ns + self._shift_ns if count == 3 else time.perf_counter_ns()
        reports.add(self._last_ns, [count])
        return reports

    def close(self):
        pass

    start = stop = close


def rubbish(wanted):
    return [Source(name, third) for name, third in RUBBISH.items() if name == wanted.settings]


def wrong_times(wanted):
    return [Stream("stream", wanted.settings)]


def never_returning(wanted):
    return [Source("stuck", lambda: time.sleep(600))]


def never_opening(wanted):
    if wanted.settings:
        Path(wanted.settings).touch()
    time.sleep(600)

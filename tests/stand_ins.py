"""Counter sources that misbehave, for the sampler process to load. They prove error handling, not values."""

import itertools
import os
import time

from gpuprof_nb._model.metrics import Metric

TICKS = Metric("device.ticks", "", "Counts its own reads")


class Source:
    device, metrics, resolution_ns = "stand-in", (TICKS,), 0

    def __init__(self, on_third_read=lambda: [3]):
        self._reads, self._on_third_read = itertools.count(1), on_third_read

    def read(self):
        count = next(self._reads)
        return self._on_third_read() if count == 3 else [count]

    def close(self):
        pass


def counting(wanted):
    return [Source()]


def printing(wanted):
    return [Source(lambda: os.write(1, b"a driver's chatter\n") and [3])]


def raising(wanted):
    return [Source(lambda: 1 / 0)]


def rubbish(wanted):
    return [Source(lambda: ["N/A"])]


def crashing(wanted):
    return [Source(lambda: os._exit(7))]


def hanging(wanted):
    return [Source(lambda: time.sleep(600))]


def unopenable(wanted):
    raise PermissionError("counters are restricted")

"""In the sampler process: Intel's counter sources for one session."""

from collections.abc import Iterator
from functools import cache

from gpuprof_nb._backends.intel import telemetry
from gpuprof_nb._backends.intel.inventory import Gpu
from gpuprof_nb._backends.intel.loader import LevelZero, Mode
from gpuprof_nb._backends.protocols import Absent, Identity, Opened, Wanted

_level_zero = cache(LevelZero)


def open_sources(wanted: Wanted) -> Iterator[Opened]:
    level_zero = _level_zero(Mode(*wanted.settings["mode"]))
    gpus = list(map(Gpu._make, wanted.settings["gpus"]))
    yield from (Identity(gpu.label, gpu.uuids) for gpu in gpus)
    yield from (Absent(*one) for one in wanted.settings["absent"] if one[0] not in wanted.left_out)
    polled = [gpu for gpu in gpus if gpu.label not in wanted.left_out]
    for gpu in polled:
        if gpu.part is None:
            parts = [part for part in gpus if part.whole == gpu.uuid and part is not gpu]
            yield from telemetry.open_sources(level_zero, gpu, parts, wanted.metrics)
    for gpu in polled:
        if (group := wanted.settings["streams"].get(gpu.label)) is not None:
            from gpuprof_nb._backends.intel import sharing  # and with it NumPy

            yield sharing.open_stream(level_zero, gpu, group, wanted.metrics)

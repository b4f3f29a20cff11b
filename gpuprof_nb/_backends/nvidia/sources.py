"""In the sampler process: NVIDIA's counter sources for one session."""

from collections.abc import Iterator

from gpuprof_nb._backends.nvidia import hardware, telemetry
from gpuprof_nb._backends.nvidia.inventory import Gpu
from gpuprof_nb._backends.protocols import Opened, Wanted


def open_sources(wanted: Wanted) -> Iterator[Opened]:
    for gpu in map(Gpu._make, wanted.settings["gpus"]):
        if gpu.label not in wanted.left_out:
            yield from telemetry.open_sources(gpu, wanted.metrics)
            yield from hardware.open_sources(gpu, wanted)

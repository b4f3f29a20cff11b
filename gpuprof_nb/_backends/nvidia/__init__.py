"""NVIDIA: CUDA work through CUPTI, telemetry through NVML, and hardware counters through PM sampling."""

from typing import TYPE_CHECKING

from gpuprof_nb._backends.nvidia.metrics import HARDWARE, TELEMETRY
from gpuprof_nb._backends.protocols import Backend, Device, Tracer
from gpuprof_nb._model.metrics import FROM_COMMANDS

if TYPE_CHECKING:
    from gpuprof_nb._capture.ring import ConsumerRing
    from gpuprof_nb._store.batch import Catalog, Record


def _absence() -> str | None:
    from gpuprof_nb._backends.nvidia.libraries import absence

    return absence()


def _prepare() -> None:
    if _absence() is None:
        from gpuprof_nb._capture.nvtx.tool import become_the_tool

        become_the_tool()


def _devices() -> list[Device]:
    from gpuprof_nb._backends.nvidia.inventory import list_devices

    return list_devices()


def _settings(metrics: list[str]) -> object:
    from gpuprof_nb._backends.nvidia.inventory import sampler_settings

    return sampler_settings(metrics)


def _tracer(ring: "ConsumerRing[Record]", catalog: "Catalog") -> Tracer:
    from gpuprof_nb._backends.nvidia.tracer import CudaTracer

    return CudaTracer(ring, catalog)


BACKEND = Backend(
    name="nvidia",
    metrics=(*FROM_COMMANDS, *TELEMETRY, *HARDWARE),
    sets={"hardware": tuple(metric.name for metric in HARDWARE)},
    absence=_absence,
    devices=_devices,
    sources="gpuprof_nb._backends.nvidia.sources:open_sources",
    settings=_settings,
    tracer=_tracer,
    prepare=_prepare,
    workload="gpuprof_nb._backends.nvidia.workload:known_work",
)

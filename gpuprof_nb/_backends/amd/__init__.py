"""AMD: HIP work through hip-python, telemetry from sysfs, and hardware counters through rocprofiler-sdk."""

from typing import TYPE_CHECKING

from gpuprof_nb._backends.amd.inventory import absence, list_devices
from gpuprof_nb._backends.amd.metrics import HARDWARE, SETS, TELEMETRY
from gpuprof_nb._backends.protocols import Backend, Tracer
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS

if TYPE_CHECKING:
    from gpuprof_nb._capture.ring import ConsumerRing
    from gpuprof_nb._store.batch import Catalog, Record


def _settings(metrics: list[str]) -> object:
    from gpuprof_nb._backends.amd.sources import sampler_settings

    return sampler_settings(metrics)


def _tracer(ring: "ConsumerRing[Record]", catalog: "Catalog") -> Tracer:
    from gpuprof_nb._backends.amd.hip.tracer import HipTracer

    return HipTracer(ring, catalog)


BACKEND = Backend(
    name="amd",
    metrics=(*FROM_COMMANDS, BUFFER_BYTES, *TELEMETRY, *HARDWARE),
    sets=SETS,
    absence=absence,
    devices=list_devices,
    sources="gpuprof_nb._backends.amd.sources:open_sources",
    settings=_settings,
    tracer=_tracer,
    workload="gpuprof_nb._backends.amd.workload:known_work",
)

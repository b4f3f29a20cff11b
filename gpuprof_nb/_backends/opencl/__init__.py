"""OpenCL, traced at its C API. Nothing here imports pyopencl until it is needed."""

from typing import TYPE_CHECKING

from gpuprof_nb._backends.opencl.runtime import register_cpu_runtime
from gpuprof_nb._backends.protocols import Backend, Device, Tracer
from gpuprof_nb._model.metrics import BUFFER_BYTES, FROM_COMMANDS

if TYPE_CHECKING:
    from gpuprof_nb._capture.ring import ConsumerRing
    from gpuprof_nb._store.batch import Catalog, Record


def _devices() -> list[Device]:
    from gpuprof_nb._backends.opencl.devices import list_devices

    return list_devices()


def _tracer(ring: "ConsumerRing[Record]", catalog: "Catalog") -> Tracer:
    from gpuprof_nb._backends.opencl.tracer import OpenCLTracer

    return OpenCLTracer(ring, catalog)


BACKEND = Backend(
    name="opencl",
    metrics=(*FROM_COMMANDS, BUFFER_BYTES),
    devices=_devices,
    tracer=_tracer,
    workload="gpuprof_nb._backends.opencl.workload:known_work",
    prepare=register_cpu_runtime,
)

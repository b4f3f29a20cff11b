"""The user's process and its children, as seen from the sampler process."""

import platform

from gpuprof_nb._backends.protocols import Backend, Device
from gpuprof_nb._model.metrics import Metric

CPU = Metric("host.cpu", "%", "CPU time of the process and its children; 100% is one core")
MEMORY = Metric("host.memory", "B", "Resident memory of the process, and what each child holds alone")
PAGE_FAULTS = Metric("host.page_faults", "1/s", "Minor and major page faults of the process and its children")

BACKEND = Backend(
    name="host",
    metrics=(CPU, MEMORY, PAGE_FAULTS),
    devices=lambda: [Device("host", f"{platform.system()} {platform.machine()}")],
    sources="gpuprof_nb._backends.host.sources:open_sources",
    workload="gpuprof_nb._backends.host.workload:known_work",
)

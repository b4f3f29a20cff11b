"""What amdgpu's files and rocprofiler-sdk measure."""

from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, UTILIZATION, Metric

TELEMETRY = (UTILIZATION, MEMORY, POWER, TEMPERATURE, CLOCK)
HARDWARE: tuple[Metric, ...] = ()
SETS: dict[str, tuple[str, ...]] = {"occupancy": (), "compute": (), "memory": (), "hardware": ()}

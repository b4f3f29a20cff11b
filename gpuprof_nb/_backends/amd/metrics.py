"""What amdgpu's files and rocprofiler-sdk measure."""

from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, UTILIZATION, Metric

MEMORY_GTT = Metric("device.memory_gtt", "B", "System memory that the driver holds for the device")
MEMORY_BUSY = Metric("device.memory_busy", "%", "How busy the device's memory was")
POWER_WITH_CPU = Metric("device.power_with_cpu", "W", "Power that an APU draws, with its CPU")
CLOCK_MEMORY = Metric("device.clock_memory", "Hz", "Clock of the device's memory")

TELEMETRY = (
    *(UTILIZATION, MEMORY, MEMORY_GTT, MEMORY_BUSY),
    *(POWER, POWER_WITH_CPU, TEMPERATURE, CLOCK, CLOCK_MEMORY),
)

_OCCUPANCY = (
    Metric("GPU_UTIL", "%", "Cycles in which the GPU was active"),
    Metric("OccupancyPercent", "%", "Resident waves while active, of the most there can be"),
    Metric("SQ_WAVES", "1/s", "Waves started"),
)
_COMPUTE = (
    Metric("VALUBusy", "%", "Active cycles in which the vector units worked"),
    Metric("MfmaUtil", "%", "Active cycles in which the matrix units worked"),
    Metric("SQ_INSTS_VALU", "1/s", "Vector instructions issued"),
    Metric("SQ_INSTS_SALU", "1/s", "Scalar instructions issued"),
)
_MEMORY = (
    Metric("FETCH_SIZE", "B/s", "Read from the device's memory"),
    Metric("WRITE_SIZE", "B/s", "Written to the device's memory"),
    Metric("L2CacheHit", "%", "Requests that hit in the L2 cache"),
    Metric("MemUnitBusy", "%", "Active cycles in which the busiest memory unit worked"),
)
# Where the chip cannot count them all at once, the earlier ones win.
HARDWARE = (*_OCCUPANCY, *_COMPUTE, *_MEMORY)


def _patterns(*metrics: Metric) -> tuple[str, ...]:
    return tuple(metric.name.lower() for metric in metrics)


SETS = {
    "occupancy": _patterns(*_OCCUPANCY),
    "compute": _patterns(*_COMPUTE),
    "memory": _patterns(MEMORY_GTT, MEMORY_BUSY, *_MEMORY),
    "hardware": _patterns(*HARDWARE),
}

"""What NVML and PM sampling measure."""

from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, THROTTLES, UTILIZATION, Metric

ENERGY = Metric("device.energy", "J", "Energy used since the profile began")
PCIE_IN = Metric("device.pcie_in", "B/s", "PCIe traffic to the device")
PCIE_OUT = Metric("device.pcie_out", "B/s", "PCIe traffic from the device")
SM_ACTIVE = Metric("device.sm_active", "%", "Multiprocessors that were busy")
SM_OCCUPANCY = Metric("device.sm_occupancy", "%", "Active warps, as a share of the most there can be")
TENSOR_ACTIVE = Metric("device.tensor_active", "%", "Share of the time in tensor operations")
DRAM_ACTIVE = Metric("device.dram_active", "%", "Memory bandwidth used, as a share of the peak")

TELEMETRY = (
    *(UTILIZATION, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, DRAM_ACTIVE, MEMORY),
    *(POWER, ENERGY, TEMPERATURE, CLOCK, *THROTTLES, PCIE_IN, PCIE_OUT),
)

_OF_PEAK = "avg.pct_of_peak_sustained_elapsed"
DRAM_READ = Metric("dram__bytes_read.sum.per_second", "B/s", "Read from the device's memory")
DRAM_WRITTEN = Metric("dram__bytes_write.sum.per_second", "B/s", "Written to the device's memory")
# Sampling cannot replay work, so these must fit in one pass.
HARDWARE = (
    Metric(f"sm__cycles_active.{_OF_PEAK}", "%", "Cycles in which a multiprocessor had a warp"),
    Metric(f"sm__warps_active_realtime.{_OF_PEAK}", "%", "Resident warps, of the most there can be"),
    Metric(f"sm__pipe_tensor_cycles_active_realtime.{_OF_PEAK}", "%", "Cycles in which tensor cores worked"),
    DRAM_READ,
    DRAM_WRITTEN,
    Metric("pcie__read_bytes.sum.per_second", "B/s", "Received over PCIe"),
    Metric("pcie__write_bytes.sum.per_second", "B/s", "Sent over PCIe"),
)

"""What is known of Intel's metrics without asking the driver."""

from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, Metric

TELEMETRY = (MEMORY, POWER, TEMPERATURE, CLOCK)

# Every generation from Tiger Lake on has this group, with other metrics in it.
DEFAULT_GROUP = Metric("ComputeBasic", "", "The metrics of Intel's group for compute kernels")

# The execution units' states, as each generation spells them. The driver has the first two.
UNIT_STATES = (
    ("EuActive", "EuStall", "EuIdle"),
    ("XveActive", "XveStall", "XveIdle"),
    ("XVE_ACTIVE", "XVE_STALL", "XVE_IDLE"),
)

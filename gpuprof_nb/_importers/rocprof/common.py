"""What rocprofv3's JSON, CSV and rocpd output have in common."""

from gpuprof_nb._importers.trace import Trace

_CURES = {
    "work": "Run rocprofv3 with --kernel-trace, and load the folder to get all its files.",
    "kernels": "Run rocprofv3 with --kernel-trace too, and load the folder to get all its files.",
    "calls": "Run rocprofv3 with --hip-runtime-trace, and load the folder, the database or the JSON output.",
    "memory": "Run rocprofv3 with --memory-allocation-trace, and load the database.",
    "syncs": "rocprofv3 does not say which event a call waits for; its JSON output names the stream.",
    "bytes": "Run rocprofv3 with --memory-copy-trace, and --output-format json or rocpd.",
}
QUEUES_NOTE = "Some kernels have no stream in this output, so their `queue` is the hardware queue."


def claim(trace: Trace) -> None:
    trace.recorder, trace.backend, trace.cures = "rocprofv3", "amd", _CURES


def copy_name(direction: str) -> str:
    """Early releases leave the prefix out."""
    return "MEMORY_COPY_" + direction.removeprefix("MEMORY_COPY_")


def runs_on_destination(direction: str) -> bool:
    """A copy is counted on its GPU, and on the source if both ends are GPUs."""
    return direction.endswith("HOST_TO_DEVICE")

"""Which physical GPU a label stands for."""

from contextlib import suppress
from pathlib import Path

from gpuprof_nb._backends.nvidia.inventory import all_gpus
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.ceilings import Hardware

_DRIVER_VERSION = Path("/proc/driver/nvidia/version")


def hardware_of(label: str) -> Hardware:
    gpu = next((gpu for gpu in all_gpus() if gpu.label == label), None)
    if gpu is None:
        raise UnavailableError("NVIDIA's driver does not list it.")
    driver = ""
    with suppress(OSError):  # WSL has no such file
        driver = _DRIVER_VERSION.read_text(errors="replace")
    return Hardware(f"uuid:{gpu.uuid.partition('-')[2].replace('-', '')}", driver)

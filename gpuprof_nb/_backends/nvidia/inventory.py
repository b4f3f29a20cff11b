"""Which GPUs there are, and which of them the user's process sees.

A GPU's label follows nvidia-smi, since a cell can change CUDA's own numbers until it first uses a device.
"""

import ctypes
import json
import os
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from gpuprof_nb._backends.nvidia.libraries import DRIVER, absence, cupti_candidates, device_uuids, loaded
from gpuprof_nb._backends.nvidia.metrics import HARDWARE
from gpuprof_nb._backends.protocols import Device, UnavailableError
from gpuprof_nb._capture import subprocesses

_TIMEOUT_S = 30


class Gpu(NamedTuple):
    label: str
    name: str
    uuid: str  # NVML's: CUDA's own after `GPU-` or `MIG-`

    def is_(self, cuda_uuid: str) -> bool:
        return self.uuid.endswith(cuda_uuid)

    def ordinal(self) -> int:
        """CUDA's number for it. This initialises CUDA, so it is not for the user's process."""
        driver = ctypes.CDLL(DRIVER)
        status = driver.cuInit(0)
        for ordinal, uuid in enumerate(device_uuids(driver) or []):
            if self.is_(uuid):
                return ordinal
        raise UnavailableError(f"CUDA does not list it (cuInit gave {status}).")


@cache
def _probe(question: str, *settings: str | None) -> Any:
    """The answer, or why there is none as text. `settings` only tell the cache when to ask again."""
    code = f"from gpuprof_nb._backends.nvidia.probe import main; main({question!r})"
    try:
        done = subprocesses.run(code, _TIMEOUT_S)
    except OSError as error:
        return str(error)
    return done.last_words if done.exit_code else json.loads(done.output.splitlines()[-1])


def _ask(question: str, *settings: str | None) -> Any:
    if isinstance(answer := _probe(question, *settings), str):
        raise UnavailableError(
            f"NVIDIA's driver did not list its GPUs ({answer}). See whether nvidia-smi runs."
        )
    return answer


def all_gpus() -> list[Gpu]:
    return [Gpu(*row) for row in _ask("gpus")]


def _own_uuids() -> list[str] | None:
    return device_uuids(driver) if (driver := loaded(DRIVER)) else None


def visible_gpus() -> list[Gpu]:
    gpus, uuids = all_gpus(), _own_uuids()
    if uuids is None and (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        uuids = _ask("visible", chosen, os.environ.get("CUDA_DEVICE_ORDER"))
    return [gpu for gpu in gpus if uuids is None or any(map(gpu.is_, uuids))]


def identify(ordinal: int) -> tuple[str, str]:
    """The label and name of a device of this process, which has initialised CUDA."""
    with suppress(UnavailableError):
        for uuid in (_own_uuids() or [])[ordinal : ordinal + 1]:
            for gpu in all_gpus():
                if gpu.is_(uuid):
                    return gpu.label, f"{gpu.name} (cuda:{ordinal})"
    return f"cuda:{ordinal}", f"CUDA device {ordinal}"


def list_devices() -> list[Device]:
    if reason := absence():
        return [Device(None, None, reason)]
    try:
        gpus, visible = all_gpus(), visible_gpus()
    except UnavailableError as error:
        return [Device(None, None, str(error))]
    hidden = "CUDA does not show it to this process; see CUDA_VISIBLE_DEVICES."
    found = [Device(gpu.label, gpu.name, None if gpu in visible else hidden) for gpu in gpus]
    return found or [Device(None, None, "NVIDIA's driver sees no GPU.")]


def sampler_settings(metrics: list[str]) -> dict[str, Any]:
    """The sampler process has neither this one's libraries nor its present environment."""
    if not (gpus := visible_gpus()):
        raise UnavailableError("this process sees no GPU; see gp.devices().")
    with_hardware = any(metric.name in metrics for metric in HARDWARE)
    candidates = []
    with suppress(UnavailableError):  # the sampler meets the same fault, and reports it for those metrics
        candidates = cupti_candidates() if with_hardware else []
    return {"gpus": gpus, "cupti": candidates}

"""Whether there is an AMD GPU, and which card a HIP device is."""

import os
import sys
from pathlib import Path

from gpuprof_nb._backends.amd.cards import all_cards, card_at
from gpuprof_nb._backends.amd.topology import visible_cards
from gpuprof_nb._backends.protocols import Device

_WSL_GPU = Path("/dev/dxg")
_DEFAULT_ROCM = "/opt/rocm"


def _has_rocm_without_amdgpu() -> bool:
    """On Windows and in WSL, HIP reaches the GPU through another driver."""
    if sys.platform == "win32":
        return "HIP_PATH" in os.environ
    return _WSL_GPU.exists() and Path(os.environ.get("ROCM_PATH", _DEFAULT_ROCM)).is_dir()


def absence() -> str | None:
    if all_cards() or _has_rocm_without_amdgpu():
        return None
    return "No AMD GPU was found: the amdgpu driver has no card."


def list_devices() -> list[Device]:
    if reason := absence():
        return [Device(None, None, reason)]
    visible = visible_cards()
    hidden = "ROCm does not show it to this process; see HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES."
    found = [Device(card.label, card.name, None if card in visible else hidden) for card in all_cards()]
    return found or [Device("hip:0", None)]


def identify(ordinal: int, addresses: list[str], name: str) -> tuple[str, str]:
    """The label and name of a HIP device, from the PCI addresses of them all.

    So its commands and its card's telemetry have one label. A card's further compute partitions get a suffix.
    """
    *earlier, card = map(card_at, addresses[: ordinal + 1])
    if card is None:
        return f"hip:{ordinal}", name
    partition = f".{earlier.count(card)}" if card in earlier else ""
    return card.label + partition, f"{name} (hip:{ordinal})"

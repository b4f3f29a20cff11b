"""Which physical GPU a label stands for."""

import platform
from pathlib import Path

from gpuprof_nb._backends.amd import cards
from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._model.ceilings import Hardware


def hardware_of(label: str) -> Hardware:
    found = cards.all_cards()
    card = next((card for card in found if card.label == label), None)
    if card is None:
        raise UnavailableError("it is a part of a card, and only whole cards are measured.")
    place = card.pci.partition(":")[2]  # AMD's OpenCL does not give the domain
    if sum(other.pci.endswith(place) for other in found) > 1:
        raise UnavailableError("OpenCL cannot tell it from another card, whose PCI bus has the same number.")
    version = cards.text_of(cards.SYSFS / "module/amdgpu/version") or platform.release()
    partitioning = cards.text_of(Path(card.folder, "current_compute_partition"))
    return Hardware(f"pci:{place}", f"{version} {partitioning}")

"""Which cards ROCm shows to this process, worked out from the kernel's topology without starting ROCm."""

import os
from typing import NamedTuple

from gpuprof_nb._backends.amd import cards
from gpuprof_nb._backends.amd.cards import Card, card_at, text_of


class _Node(NamedTuple):
    """A GPU to ROCm: a whole card, or one of its compute partitions."""

    pci: str
    uuid: str
    render_minor: int


def _nodes() -> list[_Node]:
    """In ROCm's order. The files of a GPU that the process's cgroup denies cannot be read."""
    nodes = []
    folders = (cards.SYSFS / "class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        pairs = (line.partition(" ") for line in text_of(folder / "properties").splitlines())
        number = {name: int(value) for name, _, value in pairs if value.isdigit()}.get
        if number("simd_count"):
            place = number("location_id", 0)
            pci = f"{number('domain', 0):04x}:{place >> 8 & 255:02x}:{place >> 3 & 31:02x}.{place & 7}"
            nodes.append(_Node(pci, f"gpu-{number('unique_id', 0):016x}", number("drm_render_minor", 0)))
    return nodes


def _chosen(nodes: list[_Node], choice: str | None) -> list[_Node]:
    """By number or UUID. As in ROCm, the list ends at the first entry that names no GPU."""
    if choice is None:
        return nodes
    chosen = []
    for entry in choice.lower().replace(" ", "").split(","):
        named = [
            node
            for position, node in enumerate(nodes)
            if entry == str(position) or (entry.startswith("gpu-") and node.uuid.startswith(entry))
        ]
        if not named:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def visible_cards() -> dict[Card, list[int]]:
    """Each with the render minors of its visible nodes. Where the kernel has no such nodes, every card."""
    if not (nodes := _nodes()):
        return {card: [] for card in cards.all_cards()}
    nodes = _chosen(nodes, os.environ.get("ROCR_VISIBLE_DEVICES"))  # only here does empty mean none
    nodes = _chosen(
        nodes, os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES") or None
    )
    visible: dict[Card, list[int]] = {}
    for node in nodes:
        if card := card_at(node.pci):
            visible.setdefault(card, []).append(node.render_minor)
    return visible

"""AMD's counter sources for one session, and what the sampler process must be told to open them."""

from collections.abc import Iterator
from typing import Any

from gpuprof_nb._backends.amd import telemetry
from gpuprof_nb._backends.amd.cards import Card, all_cards
from gpuprof_nb._backends.amd.counting import hardware, libraries
from gpuprof_nb._backends.amd.metrics import HARDWARE, TELEMETRY
from gpuprof_nb._backends.amd.topology import visible_cards
from gpuprof_nb._backends.protocols import Absent, Opened, Wanted

_HIDDEN = "ROCm does not show this card to the process; see ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES."


def sampler_settings(metrics: list[str]) -> dict[str, Any]:
    """In the user's process. The sampler has neither its search path nor its present environment."""
    visible = visible_cards()
    with_hardware = any(metric.name in metrics for metric in HARDWARE)
    return {
        "cards": [(card, visible.get(card)) for card in all_cards()],
        "libraries": libraries.candidates() if with_hardware else [],
        "environment": libraries.rocm_variables(),
    }


def open_sources(wanted: Wanted) -> Iterator[Opened]:
    settings, visible = wanted.settings, {}
    metrics = tuple(metric for metric in (*TELEMETRY, *HARDWARE) if metric.name in wanted.metrics)
    if not settings["cards"]:
        yield Absent("hip:0", metrics, "It needs Linux's amdgpu driver, which Windows and WSL do not use.")
    for fields, nodes in settings["cards"]:
        card = Card(*fields)
        if nodes is None:
            yield Absent(card.label, metrics, _HIDDEN)
        elif card.label not in wanted.left_out:
            visible[card] = nodes
            yield from telemetry.open_sources(card, wanted.metrics)
    yield from hardware.open_sources(visible, wanted.metrics, settings["libraries"], settings["environment"])

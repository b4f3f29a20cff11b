"""AMD's counter sources for one session, and what the sampler process must be told to open them."""

from collections.abc import Iterator
from typing import Any

from gpuprof_nb._backends.amd.cards import all_cards
from gpuprof_nb._backends.protocols import Opened, Wanted


def sampler_settings(metrics: list[str]) -> dict[str, Any]:
    return {"cards": all_cards()}


def open_sources(wanted: Wanted) -> Iterator[Opened]:
    yield from ()

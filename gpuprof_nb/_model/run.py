"""The facts of one run that are in none of its rows."""

from dataclasses import dataclass, field
from typing import Any

from gpuprof_nb._model.metrics import Metric


@dataclass(frozen=True)
class Run:
    """What the session knows and the store does not."""

    interval_ns: int
    duration_ns: int
    metrics: list[Metric]
    why_absent: dict[str, str]  # by metric, for use if no device reports it
    stats: dict[str, Any]
    about: dict[str, Any] = field(default_factory=dict)
    main_thread: int | None = None
    file: str | None = None  # the cell or script that began it

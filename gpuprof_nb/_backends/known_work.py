"""What a workload of `gpuprof check` knows of itself, without the profiler."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

SETTLE_S = 0.25  # long enough for a few readings of any counter that is compared
BUSY_REGION = "known work"  # a region in which the device never rests


@dataclass(frozen=True)
class Truth:
    kernels: int | None = None
    kernel_ns: int | None = None  # by the runtime's own timers
    copied_bytes: int | None = None
    # By metric: how far it rose from its first reading, and its sum over the seconds.
    rises: Mapping[str, float] = field(default_factory=dict)
    integrals: Mapping[str, float] = field(default_factory=dict)
    high_when_busy: Collection[str] = ()  # percentages that are high in `BUSY_REGION` and low around it
    versions: Mapping[str, str] = field(default_factory=dict)
    untraced: str | None = None  # why no work was run, where counters could still be read


# It is run once, inside a session. Setting it up and clearing it away come outside.
KnownWork = Callable[[], Truth]

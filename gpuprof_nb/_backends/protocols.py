"""What a back end provides: polled counters, a tracer, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from gpuprof_nb._model.metrics import Metric

if TYPE_CHECKING:
    from gpuprof_nb._stream.batch import Batch, Catalog, Record
    from gpuprof_nb._stream.ring import ConsumerRing


class CounterSource(Protocol):
    """Counters that are read together. A source lives in the sampler process, on a thread of its own."""

    device: str
    metrics: tuple[Metric, ...]
    resolution_ns: int  # it is never read faster than this

    def read(self) -> Sequence[float]:
        """A value for each metric, NaN where there is none yet."""

    def close(self) -> None: ...


class Tracer(Protocol):
    """Watches the calls that the user's process makes, and adds records to the ring."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Undo every patch and let go of every handle, also after a `start` that failed."""

    def abandon(self) -> None:
        """In a forked child: undo the patches, but make no call into the vendor's library."""

    def hand_over(self) -> None:
        """From any thread: put records that were held back into the ring."""

    def poll(self, closing: bool) -> "Batch":
        """On the consumer: all news since the last call. When `closing`, hold nothing back."""

    def explain_silence(self) -> str:
        """Why no command may have been seen, and the cure if there is one."""


class Device(NamedTuple):
    device: str | None
    name: str | None
    reason: str | None = None  # why it is not available


@dataclass(frozen=True)
class Backend:
    name: str
    metrics: tuple[Metric, ...]
    devices: Callable[[], list[Device]]
    # "module:function", called in the sampler process with the id of the process to watch.
    sources: str | None = None
    tracer: "Callable[[ConsumerRing[Record], Catalog], Tracer] | None" = None
    # Runs when the package is imported, ahead of the vendor's library. It must be quick.
    prepare: Callable[[], None] | None = None

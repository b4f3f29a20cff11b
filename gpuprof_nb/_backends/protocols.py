"""What a back end provides: counters, a tracer, or both."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from gpuprof_nb._model.metrics import Metric

if TYPE_CHECKING:
    import numpy as np

    from gpuprof_nb._capture.ring import ConsumerRing
    from gpuprof_nb._store.batch import Batch, Catalog, Record


class UnavailableError(Exception):
    """A fault that was foreseen. Its text follows a colon, and gives the cause and any cure."""


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def explain(error: BaseException) -> str:
    """The end of a sentence about something that failed."""
    return str(error) if isinstance(error, UnavailableError) else f"{cause(error)}."


class CounterSource(Protocol):
    """Counters that are read together. A source lives in the sampler process, on a thread of its own."""

    device: str
    metrics: tuple[Metric, ...]
    resolution_ns: int  # it is never read faster than this

    def read(self) -> Sequence[float]:
        """A value for each metric, NaN where there is none yet."""

    def close(self) -> None: ...


@dataclass
class Reading:
    """A `CounterSource` that is made of a function."""

    device: str
    metrics: tuple[Metric, ...]
    resolution_ns: int
    read: Callable[[], Sequence[float]]
    close: Callable[[], None] = lambda: None


class Reports:
    """Rows of a value for each metric, at times on the host's clock."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, Sequence[float]]] = []
        self.lost = 0  # rows

    def add(self, time_ns: int, values: Sequence[float]) -> None:
        self.rows.append((time_ns, values))


@runtime_checkable
class CounterStream(Protocol):
    """Like a source, but the device samples itself, at its own pace whatever the session's interval."""

    device: str
    metrics: tuple[Metric, ...]
    resolution_ns: int

    def start(self) -> None: ...

    def take(self) -> Reports:
        """All that is new. It is called once more after `stop`."""

    def stop(self) -> None: ...

    def close(self) -> None: ...


class Block(NamedTuple):
    """Many reports at once."""

    times: "np.ndarray"  # int64, on the host's clock
    values: "np.ndarray"  # float64, with a row for each time and a column for each metric
    lost: int = 0  # rows


@runtime_checkable
class BlockStream(Protocol):
    """A stream too fast for a Python object per row. It samples from its opening to its closing."""

    device: str
    metrics: tuple[Metric, ...]
    resolution_ns: int

    def take_block(self, since_ns: int, until_ns: int | None) -> Block:
        """All that is new and after `since_ns`. The last call has an end, and waits for what is before it."""

    def close(self) -> None: ...


class Identity(NamedTuple):
    """A device's counters speak for the commands of any device that has one of these UUIDs."""

    device: str
    uuids: Sequence[str]  # in hexadecimal


class Absent(NamedTuple):
    """Counters that a device lacks."""

    device: str
    metrics: tuple[Metric, ...]
    reason: str
    note: str | None = None  # for what the user should hear of without asking


@runtime_checkable
class HasAfterword(Protocol):
    """A source or stream that can tell, once it has been read for the last time, what it missed and why."""

    def afterword(self) -> Iterable[Absent]:
        """Only metrics that were wanted and gave no sample. With none, an entry is just its note."""


Opened = CounterSource | CounterStream | BlockStream | Identity | Absent


class Wanted(NamedTuple):
    pid: int  # of the process to watch
    metrics: list[str]
    settings: Any  # what `Backend.settings` gave there
    interval_ns: int = 10_000_000
    left_out: Sequence[str] = ()  # the devices that another process polls


class Tracer(Protocol):
    """Watches the calls that the user's process makes. All running sessions share one."""

    @property
    def traces(self) -> str | None:
        """The interface, such as `cuda`, once the tracer has attached to it."""
        return None

    @property
    def blind_to(self) -> str | None:
        """The interface, if the process has used it while the tracer could not watch. A note says why."""
        return None

    def start(self) -> None: ...

    def stop(self) -> None:
        """Undo every patch and let go of every handle, also after a `start` that failed."""

    def abandon(self) -> None:
        """In a forked child: undo the patches, but make no call into the vendor's library."""

    def open(self) -> None:
        """From a session's own thread, just before its clock starts."""
        return

    def hand_over(self) -> None:
        """From any thread: put records that were held back into the ring."""
        return

    def unreported(self, before_ns: int) -> int:
        """Where commands are reported only once they end: how many from before this time are yet to be."""
        return 0

    def close(self) -> None:
        """From a session's own thread, as it takes its last commands: let nothing wait for a later call."""
        return

    def wind_up(self) -> None:
        """The last session is closing, so the next poll may give up on the times of unfinished commands."""
        return

    def stats(self) -> dict[str, Any]:
        """Its own entries of `profile.stats`."""
        return {}

    def poll(self, closing: bool) -> "Batch":
        """On the consumer: all news since the last call. When `closing`, hold nothing back."""

    def empty_reason(self) -> str | None:
        """Why no command may have been seen, and the cure. None if the code just ran none."""


class Trace(NamedTuple):
    """Another profiler's file, and what it takes to merge it."""

    path: Path
    thread: int  # the session's, whose line goes to the commands of a library's own threads
    name_device: Callable[[str], tuple[str, str] | None]


class ExternalProfiler(Protocol):
    """Another profiler, run for one session on its thread. Its records are merged at the end."""

    notes: list[str]
    unseen: list[str]  # the notes that say that work is missing
    traces: str | None  # the interface, while it records

    def start(self) -> None: ...

    def await_device(self) -> None: ...

    def abandon(self) -> None:
        """In a forked child: undo the patches, but make no call into the profiler."""

    def finish(self, folder: Path) -> Trace | None:
        """Also after a `start` that failed."""


class Device(NamedTuple):
    device: str | None
    name: str | None
    reason: str | None = None  # why it is not available


class Discovered(NamedTuple):
    """Metrics whose names only the driver knows, in groups that users can ask for by name."""

    groups: Mapping[str, Sequence[Metric]]
    reason: str | None = None  # why there are none


@dataclass(frozen=True)
class Backend:
    name: str
    metrics: tuple[Metric, ...]
    devices: Callable[[], list[Device]]
    # Why it cannot work here, which leaves it out of the default. It must be quick.
    absence: Callable[[], str | None] = lambda: None
    sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # "module:function", called in the sampler process with a `Wanted`. It yields `Opened`s.
    sources: str | None = None
    # From the names of the wanted metrics: what the sources need to know of the user's process, as JSON.
    settings: Callable[[list[str]], object] = lambda _: None
    tracer: "Callable[[ConsumerRing[Record], Catalog], Tracer] | None" = None
    # It is given a test of whether some tracer has an interface already.
    external: Callable[[Callable[[str], bool]], ExternalProfiler] | None = None
    # "module:function", from a device's label to a context manager of `KnownWork`, for `gpuprof check`.
    workload: str | None = None
    # Runs when the package is imported, ahead of the vendor's library. It must be quick.
    prepare: Callable[[], None] | None = None
    # It may be slow: it is called only where the back end works, and when the choice of metrics needs it.
    discover: Callable[[], Discovered] | None = None
    # The discovered group that the set `hardware` and globs stand for. `metrics` has one entry of this name,
    # which stands in for the group where it is not found, so that a profile can say why.
    default_group: str | None = None
    # The names in the discovered groups that one session asked for.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # From labels of its devices: the back end, limited to those. It raises ValueError for a wrong one.
    limited_to: "Callable[[list[str]], Backend] | None" = None

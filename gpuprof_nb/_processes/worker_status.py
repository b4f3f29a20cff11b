"""In the notebook: which workers there are, what became of each, and that in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.workers import capital, listed, titled
from gpuprof_nb._processes.clock import WorkerClock
from gpuprof_nb._processes.worker_decoder import WorkerDecoder

_MOST_TOLD = 3
ABSENT = (
    "not profiled, because gpuprof_nb is not installed there. Install it in the workers' environment, as in "
    "the notebook's."
)
GUEST = "a thread of another's process, under whose name its work is listed. Use processes=True."
SILENT = "no answer came, so it is not in the profile. A task may have held the GIL throughout."
_UNSEEN = "left before it had sent anything."


@dataclass
class Member:
    name: str  # Dask's, which a restarted worker shares with the one before
    hello: dict[str, Any] | None = None
    clock: WorkerClock | None = None
    decoder: WorkerDecoder | None = None
    # The batches that came before the notebook had begun, each with the texts of its modules.
    waiting: list[tuple[bytes, dict[str, str | None]]] = field(default_factory=list)
    problem: str | None = None
    is_child: bool = False  # it comes and goes as the user's code says, which is no news
    is_late: bool = False
    is_done: bool = False  # nothing more is expected of it
    left_ns: int | None = None  # when the scheduler was seen to have lost it
    has_closed: bool = False  # it has sent all that it had

    @property
    def is_ready(self) -> bool:
        return self.is_done or self.decoder is not None or bool(self.waiting)

    @property
    def unseen_start(self) -> str | None:
        """Why its first work is unknown. A new worker takes no task until it records, and so has none."""
        if self.hello is not None and self.is_late and self.hello.get("has_worked"):
            return "it was at work already, and what it did before is unknown"
        if self.hello is not None and (count := self.hello.get("running")):
            return f"it was in the middle of {format_count(count, 'task')}, which the profile leaves out"
        return None

    @property
    def gap(self) -> str | None:
        """What is unknown of it, to follow a count of workers."""
        if self.problem == GUEST:
            return None
        if not self.is_ready:
            return "not heard from yet"
        if self.is_done and not self.has_closed:
            return "not profiled" if self.decoder is None else "cut short"
        return None if self.unseen_start is None else "recorded late"


def missing(members: list[Member]) -> list[str]:
    gaps = Counter(gap for member in members if (gap := member.gap) is not None)
    return [f"{format_count(count, 'worker')} {gap}" for gap, count in gaps.items()]


def in_order(name: str) -> tuple[int, str]:
    """A key that puts 9 before 10."""
    return len(name), name


def notes(members: list[Member], stop_ns: int | None) -> list[str]:
    """`stop_ns` is when the notebook stopped, once it has."""
    problems, events = defaultdict(list), defaultdict(list)
    earlier: set[str] = set()
    for member in members:
        name = member.name if member.decoder is None else member.decoder.worker.name
        if member.problem is not None:
            problems[member.problem].append(name)
        elif member.decoder is None and member.is_done:
            problems[SILENT if member.left_ns is None else _UNSEEN].append(name)
        for kind, sentence in _events(member, member.name in earlier, stop_ns):
            events[kind].append(capital(sentence))
        earlier.add(member.name)
    told = [f"{capital(listed(sorted(names, key=in_order)))}: {text}" for text, names in problems.items()]
    for kind, sentences in events.items():
        more = len(sentences) - _MOST_TOLD
        rest = f"{format_count(more, 'more worker')} {kind}; by_worker() has their times."
        told += [*sentences[:_MOST_TOLD], rest] if more > 1 else sentences
    return told


def _events(member: Member, has_namesake: bool, stop_ns: int | None) -> Iterator[tuple[str, str]]:
    has_news = member.is_late or member.is_done or member.unseen_start or has_namesake
    if member.decoder is None or not has_news:
        return
    worker = member.decoder.worker
    name, start, end = titled(worker.name), format_duration(worker.start_ns), format_duration(worker.end_ns)
    if member.unseen_start is not None:
        yield "were recorded late", f"{name} is recorded from {start}, but {member.unseen_start}."
    elif has_namesake and not member.is_child:
        yield "restarted", f"{titled(member.name)} restarted at {start}, and goes on as {worker.name!r}."
    elif member.is_late:
        yield "joined", f"{name} joined at {start}."
    if not member.is_done or member.problem is not None:
        return
    kept = f"What it had sent, up to {end}, is kept; what it did later is unknown."
    if member.has_closed:
        is_early = stop_ns is None or worker.end_ns < stop_ns - (worker.clock_uncertainty_ns or 0)
        if is_early and not member.is_child:
            yield "closed", f"{name} closed at {end}, and sent all that it had."
    elif member.left_ns is not None:
        how = "was killed, or crashed," if member.is_child else "died, or was cut off,"
        yield "were lost", f"{name} {how} by {format_duration(member.left_ns)}. {kept}"
    else:
        yield "fell silent", f"{name} had not sent its last batch by the end. {kept}"

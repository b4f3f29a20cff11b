"""In the profile's process: the thread that passes its children's messages to the aggregator."""

import platform
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from typing import Any

from gpuprof_nb._backends.machine import machine
from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._capture import interrupts
from gpuprof_nb._processes.aggregator import Aggregator
from gpuprof_nb._processes.children.folder import RECORDING, Inbox, is_alive
from gpuprof_nb._processes.children.loaders import LoaderDecoder
from gpuprof_nb._processes.children.unrecorded import Unrecorded
from gpuprof_nb._store.store import Store

_PERIOD_S, _HURRIED_PERIOD_S = 0.1, 0.005
# A child sends five messages a second, and a backlog as it ends. Many more are a flood.
_MOST_MESSAGES, _MORE_A_SECOND = 1000, 100
_MOST_NAMED = 4
_ORDERING_S = 1.0
_CUT_SHORT = "a child process was cut short"
_KILLED = (
    "was killed, or crashed, before it had reported any work. What it did in its last moments is unknown."
)
_SILENT = "did not answer at the end, so its work is unknown. A call may have held the GIL throughout."


@dataclass
class _Sender:
    pid: int
    since: float
    taken: int = 0
    rank: int = -1
    held_since: float | None = None
    name: str | None = None  # once it is a worker
    loader: LoaderDecoder | None = None  # for a DataLoader's worker
    is_done: bool = False


class Receiver:
    def __init__(self, inbox: Inbox, aggregator: Aggregator, store: Store, unrecorded: Unrecorded) -> None:
        self._inbox, self._aggregator, self._store = inbox, aggregator, store
        self._senders: dict[str, _Sender] = {}
        self._unrecorded = unrecorded
        self._numbers = count()
        self._problems: defaultdict[str, list[int]] = defaultdict(list)  # of children that are no workers
        self._notes: dict[str, str] = {}  # each with what is missing
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpuprof-children", daemon=True)
        self._last_news = 0.0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """The children send their last messages, and carry on unrecorded."""
        self._inbox.close()
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self, patience_s: float) -> None:
        """Waits for the last messages, for as long as any keep coming."""
        self.stop()
        began = self._last_news = time.monotonic()
        while self._collect() and any(not sender.is_done for sender in self._senders.values()):
            now = time.monotonic()
            if now - self._last_news > patience_s or (interrupts.pending() and now - began > 0.5):
                break
            time.sleep(_HURRIED_PERIOD_S)
        for identity, sender in self._senders.items():
            if not sender.is_done:
                self._lose(identity, sender, None)

    def notes(self) -> list[str]:
        notes = [*self._notes.copy(), *self._unrecorded.notes]
        for problem, pids in self._problems.copy().items():
            more = f" and {len(pids) - _MOST_NAMED:,} more" * (len(pids) > _MOST_NAMED)
            who = "Child process" if len(pids) == 1 else "Each of the child processes"
            notes.append(f"{who} {', '.join(map(str, pids[:_MOST_NAMED]))}{more} {problem}")
        return notes

    def missing(self) -> list[str]:
        phrases = [*self._notes.copy().values(), *[_CUT_SHORT] * bool(self._problems)]
        return [*dict.fromkeys(phrases), *self._unrecorded.missing]

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(_PERIOD_S)
            self._collect()
            try:
                self._unrecorded.look()
            except Exception as error:
                self._notes[f"Child processes could not be watched ({cause(error)})."] = _CUT_SHORT

    def _collect(self) -> bool:
        """False if the folder is gone."""
        # First, so that all that these have sent is in the list.
        dead = [key for key, one in self._senders.items() if not one.is_done and not is_alive(one.pid)]
        try:
            waiting, rubbish = self._inbox.waiting()
        except OSError as error:
            if self._senders:
                self._notes[f"The children's folder cannot be read ({cause(error)})."] = _CUT_SHORT
            return False
        for name in rubbish:
            self._inbox.discard(name)
            self._notes["A child process sent something that is no message, which was dropped."] = _CUT_SHORT
        for identity in waiting:
            if identity not in self._senders:
                self._senders[identity] = _Sender(int(identity.partition("-")[0]), time.monotonic())
                self._unrecorded.ignore(self._senders[identity].pid)
        for identity in sorted(waiting, key=lambda key: (self._senders[key].rank, self._senders[key].since)):
            self._take_all(identity, self._senders[identity], waiting[identity])
        for identity in dead:
            if not self._senders[identity].is_done and identity not in waiting:
                self._lose(identity, self._senders[identity], time.perf_counter_ns())
        return True

    def _take_all(self, identity: str, sender: _Sender, numbers: set[int]) -> None:
        allowed = _MOST_MESSAGES + _MORE_A_SECOND * (time.monotonic() - sender.since)
        if sender.taken + len(numbers) > allowed and not sender.is_done:
            self._cut_off(identity, sender, "it sent far more messages than a recording makes")
        while sender.taken in numbers and not sender.is_done and not self._awaits_lower_rank(sender):
            try:
                self._take(identity, sender, *self._inbox.take(identity, sender.taken))
            except Exception as error:
                self._cut_off(identity, sender, f"a message could not be read: {cause(error)}")
            sender.taken += 1
            self._last_news = time.monotonic()
        for number in numbers if sender.is_done else ():
            self._inbox.discard(f"{identity}.{number}")

    def _awaits_lower_rank(self, sender: _Sender) -> bool:
        """Workers are listed as they arrive, so a rank waits a moment for the ranks before it."""
        if sender.name is not None or sender.rank <= 0:
            return False
        sender.held_since = sender.held_since or time.monotonic()
        unlisted = (one for one in self._senders.values() if one.name is None and not one.is_done)
        is_behind = any(0 <= one.rank < sender.rank for one in unlisted)
        return is_behind and time.monotonic() - sender.held_since < _ORDERING_S

    def _take(self, identity: str, sender: _Sender, facts: dict[str, Any], batch: bytes) -> None:
        if facts.get("is_loader"):
            sender.loader = sender.loader or LoaderDecoder(self._store)
            if batch:
                sender.loader.take(batch)
            return
        if facts.get("rank") is not None:
            sender.rank = int(facts["rank"])
        if "problem" in facts:
            self._cut_off(identity, sender, f"its recording failed: {facts['problem']!s:.300}")
            return
        if "origin_ns" in facts:
            hello = {"host": platform.node(), "machine": machine(), "threads": None}
            sender.name = str(facts["name"] or next(self._numbers))[:100]
            self._pass_on(identity, sender, hello=hello | {"origin_ns": int(facts["origin_ns"])})
        if sender.name is not None:
            sender.name = str(facts.get("name") or sender.name)[:100]
            news = {"batch": batch, "texts": dict(facts.get("texts", {}))} if batch else {}
            self._pass_on(identity, sender, **news, is_last=facts.get("is_last"))
        for note in facts.get("unseen", ()):
            self._notes[f"In a child process: {note!s:.500}"] = "some work was not traced"
        if facts.get("is_last"):
            self._end(sender)

    def _pass_on(self, identity: str, sender: _Sender, **message: Any) -> None:
        message |= {"id": identity, "name": sender.name, "is_child": True}
        if not self._aggregator.take_message(message, time.perf_counter_ns()):
            self._inbox.close(identity)
            sender.is_done = True

    def _end(self, sender: _Sender) -> None:
        sender.is_done = True
        if self._inbox.state_of(sender.pid) not in (None, "", RECORDING):  # it goes on as another program
            self._unrecorded.watch(sender.pid)

    def _cut_off(self, identity: str, sender: _Sender, reason: str) -> None:
        self._inbox.close(identity)
        self._end(sender)
        if sender.name is not None:
            self._pass_on(identity, sender, problem=f"it was cut off, since {reason}", is_absent=False)
        else:
            self._problems[f"was cut off, since {reason}."].append(sender.pid)

    def _lose(self, identity: str, sender: _Sender, died_ns: int | None) -> None:
        self._end(sender)
        if sender.name is not None:
            self._aggregator.lose(identity, died_ns)
        elif sender.loader is None:
            self._problems[_SILENT if died_ns is None else _KILLED].append(sender.pid)

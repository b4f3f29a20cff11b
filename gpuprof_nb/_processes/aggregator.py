"""In the notebook: the messages of processes that are still running, on their way into the merge.

A process says `hello`, then sends batches, of which one `is_last`. A Dask worker's messages carry
readings of its clock, while a child shares ours.
"""

import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gpuprof_nb._backends.machine import machine
from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._capture import sources
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.workers import NOTEBOOK
from gpuprof_nb._processes import worker_status
from gpuprof_nb._processes.clock import WorkerClock
from gpuprof_nb._processes.merge import Merge
from gpuprof_nb._processes.worker_status import Member
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.codec import decode


class Aggregator:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._merge = Merge()
        self._own = self._merge.add(NOTEBOOK, platform.node(), None, "")
        self._members: dict[str, Member] = {}  # by the transport's id
        self._early: list[Member] = []  # whose batches came before the clock started, and are yet to be read
        self._origin_ns: int | None = None
        self._stop_ns: int | None = None
        self.batches = self.batch_bytes = 0

    def unlock_after_fork(self) -> None:
        self._lock = threading.RLock()
        self._merge.store.unlock_after_fork()

    def lose_connection(self, sentence: str) -> None:
        self._merge.store.note_unseen(sentence, "the connection to the cluster ended")
        self.give_up()

    @property
    def has_workers(self) -> bool:
        return bool(self._members)

    def count(self) -> tuple[int, int]:
        """How many workers are yet to send a first batch, and how many a last one."""
        with self._lock:
            members = self._members.values()
            return sum(not one.is_ready for one in members), sum(not one.is_done for one in members)

    def begin(self, origin_ns: int) -> None:
        """The notebook's clock has started."""
        with self._lock:
            self._origin_ns, self._early = origin_ns, list(self._members.values())
            for member in self._early:
                member.is_late = not member.is_ready

    def _merge_early(self) -> None:
        """Not in `begin`, which runs in the user's time."""
        early, self._early = self._early, []
        for member in sorted(early, key=lambda one: worker_status.in_order(one.name)):
            with self._reading(member):
                self._merge_waiting(member)

    def stop(self, stop_ns: int) -> None:
        self._stop_ns = stop_ns

    def give_up(self) -> None:
        """On all that has not come."""
        with self._lock:
            for member in self._members.values():
                self._end(member)

    def take_own(self, batch: bytes) -> None:
        with self._lock:
            self._merge.take(self._own, decode(batch), 0, 0)

    def take_workers(self, names: dict[str, str], now_ns: int) -> None:
        """The names of the workers that exist now, by id."""
        with self._lock:
            # One that joins after the stop gets no plugin, and is not waited for.
            for identity, name in names.items() if self._stop_ns is None else ():
                self._member(identity, name)
            for identity, member in self._members.items():
                if identity not in names and member.left_ns is None and not member.is_child:
                    self.lose(identity, now_ns)

    def lose(self, identity: str, left_ns: int | None) -> None:
        """Nothing more will come from it. `left_ns` is when it was seen to be gone, if it is."""
        with self._lock:
            member = self._members[identity]
            if left_ns is not None:
                member.left_ns = 0 if self._origin_ns is None else left_ns - self._origin_ns
            self._end(member)

    def take_message(self, message: dict[str, Any], arrived_ns: int) -> bool:
        """`arrived_ns` is no earlier than when it was sent. False if no more is wanted from its sender."""
        with self._lock:
            self._merge_early()
            member = self._member(message["id"], message["name"], message.get("is_child", False))
            if member.name != message["name"] and member.decoder is not None:
                member.name = message["name"]
                self._merge.rename(member.decoder, member.name)
            if member.problem is None:
                with self._reading(member):
                    self._read(member, message, arrived_ns)
            return member.problem is None

    @contextmanager
    def _reading(self, member: Member) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(member, f"a batch could not be read, so it ends there ({cause(error)}).")

    def _member(self, identity: str, name: str, is_child: bool = False) -> Member:
        if identity not in self._members:
            is_late = self._origin_ns is not None and not is_child
            self._members[identity] = Member(name, is_child=is_child, is_late=is_late)
        return self._members[identity]

    def _read(self, member: Member, message: dict[str, Any], arrived_ns: int) -> None:
        if message.get("is_guest"):
            self._fail(member, worker_status.GUEST)
        elif "problem" in message:
            failure = f"profiling failed ({message['problem'][:300]})."
            self._fail(member, worker_status.ABSENT if message["is_absent"] else failure)
        elif "hello" in message:
            member.hello = message["hello"]
            member.clock = WorkerClock(message["hello"]["machine"] == machine())
        else:
            assert member.clock is not None
            if not member.is_child:
                asked_ns, heard_ns, sent_ns = message["clock"]
                member.clock.observe(asked_ns, heard_ns, sent_ns, arrived_ns)
            if "batch" in message:
                member.waiting.append((bytes(message["batch"]), message.get("texts", {})))
                self._merge_waiting(member)
            if message.get("is_last"):
                member.has_closed = True
                self._end(member)

    def _merge_waiting(self, member: Member) -> None:
        hello, clock = member.hello, member.clock
        if self._origin_ns is None or not member.waiting or hello is None or clock is None:
            return
        if member.decoder is None:
            prefix = "" if hello["machine"] == machine() else f"{hello['host'].partition('.')[0]}/"
            member.decoder = self._merge.add(member.name, hello["host"], hello["threads"], prefix)
            if member.is_done:
                self._merge.end(member.decoder)
        shift_ns = hello["origin_ns"] + clock.offset_ns - self._origin_ns
        while member.waiting:
            batch, texts = member.waiting.pop(0)
            self.batches, self.batch_bytes = self.batches + 1, self.batch_bytes + len(batch)
            sources.report(member.decoder.position, texts)
            self._merge.take(member.decoder, decode(batch), shift_ns, clock.uncertainty_ns or 0)

    def _fail(self, member: Member, problem: str) -> None:
        member.problem = problem
        member.waiting.clear()
        self._end(member)

    def _end(self, member: Member) -> None:
        if not member.is_done and member.decoder is not None:
            self._merge.end(member.decoder)
        member.is_done = True

    def snapshot(self) -> ClusterSnapshot:
        with self._lock:
            self._merge_early()
            members = list(self._members.values())
            return self._merge.snapshot(
                worker_status.notes(members, self._stop_ns), worker_status.missing(members)
            )

    def run(self, own: Run) -> Run:
        """The notebook's own, with what the workers add."""
        about = {key: value for key, value in own.about.items() if key not in ("rank", "world_size")}
        with self._lock:
            thread = self._own.numbering.thread(own.main_thread or 0)
            return self._merge.run(replace(own, about=about, main_thread=thread))

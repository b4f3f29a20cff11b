"""In the notebook: all workers' messages, made into one store and one account of it."""

import platform
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gpuprof_nb._analysis.assemble import Run
from gpuprof_nb._backends.machine import machine
from gpuprof_nb._backends.protocols import cause
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.workers import NOTEBOOK, attributed, unused
from gpuprof_nb._processes import worker_status
from gpuprof_nb._processes.clock import WorkerClock
from gpuprof_nb._processes.worker_decoder import Common, WorkerDecoder
from gpuprof_nb._processes.worker_status import Member
from gpuprof_nb._store.cluster import ClusterSnapshot

_BY_DEVICE = ("device_names", "counter_devices", "clock_uncertainty_ns", "why_absent", "metric_groups")


class Aggregator:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._common = Common()
        self._own = WorkerDecoder(self._common, 0, NOTEBOOK, platform.node(), None, True)
        self._inflows = [self._own]
        self._members: dict[str, Member] = {}  # by the id of Dask's
        self._early: list[Member] = []  # whose batches came before the clock started, and are yet to be read
        self._origin_ns: int | None = None
        self._stop_ns: int | None = None
        self._account: dict[str, Any] | None = None  # None when it must be worked out again
        self.batches = self.batch_bytes = 0

    def unlock_after_fork(self) -> None:
        self._lock = threading.RLock()
        self._common.store.unlock_after_fork()

    def lose_connection(self, sentence: str) -> None:
        self._common.store.note_unseen(sentence, "the connection to the cluster ended")
        self.give_up()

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

    def _pour_early(self) -> None:
        """Not in `begin`, which runs in the user's time."""
        early, self._early = self._early, []
        for member in sorted(early, key=lambda one: worker_status.in_order(one.name)):
            with self._reading(member):
                self._pour(member)

    def stop(self, stop_ns: int) -> None:
        self._stop_ns = stop_ns

    def give_up(self) -> None:
        """On all that has not come."""
        with self._lock:
            for member in self._members.values():
                self._end(member)

    def take_own(self, batch: bytes) -> None:
        with self._lock:
            if self._own.take(batch, 0, 0):
                self._account = None

    def take_roster(self, names: dict[str, str], now_ns: int) -> None:
        with self._lock:
            # One that joins after the stop gets no plugin, and is not waited for.
            for identity, name in names.items() if self._stop_ns is None else ():
                self._member(identity, name)
            for identity, member in self._members.items():
                if identity not in names and member.left_ns is None:
                    member.left_ns = 0 if self._origin_ns is None else now_ns - self._origin_ns
                    self._end(member)

    def take_letter(self, message: dict[str, Any], arrived_ns: int) -> None:
        """`arrived_ns` is no earlier than when it reached the scheduler."""
        with self._lock:
            self._pour_early()
            member = self._member(message["id"], message["name"])
            if member.problem is None:
                with self._reading(member):
                    self._read(member, message, arrived_ns)

    @contextmanager
    def _reading(self, member: Member) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(member, f"a batch could not be read, so it ends there ({cause(error)}).")

    def _member(self, identity: str, name: str) -> Member:
        if identity not in self._members:
            self._members[identity] = Member(name, is_late=self._origin_ns is not None)
            self._account = None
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
            asked_ns, heard_ns, sent_ns = message["clock"]
            member.clock.observe(asked_ns, heard_ns, sent_ns, arrived_ns)
            if "batch" in message:
                member.waiting.append(bytes(message["batch"]))
                self._pour(member)
            if message.get("is_last"):
                member.has_closed = True
                self._end(member)

    def _pour(self, member: Member) -> None:
        hello, clock = member.hello, member.clock
        if self._origin_ns is None or not member.waiting or hello is None or clock is None:
            return
        if member.decoder is None:
            name = unused(member.name, [decoder.worker.name for decoder in self._inflows])
            about = hello["host"], hello["threads"], hello["machine"] == machine()
            member.decoder = WorkerDecoder(self._common, len(self._inflows), name, *about)
            self._inflows.append(member.decoder)
            self._account = None
            if member.is_done:
                member.decoder.end()
        shift_ns = hello["origin_ns"] + clock.offset_ns - self._origin_ns
        while member.waiting:
            batch = member.waiting.pop(0)
            self.batches, self.batch_bytes = self.batches + 1, self.batch_bytes + len(batch)
            if member.decoder.take(batch, shift_ns, clock.uncertainty_ns or 0) or member.is_done:
                self._account = None

    def _fail(self, member: Member, problem: str) -> None:
        member.problem = problem
        member.waiting.clear()
        self._end(member)

    def _end(self, member: Member) -> None:
        if not member.is_done and member.decoder is not None:
            member.decoder.end()
        member.is_done, self._account = True, None

    def snapshot(self) -> ClusterSnapshot:
        with self._lock:
            self._pour_early()
            store, account = self._common.store, self._accounted()
            living = [decoder for decoder in self._inflows if not decoder.worker.is_over]
            as_of_ns = min(decoder.worker.end_ns for decoder in living)
            store.reach(store.origin_ns + as_of_ns)
            plain = store.snapshot()
            empty_reasons = [] if plain.tables["commands"].size else account["empty_reasons"]
            fields = {
                **{key: account[key] for key in (*_BY_DEVICE[:3], "host_devices", "unordered_queues")},
                "polled": list(self._common.polled.values()),
                "unfinished": [item for decoder in living for item in decoder.unfinished],
                "dropped": {what: count + account["dropped"][what] for what, count in plain.dropped.items()},
                "notes": [*plain.notes, *account["notes"], *empty_reasons],
                "missing": list(dict.fromkeys([*plain.missing, *account["missing"]])),
            }
            workers = [one.worker for one in self._inflows]
            return ClusterSnapshot(**vars(plain) | fields, workers=workers)

    def run(self, own: Run) -> Run:
        """The notebook's own, with what the workers add."""
        with self._lock:
            account, thread = self._accounted(), self._own.numbering.thread(own.main_thread or 0)
            keys = {
                label: {"key": key, "ceilings": None} for label, key in self._common.ceilings_keys.items()
            }
        about = {
            key: value
            for key, value in own.about.items()
            if key not in ("counter_devices", "rank", "world_size")
        }
        about |= {key: account[key] for key in ("counter_devices", "metric_groups") if account[key]}
        # Copies of the texts, so that the roofline goes by the keys and not by this process's labels.
        about |= {
            "versions": {k: v.encode().decode() for k, v in about["versions"].items()},
            "roofline": keys,
        }
        known = {"metrics": account["metrics"], "why_absent": account["why_absent"]}
        return replace(own, about=about, main_thread=thread, **known)

    def _accounted(self) -> dict[str, Any]:
        if self._account is None:
            states = [(decoder.worker.name, decoder.state) for decoder in self._inflows]
            account: dict[str, Any] = {
                key: {name: value for _, state in states for name, value in state.get(key, {}).items()}
                for key in _BY_DEVICE
            }
            for key in ("host_devices", "unordered_queues"):
                account[key] = {item for _, state in states for item in state.get(key, ())}
            metrics = {one[0]: one for _, state in states for one in state.get("metrics", ())}
            account["metrics"] = [Metric(*one) for one in metrics.values()]
            account["dropped"] = dropped = Counter[str]()
            for decoder in self._inflows:
                dropped.update(decoder.state.get("dropped", {}))
                dropped.update(decoder.behind if decoder.worker.is_over else {})
            account["empty_reasons"] = [
                *{one: None for _, state in states for one in state.get("empty_reasons", ())}
            ]
            account["notes"] = [
                *worker_status.notes(list(self._members.values()), self._stop_ns),
                *attributed([(name, state.get("notes", ())) for name, state in states]),
            ]
            account["missing"] = [
                *worker_status.missing(list(self._members.values())),
                *(phrase for _, state in states for phrase in state.get("missing", ())),
            ]
            self._account = account
        return self._account

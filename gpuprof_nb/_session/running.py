"""A session from one start to the next stop: what it holds, and the threads that it runs.

What only a result needs, such as pandas, is imported when the result is made, so that a cell starts soon.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from gpuprof_nb._backends.host.crowding import crowded_share, turns
from gpuprof_nb._backends.machine import THIS_PROCESS, device_identity, machine, rank
from gpuprof_nb._backends.protocols import Backend, ExternalProfiler, Tracer, cause, explain
from gpuprof_nb._capture import interrupts
from gpuprof_nb._capture.sources import label_of, source_of
from gpuprof_nb._capture.stacks import calling_file
from gpuprof_nb._capture.versions import versions
from gpuprof_nb._model.metrics import ALLOCATED, BUFFER_BYTES, FROM_COMMANDS, RESERVED, Metric
from gpuprof_nb._model.missing import OWN_SPANS
from gpuprof_nb._model.run import Run
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.weak_set import WeakSet
from gpuprof_nb._model.workers import HOST
from gpuprof_nb._native import library
from gpuprof_nb._sampler.client import SamplerClient, Subscription
from gpuprof_nb._sampler.wire import BEAT_NS
from gpuprof_nb._session.choosing import polled_backends
from gpuprof_nb._session.pipeline import Pipeline, shared_pipeline
from gpuprof_nb._session.registry import BACKENDS
from gpuprof_nb._store.batch import Catalog
from gpuprof_nb._store.store import UNTRACED, Snapshot, Store

if TYPE_CHECKING:
    from gpuprof_nb._formats.journal.writer import Journal
    from gpuprof_nb._model.tables import Recording

# How long the stop waits for commands in flight when the user has asked to be let out.
INTERRUPTED_TIMEOUT_S = 0.5
_JOURNAL_PERIOD_NS = 4 * BEAT_NS
_AFTER_BEAT_NS = 1_000_000  # for the newest samples to arrive
_LATE_SAMPLES_S = 0.03


_sessions: WeakSet[Running] = WeakSet()


def is_profiling() -> bool:
    return any(running._end_ns is None for running in _sessions)


def notes_so_far() -> list[str]:
    """Of the sessions that are running."""
    return [
        note for running in _sessions if running._end_ns is None for note in running.store.snapshot().notes
    ]


@contextmanager
def own_time() -> Iterator[None]:
    """Around a session's start or stop, so that an outer session does not take it for the user's time."""
    began_ns = time.perf_counter_ns()
    try:
        yield
    finally:
        for running in _sessions:
            if running._end_ns is None and (origin_ns := running.store.origin_ns) < began_ns:
                running._own_spans.append([began_ns - origin_ns, running._elapsed_ns()])


class Running:
    def __init__(self, interval_ns: int, metrics: list[Metric], backends: list[Backend]) -> None:
        self.pid = os.getpid()
        self._thread = threading.get_ident()
        self.interval_ns = interval_ns
        self.metrics = metrics
        self._backends = [backend for backend in backends if backend.absence() is None]
        self._absences = [reason for backend in backends if (reason := backend.absence())]
        self._held = ExitStack()
        self._watchers = ExitStack()
        self._pipeline: Pipeline | None = None
        self._tracers: dict[str, Tracer] = {}
        self._external: dict[str, ExternalProfiler] = {}
        self._empty_reasons: list[str] = []
        self._stats: dict[str, Any] = {"drain_ns": None, "ring": None, "pool": None, "sampler": None}
        self._file = calling_file()
        self.origin = "session" if self._file is None else label_of(self._file)
        self._started = datetime.now(UTC)
        self._wall_offset_ns = time.time_ns() - time.perf_counter_ns()
        self._has_begun = False
        self._journal: Journal | None = None
        self._own_spans: list[list[int]] = []
        self._end_ns: int | None = None
        self._covered: set[str | None] = set()  # the interfaces that an external profiler has traced
        self._has_samples: threading.Event | None = None  # where every beat brings some
        self.left_out: list[str] = []  # the GPUs that other processes poll as this one starts

    def start(self, set_up: Callable[[], object] = lambda: None) -> None:
        """The clock starts last, after the caller's own `set_up`, such as `watch` and `keep_journal`."""
        library()  # a clone that is not installed fails here, with what to run
        # Each release is registered before its acquire, so that an interrupt cannot fall between them.
        self._held.callback(shared_pipeline().release, self)
        pipeline = self._pipeline = shared_pipeline().acquire(self)
        self.store = Store(pipeline.catalog)
        self._held.callback(self._conclude, pipeline.catalog)
        for reason in self._absences:
            self.store.note(reason)
        # Every start-up comes before the clock starts, so that it is no part of the profile.
        polled = polled_backends(self.metrics, self._backends)
        sampler = self._acquire_sampler(pipeline) if polled else None
        self._held.callback(pipeline.detach, self.store)
        self._tracers = pipeline.attach(self.store, self._backends)
        if any(ALLOCATED in backend.metrics for backend in self._backends):
            self._held.callback(pipeline.tensors.unsubscribe, self.store)
            pipeline.tensors.subscribe(self.store, self.metrics, self.interval_ns, self._stats)
        subscription = Subscription(self.store, self.left_out)
        if sampler is not None:
            self._held.callback(self._unsubscribe, sampler, subscription)
            sampler.subscribe(subscription, polled, self.metrics, self.interval_ns)
            self._has_samples = subscription.has_samples if self.interval_ns < BEAT_NS else None
        for backend in self._backends:
            if backend.external is not None:
                self._external[backend.name] = external = backend.external(self._is_traced)
                pipeline.external.add(external)
                self._held.callback(pipeline.external.discard, external)
                external.start()
        self._held.push(self._watchers)
        set_up()
        pipeline.open(self.store, self._backends)
        self._turns = turns()
        with pipeline.ring.paused():
            if sampler is not None:
                sampler.begin(subscription)
            self.store.restart_clock()
            self.store.host_period_ns = pipeline.host.period_ns
            self._keep_tail(0)
            self._has_begun = True
        _sessions.add(self)

    def visible_gpus(self) -> dict[str, str]:
        """The identity of each GPU whose counters are wanted, by its label."""
        found = (device for backend in self._gpu_backends() for device in backend.devices())
        return {one.device: device_identity(one.device) for one in found if one.device and not one.reason}

    def take_over(self, labels: list[str]) -> None:
        """From now on, poll these of the GPUs that were left out."""
        assert self._pipeline is not None
        if (sampler := self._pipeline.sampler.running) is not None:
            subscription = Subscription(self.store, [one for one in self.visible_gpus() if one not in labels])
            self._held.callback(self._unsubscribe, sampler, subscription)
            sampler.subscribe(subscription, self._gpu_backends(), self.metrics, self.interval_ns)
            sampler.begin(subscription)

    def _gpu_backends(self) -> list[Backend]:
        return [one for one in polled_backends(self.metrics, self._backends) if one.name != HOST]

    def stop_clock(self) -> int:
        """The user's code has ended. Only its commands in flight can make the profile longer."""
        if self._end_ns is None:
            self._end_ns = self.store.host_until_ns = self._elapsed_ns()
        return self._end_ns

    def sees_commands(self) -> bool:
        watchers: list[Tracer | ExternalProfiler] = [*self._tracers.values(), *self._external.values()]
        return any(watcher.traces for watcher in watchers)

    def _is_traced(self, interface: str) -> bool:
        return any(tracer.traces == interface for tracer in self._tracers.values())

    def _acquire_sampler(self, pipeline: Pipeline) -> SamplerClient | None:
        self._held.callback(pipeline.sampler.release, self)
        try:
            return pipeline.sampler.acquire(self)
        except Exception as error:
            self.store.note(f"The sampler process could not start, so no counter is polled ({cause(error)}).")
            return None

    def _unsubscribe(self, sampler: SamplerClient, subscription: Subscription) -> None:
        sampler.unsubscribe(subscription)
        self._stats.update(pool=sampler.pool_usage(), sampler=subscription.costs or None)

    def watch(self, show: Callable[[Snapshot, int], None]) -> None:
        """Until the stop, call `show` with a fresh snapshot and the elapsed time, on a thread of its own."""

        def update() -> None:
            # Samples that miss an update would wait a whole beat for the next.
            if self._has_samples is not None:
                self._has_samples.wait(_LATE_SAMPLES_S)
            snapshot = self._snapshot()
            if self._has_samples is not None:
                self._has_samples.clear()
            show(snapshot, self._end_ns or self._elapsed_ns())

        self._repeat("view", BEAT_NS, "The live view stopped", update)

    def keep_journal(self, journal: Journal) -> None:
        failure = "The journal stopped, so a crash would lose what came later"
        self._watchers.callback(journal.close)
        try:
            journal.open(snapshot := self._snapshot(), self._run(snapshot))
        except OSError as error:
            self.store.note(f"{failure} ({cause(error)}).")
        else:
            self._watchers.callback(self._finish_journal, journal)
            self._repeat("journal", _JOURNAL_PERIOD_NS, failure, lambda: self._append(journal))
            self._journal = journal

    def _append(self, journal: Journal) -> None:
        journal.append(snapshot := self._snapshot(), self._run(snapshot))
        self._keep_tail(snapshot.as_of_ns)

    def _keep_tail(self, written_ns: int) -> None:
        if self._journal is not None and "opencl" in self._tracers:
            self._journal.keep_tail(self.store.origin_ns, self.store.origin_ns + written_ns)

    def _finish_journal(self, journal: Journal) -> None:
        """For when making or saving the tables fails."""
        with suppress(Exception):
            journal.append(snapshot := self._snapshot(), self._run(snapshot), is_last=True)

    def _repeat(self, name: str, period_ns: int, failure: str, act: Callable[[], None]) -> None:
        stopping = threading.Event()

        def next_ns() -> int:
            soonest_ns = time.perf_counter_ns() + period_ns - BEAT_NS // 2
            return soonest_ns + (_AFTER_BEAT_NS - soonest_ns) % BEAT_NS

        def run() -> None:
            due_ns = next_ns()
            try:
                while not stopping.wait(max(due_ns - time.perf_counter_ns(), period_ns / 4) / 1e9):
                    due_ns = next_ns()
                    if self._has_begun:
                        act()
            except Exception as error:
                self.store.note(f"{failure} ({cause(error)}).")

        thread = threading.Thread(target=run, name=f"gpuprof-{name}", daemon=True)
        thread.start()
        self._watchers.callback(thread.join)
        self._watchers.callback(stopping.set)

    def drain(self, timeout_s: float) -> None:
        """Take no more commands, and give those in flight a bounded time to finish."""
        assert self._pipeline is not None
        pipeline, end_ns, began_ns = self._pipeline, self.stop_clock(), self._elapsed_ns()

        def unreported() -> int:
            return sum(tracer.unreported(self.store.origin_ns + end_ns) for tracer in self._tracers.values())

        def wait_while(in_flight: Callable[[], int]) -> None:
            while in_flight() and (waited_s := (self._elapsed_ns() - began_ns) / 1e9) < timeout_s:
                if waited_s >= INTERRUPTED_TIMEOUT_S and interrupts.pending():
                    return
                time.sleep(min(0.02, 0.0005 + waited_s / 10))
                pipeline.flush()

        try:
            try:
                pipeline.flush()
                wait_while(unreported)
            finally:
                pipeline.close(self.store)
            wait_while(lambda: self.store.in_flight)
            for external in self._external.values():
                external.await_device()
        finally:
            # It grows by what the commands in flight add to the profile.
            self._stats.update(drain_ns=0, ring=self._pipeline.ring.usage())
            self._stats.update(crowded_share=crowded_share(self._turns, turns(), self._elapsed_ns()))
            for tracer in self._tracers.values():
                self._stats.update(tracer.stats())
            if self.store.in_flight:
                self.store.note(
                    f"{format_count(self.store.in_flight, 'command')} had not finished "
                    f"{format_duration(self._elapsed_ns() - end_ns)} after the end, and kept NA times. "
                    "Wait for the device before the profile ends."
                )
            if left := unreported():  # to an outer session, which may yet get their times
                self.store.count_lost("commands", left)
                self.store.note(
                    f"The work of {format_count(left, 'call')} had not finished by the end, and is left out. "
                    "Wait for the device before the profile ends."
                )
            attached = [tracer for tracer in self._tracers.values() if tracer.traces]
            reasons = (tracer.empty_reason() for tracer in attached or self._tracers.values())
            self._empty_reasons = list(filter(None, reasons))

    def _conclude(self, catalog: Catalog) -> None:
        """After all else has stopped, since merging takes time that is no part of the profile."""
        for name, external in self._external.items():
            self._covered.add(external.traces)
            try:
                with TemporaryDirectory(prefix="gpuprof-") as folder:
                    if (trace := external.finish(Path(folder))) is not None:
                        from gpuprof_nb._session.external_trace import merge

                        merge(name, trace, self.store, catalog)
            except Exception as error:
                self.store.note_unseen(f"The {name} back end's records were lost: {explain(error)}")
            for note in external.notes:
                self.store.note(note)
            for note in external.unseen:
                self.store.note_unseen(note)
        if not any(self.store.snapshot().tables[name].size for name in ("commands", "spans")):
            for silence in self._empty_reasons:
                self.store.note(silence)

    def release(self) -> None:
        try:
            self._held.close()
        finally:
            self._pipeline = None

    def recording(self) -> Recording:
        from gpuprof_nb._analysis.assemble import with_sources
        from gpuprof_nb._analysis.cluster.assemble import assemble_any
        from gpuprof_nb._analysis.spilling import spilled

        run = self._run(snapshot := self._snapshot())
        recording = spilled(with_sources(assemble_any(snapshot, run), run, source_of))
        return replace(recording, process=THIS_PROCESS)

    def news(self) -> tuple[Snapshot, Run, list[str]]:
        """For another process: all that is known, and why there may be no commands."""
        return (snapshot := self._snapshot()), self._run(snapshot), self._empty_reasons

    def _run(self, snapshot: Snapshot) -> Run:
        pipeline = self._pipeline
        stats = self._stats | ({"ring": pipeline.ring.usage()} if pipeline is not None else {})
        stats |= {OWN_SPANS: self._own_spans.copy()} if self._own_spans else {}
        about: dict[str, Any] = {
            "recorder": "gpuprof_nb",
            "started": self._started.isoformat(),
            "versions": versions(),
        }
        about |= {"origin_ns": self._wall_offset_ns + self.store.origin_ns, "machine": machine(), **rank()}
        groups = {name: list(names) for backend in self._backends for name, names in backend.groups.items()}
        known = {"counter_devices": snapshot.counter_devices, "metric_groups": groups}
        about |= {key: value for key, value in known.items() if value}
        duration_ns, why_absent = self._end_ns or self._elapsed_ns(), self._why_absent(snapshot)
        return Run(
            self.interval_ns, duration_ns, self.metrics, why_absent, stats, about, self._thread, self._file
        )

    def _snapshot(self) -> Snapshot:
        pipeline = self._pipeline
        if pipeline is not None and self.pid == os.getpid():
            pipeline.flush()
        snapshot = self.store.snapshot()
        if UNTRACED not in snapshot.missing and self._is_blind():
            return replace(snapshot, missing=[*snapshot.missing, UNTRACED])
        return snapshot

    def _is_blind(self) -> bool:
        """An external profiler may yet stand in for a tracer, so this is asked anew each time."""
        covered = {None, *self._covered, *(external.traces for external in self._external.values())}
        return any(tracer.blind_to not in covered for tracer in self._tracers.values()) or any(
            external.unseen for external in self._external.values()
        )

    def _elapsed_ns(self) -> int:
        return time.perf_counter_ns() - self.store.origin_ns

    def _why_absent(self, snapshot: Snapshot) -> dict[str, str]:
        reasons = {metric.name: "No chosen back end has this metric." for metric in self.metrics}
        for backend in BACKENDS.values():
            if absence := backend.absence():
                reasons.update(
                    {metric.name: absence for metric in backend.metrics if metric not in FROM_COMMANDS}
                )
        for backend in self._backends:
            traces = backend.name in self._tracers or backend.name in self._external
            for metric in backend.metrics:
                reasons[metric.name] = f"The {backend.name} back end failed; see the notes."
                if traces and metric in (*FROM_COMMANDS, BUFFER_BYTES):
                    reasons[metric.name] = "No command was seen on any device."
                elif metric in (ALLOCATED, RESERVED):
                    reasons[metric.name] = "No allocator of PyTorch's reported it."
        if snapshot.tables["commands"].size:
            reasons[BUFFER_BYTES.name] = "No buffer of OpenCL or hip-python was seen."
        return reasons

"""A profiling session's lifecycle."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

import pandas as pd

from gpuprof_nb import _history, _pipeline
from gpuprof_nb._analysis.assemble import Run, assemble
from gpuprof_nb._backends.callsite import user_place
from gpuprof_nb._backends.protocols import Device, Tracer
from gpuprof_nb._backends.registry import BACKENDS, known_metrics, select_backends
from gpuprof_nb._backends.sampler.client import SamplerClient, Subscription
from gpuprof_nb._backends.sources import label_of, source_of
from gpuprof_nb._backends.versions import versions
from gpuprof_nb._formats.writing import check_writable, expanded
from gpuprof_nb._model.metrics import BUFFER_BYTES, select_metrics
from gpuprof_nb._model.tables import table_of_rows
from gpuprof_nb._model.units import format_count, format_duration, parse_interval
from gpuprof_nb._pipeline import Pipeline, cause
from gpuprof_nb._profile import Profile
from gpuprof_nb._stream.store import Snapshot, Store

# How long the stop waits for commands in flight; less when the user has asked to be let out.
IN_FLIGHT_TIMEOUT_S = 5.0
INTERRUPTED_TIMEOUT_S = 0.5
_UPDATE_PERIOD_S = 0.1

_newest: Profile | None = None


class Session:
    """Records counters and device commands, as a context manager or from `start()` to `stop()`.

    `interval` is the time between samples: `"100us"`, `"10ms"`, or seconds. `metrics` takes set names,
    metric names and globs, and `backends` names of back ends; each as a list or separated by commas.
    `save` names a file that the profile is written to when the session stops.
    """

    def __init__(
        self,
        interval: str | float = "10ms",
        metrics: str | Iterable[str] | None = None,
        backends: str | Iterable[str] | None = None,
        save: str | os.PathLike[str] | None = None,
    ) -> None:
        # Absolute, so that a change of folder during the session does not move the file.
        self._save_path = None if save is None else expanded(save).absolute()
        self._interval_ns = parse_interval(interval)
        self._backends = select_backends(backends)
        self._metrics = select_metrics(metrics, known_metrics())
        offered = {metric for backend in self._backends for metric in backend.metrics}
        if metrics is None:
            self._metrics = [metric for metric in self._metrics if metric in offered]
        self._lock = threading.RLock()
        self._running: _Running | None = None
        self._final: Profile | None = None

    def start(self) -> Self:
        """Start recording. A running session goes on; a stopped one begins a new profile."""
        with self._lock:
            if self._running is None:
                if self._save_path is not None:
                    check_writable(self._save_path)
                running = _Running(self)
                try:
                    running.start()
                    self._running = running
                except BaseException:
                    running.release()
                    raise
        return self

    def stop(self) -> Profile:
        """Wait up to 5 s for commands in flight, undo every patch, and return the profile."""
        return self._stop(interrupted=False)

    @property
    def profile(self) -> Profile:
        """A consistent snapshot while running, from any thread; the final profile afterwards."""
        if (running := self._running) is not None:
            return running.profile()
        if self._final is None:
            raise RuntimeError("this session has not started; use it in a `with` block, or call start()")
        return self._final

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stop(interrupted=isinstance(error, KeyboardInterrupt))

    def _stop(self, interrupted: bool) -> Profile:
        global _newest
        running = self._running
        if running is not None and running.pid != os.getpid():
            self._running = None  # a forked child leaves the `with` block; the session is its parent's
            self._final = running.profile()
        with self._lock:
            if (running := self._running) is not None:
                try:
                    running.drain(INTERRUPTED_TIMEOUT_S if interrupted else IN_FLIGHT_TIMEOUT_S)
                finally:
                    try:
                        running.release()
                    finally:
                        self._final = _newest = running.profile()
                        self._running = None
                        _history.remember(self._final, running.origin)
                        self._save(self._final)
            return self.profile

    def _save(self, profile: Profile) -> None:
        """The work is done and the profile is in memory, so a failure here must not fail the user's code."""
        if self._save_path is None:
            return
        try:
            profile.save(self._save_path)
        except (OSError, ValueError) as error:
            note = f"The profile was not saved ({error}). gp.last().save(path) can still write it."
            profile._recording.notes.append(note)
            with suppress(RuntimeWarning):  # where warnings are errors
                warnings.warn(note, RuntimeWarning, stacklevel=4)


class _Running:
    """A session from one start to the next stop: what it holds, and the threads that it runs."""

    def __init__(self, session: Session) -> None:
        self.pid = os.getpid()
        self._thread = threading.get_ident()
        self.interval_ns = session._interval_ns
        self.metrics = session._metrics
        self._backends = session._backends
        self._held = ExitStack()
        self._watchers = ExitStack()
        self._pipeline: Pipeline | None = None
        self._tracers: dict[str, Tracer] = {}
        self._stats: dict[str, Any] = {"drain_ns": None, "ring": None, "pool": None, "sampler": None}
        self._file, _ = user_place(sys._getframe())
        self.origin = "session" if self._file is None else label_of(self._file)
        self._started = datetime.now(UTC)
        self._end_ns: int | None = None

    def start(self) -> None:
        # Each release is registered before its acquire, so that an interrupt cannot fall between them.
        self._held.callback(_pipeline.shared.release, self)
        pipeline = self._pipeline = _pipeline.shared.acquire(self)
        self.store = Store(pipeline.catalog)
        # The sampler's start-up comes before the clock starts, so that it is no part of the profile.
        polled = [b for b in self._backends if b.sources and not set(b.metrics).isdisjoint(self.metrics)]
        sampler = self._acquire_sampler(pipeline) if polled else None
        self._held.callback(pipeline.detach, self.store)
        self._tracers = pipeline.attach(self.store, self._backends)
        if sampler is not None:
            subscription = Subscription(self.store)
            self._held.callback(self._unsubscribe, sampler, subscription)
            sampler.subscribe(subscription, polled, self.metrics, self.interval_ns)
        self._held.push(self._watchers)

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
        stopping = threading.Event()

        def run() -> None:
            due = time.monotonic() + _UPDATE_PERIOD_S
            try:
                while not stopping.wait(max(due - time.monotonic(), _UPDATE_PERIOD_S / 4)):
                    due = time.monotonic() + _UPDATE_PERIOD_S
                    show(self._snapshot(), self._elapsed_ns())
            except Exception as error:
                self.store.note(f"The live view stopped ({cause(error)}).")

        thread = threading.Thread(target=run, name="gpuprof-view", daemon=True)
        thread.start()
        self._watchers.callback(thread.join)
        self._watchers.callback(stopping.set)

    def drain(self, timeout_s: float) -> None:
        """Take no more commands, and give those in flight a bounded time to finish."""
        assert self._pipeline is not None
        began_ns = self._elapsed_ns()
        try:
            self._pipeline.close(self.store)
            while self.store.in_flight and (waited_s := (self._elapsed_ns() - began_ns) / 1e9) < timeout_s:
                time.sleep(min(0.02, 0.0005 + waited_s / 10))
                self._pipeline.flush()
        finally:
            self._end_ns = self._elapsed_ns()
            self._stats.update(drain_ns=self._end_ns - began_ns, ring=self._pipeline.ring.usage())
            if self.store.in_flight:
                self.store.note(
                    f"{format_count(self.store.in_flight, 'command')} had not finished "
                    f"{format_duration(self._end_ns - began_ns)} after the end, and kept NA times. "
                    "Wait for the device before the profile ends."
                )
            if not self.store.snapshot().tables["commands"]["id"].size:
                for tracer in self._tracers.values():
                    self.store.note(tracer.explain_silence())

    def release(self) -> None:
        try:
            self._held.close()
        finally:
            self._pipeline = None

    def profile(self) -> Profile:
        pipeline = self._pipeline
        ring = {"ring": pipeline.ring.usage()} if pipeline is not None else {}
        duration_ns = self._end_ns or self._elapsed_ns()
        snapshot = self._snapshot()
        run = Run(self.interval_ns, duration_ns, self.metrics, self._why_absent(snapshot), self._stats | ring)
        recording = assemble(snapshot, run)
        placed = (recording.commands, recording.waits, recording.compilations, recording.allocations)
        files = [self._file, *(file for rows in placed for file in rows["file"].cat.categories)]
        sources = {file: source_of(file) for file in dict.fromkeys(files) if file is not None}
        about = {"recorder": "gpuprof_nb", "started": self._started.isoformat(), "versions": versions()}
        return Profile(replace(recording, sources=sources, about=about, main_thread=self._thread))

    def _snapshot(self) -> Snapshot:
        pipeline = self._pipeline
        if pipeline is not None and self.pid == os.getpid():
            pipeline.flush()
        return self.store.snapshot()

    def _elapsed_ns(self) -> int:
        return time.perf_counter_ns() - self.store.origin_ns

    def _why_absent(self, snapshot: Snapshot) -> dict[str, str]:
        reasons = {metric.name: "No chosen back end has this metric." for metric in self.metrics}
        for backend in self._backends:
            reason = f"The {backend.name} back end failed; see the notes."
            if backend.name in self._tracers:
                reason = "No command was seen on any device."
            reasons.update({metric.name: reason for metric in backend.metrics})
        if snapshot.tables["commands"]["id"].size:
            reasons[BUFFER_BYTES.name] = "No command used a buffer."
        return reasons


def last() -> Profile | None:
    """The profile that finished last, or None before the first."""
    return _newest


def devices() -> pd.DataFrame:
    """The devices that each back end can see, or its reason for seeing none."""
    rows = []
    for name, backend in BACKENDS.items():
        try:
            found = backend.devices()
        except Exception as error:
            found = [Device(None, None, f"The {name} back end failed ({cause(error)}).")]
        rows += [(name, device, label, reason is None, reason) for device, label, reason in found]
    return table_of_rows("devices", rows)

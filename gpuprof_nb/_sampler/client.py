"""Subscribing to the sampler process, and carrying its frames through the ring into stores."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from gpuprof_nb._backends.protocols import Backend, explain
from gpuprof_nb._capture.pool import Pool, PoolExhaustedError
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._sampler.process import warm_process
from gpuprof_nb._sampler.wire import HEADER, LARGEST_PAYLOAD, ROW_COUNT, Kind
from gpuprof_nb._store.batch import Catalog, Handler, Record
from gpuprof_nb._store.store import Store

START_TIMEOUT_S = 10.0
SILENCE_TIMEOUT_S = 2.0
_SAMPLE = np.dtype([("time_ns", np.int64), ("value", np.float64)])
_MOST_NAMED = 8
_MOST_BUFFERS = 64
_ids = count(1)


@dataclass(eq=False)
class Subscription:
    store: Store
    left_out: list[str] = field(default_factory=list)  # devices
    id: int = field(default_factory=lambda: next(_ids))
    series: list[Series] = field(default_factory=list)
    newest_ns: dict[int, int] = field(default_factory=dict)
    broken: set[int] = field(default_factory=set)
    costs: dict[str, int] = field(default_factory=dict)
    failure: str | None = None  # what became of its sampler process
    started: threading.Event = field(default_factory=threading.Event)
    stopped: threading.Event = field(default_factory=threading.Event)
    has_samples: threading.Event = field(default_factory=threading.Event)  # whoever waits for it clears it

    def count_missing_samples(self, end_ns: int) -> None:
        """Count what broken series would have given, and say so where they gave nothing."""
        for number in self.broken:
            series = self.series[number]
            since = self.newest_ns.get(number, self.store.origin_ns)
            self.store.count_lost("samples", max(0, end_ns - since) // (series.resolution_ns or 1))
            if number not in self.newest_ns:
                self.store.describe(series._replace(reason="Its source failed; see the notes."))


def _note_unopened(store: Store, backend: str, cause: str) -> None:
    store.note(f"The {backend} back end could not open its counters: {cause}")


def _describe_absent(store: Store, absent: list[Any]) -> None:
    for device, metrics, reason, note in absent:
        for metric in metrics:
            store.describe(Series(device, Metric(*metric), None, reason))
        if note is not None:
            store.note(note)


class SamplerClient:
    """Shared by all running sessions. Its reader thread lives only as long as they do."""

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog, sources: list[str]) -> None:
        self._sources = sources
        self._ring = ring
        self._process = warm_process()
        self._buffers = Pool(lambda: bytearray(LARGEST_PAYLOAD), batch=4, limit=_MOST_BUFFERS)
        self._subscriptions: dict[int, Subscription] = {}
        self._handlers = catalog.handlers
        self._on_frames = self._handlers.code(Handler(self._take_frames))
        self._reader = self._new_reader()
        self._replacing = threading.Lock()
        self._awake = threading.Event()
        self._silent_since: float | None = None  # None unless the reader is waiting for the sampler
        self._failure: str | None = None

    def start(self) -> None:
        self._reader.start()
        self._process.request(do="wake", sources=self._sources)
        self._await(self._awake, START_TIMEOUT_S)

    def _new_reader(self) -> threading.Thread:
        return threading.Thread(target=self._read, name="gpuprof-reader", daemon=True)

    def _replace_failed_process(self) -> None:
        """A session that runs all day, such as the dashboard's, must not deny later ones their counters."""
        with self._replacing:
            if self._failure is None:
                return
            self._reader.join(SILENCE_TIMEOUT_S)
            if not self._reader.is_alive():
                with suppress(OSError):
                    self._process = warm_process()
                    self._reader, self._failure = self._new_reader(), None
                    self._awake.clear()
                    self.start()

    def stop(self) -> None:
        if self._reader.is_alive():
            self._process.request(do="rest")
            self._reader.join(SILENCE_TIMEOUT_S)
            if self._reader.is_alive():
                self._give_up()
        self._handlers.forget(self._on_frames)
        self._buffers.clear()

    def pool_usage(self) -> dict[str, int]:
        return self._buffers.usage()

    def subscribe(
        self, subscription: Subscription, backends: list[Backend], metrics: list[Metric], interval_ns: int
    ) -> None:
        """Open the sources, which `begin` then starts."""
        names, sources = [metric.name for metric in metrics], {}
        for backend in backends:
            try:
                sources[backend.name] = backend.sources, backend.settings(names)
            except Exception as error:
                _note_unopened(subscription.store, backend.name, explain(error))
        self._replace_failed_process()
        self._subscriptions[subscription.id] = subscription
        self._process.request(
            do="open",
            id=subscription.id,
            pid=os.getpid(),
            interval_ns=interval_ns,
            metrics=names,
            sources=sources,
            left_out=subscription.left_out,
        )
        self._await(subscription.started, START_TIMEOUT_S)

    def begin(self, subscription: Subscription) -> None:
        self._process.request(do="start", id=subscription.id, origin_ns=subscription.store.origin_ns)

    def unsubscribe(self, subscription: Subscription) -> None:
        """Returns once the last samples are in the store."""
        end_ns = time.perf_counter_ns()
        self._process.request(do="stop", id=subscription.id)
        self._await(subscription.stopped, SILENCE_TIMEOUT_S)
        self._ring.flush()
        self._subscriptions.pop(subscription.id, None)
        if not subscription.costs:
            subscription.broken.update(range(len(subscription.series)))
            self._report_failure(subscription)
        subscription.count_missing_samples(end_ns)

    def _await(self, answer: threading.Event, timeout_s: float) -> None:
        # A backlog or a slow consumer may delay the answer, so only silence counts as a hang.
        while self._failure is None and not answer.wait(timeout_s):
            since = self._silent_since
            if (since is not None and time.monotonic() - since >= timeout_s) or not self._reader.is_alive():
                self._give_up()

    def _give_up(self) -> None:
        self._failure = "stopped answering and was ended"
        self._process.kill()
        self._reader.join(SILENCE_TIMEOUT_S)

    def _report_failure(self, subscription: Subscription) -> None:
        subscription.failure = subscription.failure or self._failure
        subscription.store.note(
            f"The sampler process {subscription.failure}, so polled counters stop there. "
            "The next profile starts a new one."
        )

    def _read(self) -> None:
        header = bytearray(HEADER.size)
        try:
            while True:
                self._receive(memoryview(header))
                kind, subscription_id, series, size = HEADER.unpack(header)
                if kind == Kind.RESTING:
                    return
                if kind == Kind.AWAKE:
                    self._awake.set()
                    continue
                buffer = self._free_buffer() if kind == Kind.SAMPLES else bytearray(size)
                self._receive(memoryview(buffer)[:size])
                subscription = self._subscriptions[subscription_id]
                self._ring.add((self._on_frames, kind, subscription, series, buffer, size))
                if kind == Kind.STARTED:
                    subscription.started.set()
                elif kind == Kind.STOPPED:
                    subscription.stopped.set()
                elif kind == Kind.SAMPLES:
                    subscription.has_samples.set()
        except Exception:
            self._process.kill()
            self._failure = self._failure or f"ended unexpectedly ({self._process.last_words()})"
            self._awake.set()
            for subscription in list(self._subscriptions.values()):
                self._report_failure(subscription)
                subscription.started.set()
                subscription.stopped.set()

    def _receive(self, into: memoryview) -> None:
        self._silent_since = time.monotonic()
        self._process.read_exactly(into)
        self._silent_since = None

    def _free_buffer(self) -> bytearray:
        while True:
            try:
                return self._buffers.acquire()
            except PoolExhaustedError:
                self._ring.flush()

    def _take_frames(self, records: list[Record]) -> None:
        for _, kind, subscription, number, buffer, size in records:
            if kind == Kind.BLOCK:
                self._take_block(subscription, number, buffer)
                continue
            if kind != Kind.SAMPLES:
                self._take_report(kind, subscription, buffer)
                continue
            try:
                samples = np.frombuffer(buffer, _SAMPLE, size // _SAMPLE.itemsize)
                series = subscription.series[number]
                times = samples["time_ns"]
                subscription.store.add_samples(series.device, series.metric.name, times, samples["value"])
                subscription.newest_ns[number] = int(times[-1])
            finally:
                self._buffers.release(buffer)

    @staticmethod
    def _take_block(subscription: Subscription, first: int, payload: bytearray) -> None:
        [rows] = ROW_COUNT.unpack_from(payload)
        times = np.frombuffer(payload, np.int64, rows, ROW_COUNT.size)
        values = np.frombuffer(payload, np.float64, offset=ROW_COUNT.size + times.nbytes).reshape(-1, rows)
        numbers = range(first, first + len(values))
        keys = [(one.device or "", one.metric.name) for one in subscription.series[first : numbers.stop]]
        subscription.store.add_block(keys, times, values)
        subscription.newest_ns.update(dict.fromkeys(numbers, int(times[-1])))

    @staticmethod
    def _take_report(kind: Kind, subscription: Subscription, payload: bytearray) -> None:
        store, report = subscription.store, json.loads(payload)
        if kind == Kind.STARTED:
            for entry in report["series"]:
                series = Series(entry["device"], Metric(*entry["metric"]), entry["period_ns"])
                subscription.series.append(series)
                store.describe(series)
            _describe_absent(store, report["absent"])
            for device, uuids in report["identities"]:
                store.identify(device, uuids)
            for backend, cause in report["failures"].items():
                _note_unopened(store, backend, cause)
        elif kind == Kind.AFTERWORD:
            _describe_absent(store, report)
        elif kind == Kind.FAILED:
            subscription.broken.update(report["series"])
            names = [subscription.series[number].metric.name for number in report["series"]]
            if len(names) > _MOST_NAMED:
                names[1:] = [f"{len(names) - 1} more counters"]
            store.note(f"Sampling of {' and '.join(names)} stopped early ({report['cause']}).")
        elif kind == Kind.MISSED:
            store.count_lost("samples", report["count"])
            device = subscription.series[report["series"]].device
            store.note(f"Some samples of {device} are missing: {report['cause']}.")
        elif kind == Kind.LOST:
            store.count_lost("samples", report)
            store.note("Samples were dropped while the process was too busy to read; use a longer interval.")
        elif kind == Kind.OVERFLOWED:
            store.count_lost("samples", report)
            store.note("A device's counter buffer overflowed before it was read; ask for fewer counters.")
        elif kind == Kind.STOPPED:
            subscription.costs = report

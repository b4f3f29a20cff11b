"""What all running sessions share: one ring, one consumer, and one tracer for each back end."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import itemgetter

# `np.unique` imports it at first use. On one of our threads, that could hang a child forked meanwhile.
import numpy.ma  # noqa: F401

from gpuprof_nb._backends.protocols import Backend, ExternalProfiler, Tracer, cause
from gpuprof_nb._capture import sources
from gpuprof_nb._capture.collector import Collector
from gpuprof_nb._capture.host_sampler import HostSampler
from gpuprof_nb._capture.points.reader import PointReader
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._frameworks.torch.memory import TensorMemory
from gpuprof_nb._sampler.client import SamplerClient
from gpuprof_nb._session.registry import counter_sources
from gpuprof_nb._store.batch import Catalog, Handler, Record
from gpuprof_nb._store.store import Store

FLUSH_TIMEOUT_S = 30.0


class Pipeline:
    # True in a fork of a running profile, where checking the texts of files again could copy the whole heap.
    knows_sources = False

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.ring: ConsumerRing[Record] = ConsumerRing(
            self._consume, partial(self._report, None), gather=self._begin_pass
        )
        self.sampler = Collector(lambda: SamplerClient(self.ring, self.catalog, counter_sources()))
        self.external: set[ExternalProfiler] = set()
        self._pass_began_ns = 0
        self.host = HostSampler(self.catalog)
        self.tensors = TensorMemory(self.catalog)
        self._points = PointReader(self.catalog)
        self._tracers: dict[str, Collector[Tracer]] = {}
        self._stores: dict[Store, set[str]] = {}  # with the back ends that each one listens to
        self._in_order = self.catalog.handlers.code(Handler(lambda run: [action() for _, action in run]))

    def start(self) -> None:
        if not Pipeline.knows_sources:
            sources.begin()
        Pipeline.knows_sources = False
        self.host.start()
        self.ring.start()
        self._points.start()

    def stop(self) -> None:
        self.host.stop()
        self._points.stop()
        self.ring.stop()

    def attach(self, store: Store, backends: list[Backend]) -> dict[str, Tracer]:
        """Start the tracers that `store` needs. One that fails to start becomes a note."""
        tracers = {}
        for backend in backends:
            if backend.tracer is not None:
                fresh = Collector(partial(backend.tracer, self.ring, self.catalog))
                try:
                    tracers[backend.name] = self._tracers.setdefault(backend.name, fresh).acquire(store)
                except Exception as error:
                    store.note_unseen(f"The {backend.name} back end could not start ({cause(error)}).")
        return tracers

    def open(self, store: Store, backends: list[Backend]) -> None:
        """Start the store's clock, and feed it."""

        def open_store() -> None:
            self._deliver_host_samples()
            self.host.make_room()
            self.tensors.open(store)
            store.open()
            self._stores[store] = {backend.name for backend in backends}

        for tracer in self._running_tracers():
            tracer.open()
        self._on_consumer(open_store)

    def close(self, store: Store) -> None:
        """From here on, `store` gets no new commands, waits or points."""

        def close() -> None:
            for name, collector in self._tracers.copy().items():
                if collector.running is not None and self._listeners(name) == [store]:
                    collector.running.wind_up()
            self._deliver(closing=True)
            self.tensors.close(store)
            store.close()

        for tracer in self._running_tracers():
            tracer.close()
        self._on_consumer(close)

    def detach(self, store: Store) -> None:
        self._on_consumer(lambda: self._stores.pop(store, None))
        for name, tracer in self._tracers.copy().items():
            codes = self.catalog.handlers.codes_of(name)  # first, or they could be a newer tracer's
            try:
                # Not in the middle of a pass, which may be using what the tracer lets go of.
                with self.ring.paused():
                    tracer.release(store)
            except Exception as error:
                store.note(f"The {name} back end did not stop cleanly ({cause(error)}).")
            if tracer.running is None:
                self.catalog.handlers.forget(*codes)

    def flush(self) -> None:
        self.ring.flush(FLUSH_TIMEOUT_S)

    def _on_consumer(self, action: Callable[[], object]) -> None:
        """Run `action` after every record so far and before any later one."""
        self._gather()
        self.ring.add((self._in_order, action))
        self.flush()

    def _begin_pass(self) -> None:
        self._pass_began_ns = time.perf_counter_ns()
        self._gather()

    def _gather(self) -> None:
        for tracer in self._running_tracers():
            tracer.hand_over()

    def _running_tracers(self) -> list[Tracer]:
        return [
            tracer for collector in list(self._tracers.values()) if (tracer := collector.running) is not None
        ]

    def _consume(self, records: list[Record]) -> None:
        for code, group in groupby(records, itemgetter(0)):
            if (handler := self.catalog.handlers.by_code.get(code)) is None:
                continue  # its tracer has stopped
            run = list(group)
            try:
                handler.handle(run)
            except Exception as error:
                self._report(handler.backend, error)
                if handler.counts_as is not None:
                    for store in self._listeners(handler.backend):
                        store.count_lost(handler.counts_as, sum(map(handler.count, run)))
        self._deliver(closing=False)
        for store in self._listeners(None):
            store.reach(self._pass_began_ns)

    def _deliver(self, closing: bool) -> None:
        # Points first, so that no snapshot has a command without its region.
        if any(news := self._points.poll()):
            for store in self._listeners(None):
                store.add_points(*news)
        for name, collector in self._tracers.copy().items():
            if (tracer := collector.running) is None:
                continue
            try:
                batch = tracer.poll(closing)
                tables = batch.columns()
                for store in self._listeners(name):
                    store.add_batch(name, batch, tables)
            except Exception as error:
                self._report(name, error)
        self._deliver_host_samples()
        self.tensors.deliver()

    def _deliver_host_samples(self) -> None:
        rows = self.host.poll()
        for store in self._listeners(None):
            if rows:
                store.add_host_samples(rows)
            for note in self.host.notes:
                store.note(note)

    def _listeners(self, backend: str | None) -> list[Store]:
        return [store for store, names in self._stores.copy().items() if backend is None or backend in names]

    def _report(self, backend: str | None, error: Exception) -> None:
        who = "The profiler" if backend is None else f"The {backend} back end"
        for store in self._listeners(backend):
            store.note_unseen(f"{who} failed while recording, so data may be missing ({cause(error)}).")


_shared: Collector[Pipeline] = Collector(Pipeline)


def shared_pipeline() -> Collector[Pipeline]:
    return _shared


def _forget_after_fork() -> None:
    """A forked child has the patches but not the threads."""
    global _shared
    pipeline, _shared = _shared.running, Collector(Pipeline)
    if pipeline is not None:
        Pipeline.knows_sources = True
        pipeline._points.stop()
        pipeline.tensors.abandon()
        for collector in pipeline._tracers.values():
            if collector.running is not None:
                collector.running.abandon()
        for external in pipeline.external:
            external.abandon()
        for store in pipeline._stores:
            store.unlock_after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_after_fork)

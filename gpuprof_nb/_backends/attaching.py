"""A tracer's lifecycle: it attaches once a module is imported, before or during the session."""

from collections.abc import Iterable
from functools import partial

from gpuprof_nb._backends.protocols import Tracer, explain
from gpuprof_nb._capture.patching import OnImport
from gpuprof_nb._capture.ring import ConsumerRing
from gpuprof_nb._store.batch import Catalog, Record


class AttachingTracer(Tracer):
    cannot_attach: str  # the start of a sentence

    def __init__(self, ring: ConsumerRing[Record], catalog: Catalog, modules: Iterable[str]) -> None:
        self.ring, self.catalog = ring, catalog
        self.imports = [OnImport(name, partial(self.try_to_attach, name)) for name in modules]
        self.failure: str | None = None

    def attach(self, module: str) -> None:
        """Once for each of the modules."""

    def unpatch(self) -> None:
        """The part of `detach` that makes no call into the vendor's library."""

    def detach(self) -> None:
        """Also after an `attach` that failed half way, or none."""

    def start(self) -> None:
        for watcher in self.imports:
            watcher.start()

    def stop(self) -> None:
        self.abandon()
        with self.ring.paused():
            self.detach()

    def abandon(self) -> None:
        for watcher in self.imports:
            watcher.cancel()
        self.unpatch()

    def try_to_attach(self, module: str = "") -> None:
        """This may run inside the user's own import statement, which must not fail on our account."""
        with self.ring.paused():
            try:
                if self.failure is None:
                    self.attach(module)
            except Exception as error:
                self.failure = f"{self.cannot_attach}: {explain(error)}"
                self.stop()

"""The channel to the browser: an anywidget that carries scripts and data over the kernel's own connection."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._store.cluster import ClusterSnapshot
from gpuprof_nb._store.store import Snapshot
from gpuprof_nb._views.live.bundle import bundle, script
from gpuprof_nb._views.live.cluster_feed import ClusterFeed
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.scene import Message

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording
    from gpuprof_nb._views.result.explorer import Explorer

# While the process uses less than this share of a core and nothing happens, updates come this far apart.
_ASLEEP_CPU, _ASLEEP_PERIOD_NS = 0.1, 450_000_000


class Channel(anywidget.AnyWidget):
    _esm = script("loader.js")
    run = traitlets.Unicode().tag(sync=True)
    bundle_key = traitlets.Unicode().tag(sync=True)
    bundle = traitlets.Bytes().tag(sync=True)

    def __init__(self, live: bool) -> None:
        key, packed = bundle()
        run = uuid.uuid4().hex
        # A busy kernel cannot be asked for the bundle, so a live view brings it along.
        super().__init__(model_id=run, run=run, bundle_key=key, bundle=packed if live else b"")
        self._sending = threading.Lock()
        self._feed: Feed | None = None
        self._explorer: Explorer | None = None
        self._is_delivered = False
        self.show_again: Callable[[], None] | None = None
        self.output: Callable[[], dict[str, Any]] | None = None  # the result, as a notebook keeps it
        self.on_msg(self._reply)

    def follow(
        self,
        metrics: list[Metric],
        interval_ns: int,
        device: str | None = None,
        thread: int | None = None,
    ) -> Callable[[Snapshot, int], None]:
        """The function that sends one live update."""
        self._feed = feed = Feed(metrics, interval_ns, device, thread)
        sent_ns = sent_cpu_ns = 0

        def send(snapshot: Snapshot, elapsed_ns: int) -> None:
            nonlocal feed, sent_ns, sent_cpu_ns
            if isinstance(snapshot, ClusterSnapshot) and not isinstance(feed, ClusterFeed):
                self._feed = feed = ClusterFeed(metrics, interval_ns)
            waited_ns, cpu_ns = elapsed_ns - sent_ns, time.process_time_ns()
            is_asleep = cpu_ns - sent_cpu_ns < _ASLEEP_CPU * waited_ns
            if not is_asleep or waited_ns >= _ASLEEP_PERIOD_NS or feed.has_news(snapshot):
                sent_ns, sent_cpu_ns = elapsed_ns, cpu_ns
                self._post(feed.update(snapshot, elapsed_ns))

        return send

    def finish(self, explorer: Explorer) -> None:
        was_live = self._feed is not None
        self._explorer, self._feed = explorer, None
        self._post_final(explorer, is_first=not was_live)
        self.bundle = b""  # or saved widget state would hold a copy for every cell

    def shows(self, recording: Recording) -> bool:
        return self._explorer is not None and self._explorer.recording is recording

    def dispose(self) -> None:
        self._explorer = self._feed = self.show_again = self.output = None
        self.layout.close()
        self.close()

    def _post(self, message: Message) -> None:
        with self._sending:
            self.send(*message)

    def _post_final(self, explorer: Explorer, is_first: bool = False) -> None:
        content, buffers = explorer.message()
        content |= {"number": 1} if is_first else {}
        if self.output is not None:
            # Once a page has had the result, a cell without it is one that the user has cleared.
            content |= {"output": self.output() | ({"cell": None} if self._is_delivered else {})}
        self._post((content, buffers))

    def _reply(self, _: object, content: dict[str, Any], __: object) -> None:
        if content.get("delivered"):
            self._is_delivered = True
        elif "ask" not in content:
            self._greet(content)
        elif (explorer := self._explorer) is not None:
            try:
                answer, buffers = explorer.answer(content)
            except Exception as error:  # raised from here, it would reach only the browser's log
                answer, buffers = {"error": f"{type(error).__name__}: {error}"}, []
            self._post(({**answer, "answers": content["id"]}, buffers))

    def _greet(self, content: dict[str, Any]) -> None:
        """A page has missed what was sent: it has just made its model, or Jupyter dropped messages."""
        if content.get("needsBundle"):
            self._post(({"bundle": True}, [bundle()[1]]))
        if (explorer := self._explorer) is not None:
            if content.get("needsResult") and self.show_again is not None:
                self.show_again()
            if not content.get("hasFinal"):
                self._post_final(explorer)
        elif (feed := self._feed) is not None:
            feed.replace_next = True

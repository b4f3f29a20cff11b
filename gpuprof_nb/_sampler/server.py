"""The sampler process. It stays light: no pandas or Bokeh, and NumPy only for a `BlockStream`."""

import json
import os
import pkgutil
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gpuprof_nb._backends.protocols import (
    Absent,
    BlockStream,
    CounterStream,
    Identity,
    Opened,
    Wanted,
    explain,
)
from gpuprof_nb._sampler.channel import Channel
from gpuprof_nb._sampler.pipe_writer import PipeWriter
from gpuprof_nb._sampler.pollers import Drainer, Poller, Reader
from gpuprof_nb._sampler.wire import Kind, frame, json_frame

# The default interval. At n times this, a block stream gives the mean of every n reports.
_FULL_RATE_UP_TO_NS = 10_000_000


class Subscription:
    """One session's sources, at its own interval. Opening them can be slow, so it comes before the start."""

    def __init__(self, request: dict[str, Any], writer: PipeWriter) -> None:
        self._id = request["id"]
        self._writer = writer
        self._cpu_before_ns = time.process_time_ns()
        self._readers: list[Reader] = []
        self._shared: Poller | None = None  # for the sources that say `never_blocks`
        self._series: list[dict[str, Any]] = []
        self._absent: list[Absent] = []
        self._identities: list[Identity] = []
        failures, left_out = {}, request.get("left_out", ())
        for backend, (opener, settings) in request["sources"].items():
            try:
                for source in pkgutil.resolve_name(opener)(
                    Wanted(request["pid"], request["metrics"], settings, request["interval_ns"], left_out)
                ):
                    self._add(source, request["metrics"], request["interval_ns"])
                    writer.send(frame(Kind.AWAKE, 0))  # so that many slow devices are not taken for a hang
            except Exception as error:
                failures[backend] = explain(error)[:500]
        report = {
            "series": self._series,
            "absent": self._absent,
            "identities": self._identities,
            "failures": failures,
        }
        writer.send(json_frame(Kind.STARTED, self._id, report))

    def _add(self, source: Opened, wanted: list[str], interval_ns: int) -> None:
        if isinstance(source, Absent):
            self._absent.append(source)
            return
        if isinstance(source, Identity):
            self._identities.append(source)
            return
        if isinstance(source, BlockStream):
            period_ns = source.resolution_ns * max(1, interval_ns // _FULL_RATE_UP_TO_NS)
        else:
            period_ns = max(source.resolution_ns, 0 if isinstance(source, CounterStream) else interval_ns)
        numbers = {}
        for position, metric in enumerate(source.metrics):
            if metric.name in wanted:
                numbers[position] = len(self._series)
                self._series.append({"device": source.device, "metric": metric, "period_ns": period_ns})
        channel = Channel(source, numbers, self._id, self._writer)
        if not numbers:
            source.close()
        elif isinstance(source, BlockStream):
            from gpuprof_nb._sampler.blocks import BlockDrainer

            self._readers.append(BlockDrainer(source, channel, period_ns))
        elif isinstance(source, CounterStream):
            self._readers.append(Drainer(source, channel))
        elif not getattr(source, "never_blocks", False):
            self._readers.append(Poller(source, channel, period_ns))
        elif self._shared is None:
            self._shared = Poller(source, channel, period_ns)
            self._readers.append(self._shared)
        else:
            self._shared.add(source, channel, period_ns)

    def start(self, origin_ns: int) -> None:
        for reader in self._readers:
            reader.origin_ns = origin_ns
            reader.start()

    def stop(self) -> None:
        for reader in self._readers:
            reader.finish()
        for reader in self._readers:
            if reader.ident is None:
                for channel in reader.channels:
                    channel.close()
            else:
                reader.join()
        costs = {
            "cpu_ns": time.process_time_ns() - self._cpu_before_ns,
            "missed_deadlines": sum(reader.missed_deadlines for reader in self._readers),
        }
        self._writer.send(json_frame(Kind.STOPPED, self._id, costs))


def _listen(requests: SimpleQueue[str]) -> None:
    """On a thread of its own, so that a source which hangs in opening or closing cannot keep this process."""
    try:
        # Not sys.stdin: Python aborts at its exit if a thread is reading that.
        for line in os.fdopen(os.dup(0)):
            requests.put(line)
    finally:
        os._exit(0)  # the pipe closed, so the user's process has ended


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # By default Linux may stretch a sleep by 50 µs. New threads inherit this setting.
    with suppress(OSError):
        Path("/proc/self/timerslack_ns").write_text("1")
    writer = PipeWriter(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a vendor's library prints must not land among the frames
    subscriptions: dict[int, Subscription] = {}
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    while True:
        request = json.loads(requests.get())
        if request["do"] == "wake":
            for opener in request["sources"]:
                with suppress(Exception):  # the session that wants this source reports the fault
                    pkgutil.resolve_name(opener)
            writer.send(frame(Kind.AWAKE, 0))
        elif request["do"] == "open":
            subscriptions[request["id"]] = Subscription(request, writer)
        elif request["do"] == "start" and request["id"] in subscriptions:
            subscriptions[request["id"]].start(request["origin_ns"])
        elif request["do"] == "stop" and request["id"] in subscriptions:
            subscriptions.pop(request["id"]).stop()
        elif request["do"] == "rest":
            while subscriptions:
                subscriptions.popitem()[1].stop()
            writer.send(frame(Kind.RESTING, 0))

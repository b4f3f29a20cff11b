"""The sampler process. It stays light: no NumPy, pandas or Bokeh."""

import json
import math
import os
import pkgutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from gpuprof_nb._backends.protocols import CounterSource
from gpuprof_nb._backends.sampler.wire import LARGEST_PAYLOAD, SAMPLE, Kind, frame, json_frame

_SEND_EVERY_NS = 30_000_000
_BACKLOG_BYTES = 256 * 2**20


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:500]


class Outbox:
    """Buffers frames on this side of the pipe, so that a stalled reader never stalls sampling."""

    def __init__(self, pipe: BinaryIO, limit_bytes: int = _BACKLOG_BYTES) -> None:
        self._pipe = pipe
        self._limit_bytes = limit_bytes
        self._frames: SimpleQueue[bytes] = SimpleQueue()
        self._lock = threading.Lock()
        self._backlog_bytes = 0
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, data: bytes, *, droppable: bool = False) -> bool:
        with self._lock:
            if droppable and self._backlog_bytes + len(data) > self._limit_bytes:
                return False
            self._backlog_bytes += len(data)
        self._frames.put(data)
        return True

    def _write(self) -> None:
        while True:
            data = self._frames.get()
            self._pipe.write(data)
            if self._frames.empty():
                self._pipe.flush()
            with self._lock:
                self._backlog_bytes -= len(data)


class Poller(threading.Thread):
    """Reads one source at absolute deadlines, so that lateness does not add up."""

    def __init__(
        self, source: CounterSource, series: dict[int, int], period_ns: int, subscription: int, outbox: Outbox
    ) -> None:
        """`series` maps the position of each wanted metric in the source to its number on the wire."""
        super().__init__(daemon=True)
        self._source = source
        self._series = series
        self._period_ns = period_ns
        self._subscription = subscription
        self._outbox = outbox
        self._unsent = {position: bytearray() for position in series}
        self._lost = 0
        self._go_on = threading.Lock()  # held until the stop: the cheapest sleep that can be cut short
        self._go_on.acquire()
        self.missed_deadlines = 0

    def finish(self) -> None:
        self._go_on.release()

    def run(self) -> None:
        failure = None
        try:
            self._poll()
        except Exception as error:
            failure = {"series": list(self._series.values()), "cause": _cause(error)}
        self._send()
        self._report_losses()
        if failure:
            self._outbox.send(json_frame(Kind.FAILED, self._subscription, failure))
        self._source.close()

    def _poll(self) -> None:
        period = self._period_ns
        deadline = send_at = self._read()
        while True:
            now = time.perf_counter_ns()
            if now >= send_at:
                self._send()
                send_at = now + _SEND_EVERY_NS
            deadline += period
            # A read made late would crowd the next one, and make a rate's window too short.
            missed = max(0, (now - deadline + period // 2) // period)
            self.missed_deadlines += missed
            deadline += missed * period
            if self._go_on.acquire(timeout=max(0, deadline - time.perf_counter_ns()) / 1e9):
                return
            self._read()

    def _read(self) -> int:
        values = self._source.read()
        now = time.perf_counter_ns()
        for position, unsent in self._unsent.items():
            if math.isfinite(values[position]):
                unsent += SAMPLE.pack(now, values[position])
        return now

    def _send(self) -> None:
        for position, unsent in self._unsent.items():
            for offset in range(0, len(unsent), LARGEST_PAYLOAD):
                payload = bytes(unsent[offset : offset + LARGEST_PAYLOAD])
                data = frame(Kind.SAMPLES, self._subscription, payload, self._series[position])
                if self._outbox.send(data, droppable=True):
                    self._report_losses()
                else:
                    self._lost += len(payload) // SAMPLE.size
            unsent.clear()

    def _report_losses(self) -> None:
        if self._lost:
            self._outbox.send(json_frame(Kind.LOST, self._subscription, self._lost))
            self._lost = 0


class Subscription:
    """One session's sources, at its own interval."""

    def __init__(self, request: dict[str, Any], outbox: Outbox) -> None:
        self._id = request["id"]
        self._outbox = outbox
        self._cpu_before_ns = time.process_time_ns()
        self._pollers: list[Poller] = []
        self._series: list[dict[str, Any]] = []
        failures = {}
        for backend, opener in request["sources"].items():
            try:
                for source in pkgutil.resolve_name(opener)(request["pid"]):
                    self._add(source, request["metrics"], request["interval_ns"])
            except Exception as error:
                failures[backend] = _cause(error)
        outbox.send(json_frame(Kind.STARTED, self._id, {"series": self._series, "failures": failures}))
        for poller in self._pollers:
            poller.start()

    def _add(self, source: CounterSource, wanted: list[str], interval_ns: int) -> None:
        period_ns = max(interval_ns, source.resolution_ns)
        numbers = {}
        for position, metric in enumerate(source.metrics):
            if metric.name in wanted:
                numbers[position] = len(self._series)
                self._series.append({"device": source.device, "metric": metric, "period_ns": period_ns})
        if numbers:
            self._pollers.append(Poller(source, numbers, period_ns, self._id, self._outbox))
        else:
            source.close()

    def stop(self) -> None:
        for poller in self._pollers:
            poller.finish()
        for poller in self._pollers:
            poller.join()
        costs = {
            "cpu_ns": time.process_time_ns() - self._cpu_before_ns,
            "missed_deadlines": sum(poller.missed_deadlines for poller in self._pollers),
        }
        self._outbox.send(json_frame(Kind.STOPPED, self._id, costs))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # By default Linux may stretch a sleep by 50 µs. New threads inherit this setting.
    with suppress(OSError):
        Path("/proc/self/timerslack_ns").write_text("1")
    outbox = Outbox(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a vendor's library prints must not land among the frames
    subscriptions: dict[int, Subscription] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if request["do"] == "wake":
            for opener in request["sources"]:
                with suppress(Exception):  # the session that wants this source reports the fault
                    pkgutil.resolve_name(opener)
            outbox.send(frame(Kind.AWAKE, 0))
        elif request["do"] == "start":
            subscriptions[request["id"]] = Subscription(request, outbox)
        elif request["do"] == "stop" and request["id"] in subscriptions:
            subscriptions.pop(request["id"]).stop()
        elif request["do"] == "rest":
            while subscriptions:
                subscriptions.popitem()[1].stop()
            outbox.send(frame(Kind.RESTING, 0))
    os._exit(0)  # the pipe closed, so the user's process has ended; a hung source must not keep this one

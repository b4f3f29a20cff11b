"""The sampler's threads, which each read one source and send what it gives."""

import math
import threading
import time
from collections.abc import Sequence

from gpuprof_nb._backends.protocols import (
    BlockStream,
    CounterSource,
    CounterStream,
    HasAfterword,
    UnavailableError,
)
from gpuprof_nb._backends.sampler.outbox import Outbox
from gpuprof_nb._backends.sampler.wire import LARGEST_PAYLOAD, SAMPLE, Kind, frame, json_frame

_SEND_EVERY_NS = 30_000_000
DRAIN_EVERY_S = 0.05


class Reader(threading.Thread):
    def __init__(
        self,
        source: CounterSource | CounterStream | BlockStream,
        series: dict[int, int],
        subscription: int,
        outbox: Outbox,
    ) -> None:
        """`series` maps the position of each wanted metric in the source to its number on the wire."""
        super().__init__(daemon=True)
        self.close = source.close
        self._afterword = source.afterword if isinstance(source, HasAfterword) else list
        self._series = series
        self._subscription = subscription
        self._outbox = outbox
        self._unsent = {position: bytearray() for position in series}
        self._lost = 0
        self._go_on = threading.Lock()  # held until the stop: the cheapest sleep that can be cut short
        self._go_on.acquire()
        self.missed_deadlines = 0
        self.origin_ns = 0  # when the session began

    def finish(self) -> None:
        self._go_on.release()

    def run(self) -> None:
        failure = None
        try:
            self._read_until_finished()
        except Exception as error:
            foreseen = isinstance(error, UnavailableError)
            cause = str(error).removesuffix(".") if foreseen else f"{type(error).__name__}: {error}"
            failure = {"series": list(self._series.values()), "cause": cause[:500]}
        self._send()
        self._report_losses()
        if failure:
            self._outbox.send(json_frame(Kind.FAILED, self._subscription, failure))
        elif absent := list(self._afterword()):
            self._outbox.send(json_frame(Kind.AFTERWORD, self._subscription, absent))
        self.close()

    def _read_until_finished(self) -> None:
        raise NotImplementedError

    def _keep(self, time_ns: int, values: Sequence[float]) -> None:
        for position, unsent in self._unsent.items():
            if math.isfinite(values[position]):
                unsent += SAMPLE.pack(time_ns, values[position])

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


class Poller(Reader):
    """Reads at absolute deadlines, so that lateness does not add up."""

    def __init__(
        self, source: CounterSource, series: dict[int, int], period_ns: int, subscription: int, outbox: Outbox
    ) -> None:
        super().__init__(source, series, subscription, outbox)
        self._source = source
        self._period_ns = period_ns

    def _read_until_finished(self) -> None:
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
        self._keep(now, values)
        return now


class Drainer(Reader):
    def __init__(
        self, stream: CounterStream, series: dict[int, int], subscription: int, outbox: Outbox
    ) -> None:
        super().__init__(stream, series, subscription, outbox)
        self._stream = stream

    def _read_until_finished(self) -> None:
        self._stream.start()
        while not self._go_on.acquire(timeout=DRAIN_EVERY_S):
            self._drain()
        self._stream.stop()
        self._drain()

    def _drain(self) -> None:
        reports = self._stream.take()
        for row in reports.rows:
            self._keep(*row)
        self._send()
        if reports.lost:
            self._outbox.send(
                json_frame(Kind.OVERFLOWED, self._subscription, reports.lost * len(self._series))
            )

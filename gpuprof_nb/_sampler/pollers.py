"""The sampler's threads, which each read one source and send what it gives."""

import threading
import time
from collections import Counter
from collections.abc import Sequence

from gpuprof_nb._backends.protocols import (
    BlockStream,
    CounterSource,
    CounterStream,
    HasAfterword,
    UnavailableError,
)
from gpuprof_nb._sampler.pipe_writer import PipeWriter
from gpuprof_nb._sampler.wire import LARGEST_PAYLOAD, SAMPLE, Kind, frame, json_frame

_SEND_EVERY_NS = 30_000_000
DRAIN_EVERY_S = 0.05
# No counter comes near this. A driver's "no value" can, and sums of such values overflow.
_LARGEST_VALUE = 1e30
_CLOCK_ERROR_NS = 10**9
# Shorter delays are a busy machine's, and count only as missed deadlines.
_STALL_NS = 2 * 10**9
_IMPOSSIBLE_VALUES = "the source gave values that are infinite or beyond 1e30"
_IMPOSSIBLE_TIMES = "the device gave times that run backwards or lie outside the profile"
_STALLED = "the sampler process or the source stood still for seconds"


class Reader(threading.Thread):
    def __init__(
        self,
        source: CounterSource | CounterStream | BlockStream,
        series: dict[int, int],
        subscription: int,
        writer: PipeWriter,
    ) -> None:
        """`series` maps the position of each wanted metric in the source to its number on the wire."""
        super().__init__(daemon=True)
        self.close = source.close
        self._afterword = source.afterword if isinstance(source, HasAfterword) else list
        self._series = series
        self._subscription = subscription
        self._writer = writer
        self._unsent = {position: bytearray() for position in series}
        self._width = len(source.metrics)
        self._newest_ns = dict.fromkeys(series, 0)
        self._lost = 0
        self._missed: Counter[tuple[int, str]] = Counter()  # by position and cause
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
        except BaseException as error:  # a library may call sys.exit
            foreseen = isinstance(error, UnavailableError)
            cause = str(error).removesuffix(".") if foreseen else f"{type(error).__name__}: {error}"
            failure = {"series": list(self._series.values()), "cause": cause[:500]}
        self._send()
        self._report_losses()
        if failure:
            self._writer.send(json_frame(Kind.FAILED, self._subscription, failure))
        elif absent := list(self._afterword()):
            self._writer.send(json_frame(Kind.AFTERWORD, self._subscription, absent))
        self.close()

    def _read_until_finished(self) -> None:
        raise NotImplementedError

    def _keep(self, time_ns: int, values: Sequence[float]) -> None:
        if len(values) != self._width:
            raise ValueError(f"the source gave {len(values)} values, not {self._width}")
        for position, unsent in self._unsent.items():
            value = values[position]
            if not -_LARGEST_VALUE < value < _LARGEST_VALUE:
                if value == value:  # NaN is how a source says that it has none
                    self._missed[position, _IMPOSSIBLE_VALUES] += 1
            elif time_ns <= self._newest_ns[position]:
                self._missed[position, _IMPOSSIBLE_TIMES] += 1
            else:
                unsent += SAMPLE.pack(time_ns, value)
                self._newest_ns[position] = time_ns

    def _miss(self, cause: str, count: int = 1) -> None:
        self._missed.update({(position, cause): count for position in self._series})

    def _send(self) -> None:
        while self._missed:
            (position, cause), count = self._missed.popitem()
            report = {"series": self._series[position], "cause": cause, "count": count}
            self._writer.send(json_frame(Kind.MISSED, self._subscription, report))
        for position, unsent in self._unsent.items():
            for offset in range(0, len(unsent), LARGEST_PAYLOAD):
                payload = bytes(unsent[offset : offset + LARGEST_PAYLOAD])
                data = frame(Kind.SAMPLES, self._subscription, payload, self._series[position])
                if self._writer.send(data, droppable=True):
                    self._report_losses()
                else:
                    self._lost += len(payload) // SAMPLE.size
            unsent.clear()

    def _report_losses(self) -> None:
        if self._lost:
            self._writer.send(json_frame(Kind.LOST, self._subscription, self._lost))
            self._lost = 0


class Poller(Reader):
    """Reads at absolute deadlines, so that lateness does not add up."""

    def __init__(
        self,
        source: CounterSource,
        series: dict[int, int],
        period_ns: int,
        subscription: int,
        writer: PipeWriter,
    ) -> None:
        super().__init__(source, series, subscription, writer)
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
            if missed * period >= _STALL_NS:
                self._miss(_STALLED, missed)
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
        self, stream: CounterStream, series: dict[int, int], subscription: int, writer: PipeWriter
    ) -> None:
        super().__init__(stream, series, subscription, writer)
        self._stream = stream

    def _read_until_finished(self) -> None:
        self._stream.start()
        while not self._go_on.acquire(timeout=DRAIN_EVERY_S):
            self._drain()
        self._stream.stop()
        self._drain()

    def _drain(self) -> None:
        reports = self._stream.take()
        earliest, latest = self.origin_ns - _CLOCK_ERROR_NS, time.perf_counter_ns() + _CLOCK_ERROR_NS
        for time_ns, values in reports.rows:
            if earliest < time_ns < latest:
                self._keep(time_ns, values)
            else:
                self._miss(_IMPOSSIBLE_TIMES)
        self._send()
        if reports.lost:
            self._writer.send(
                json_frame(Kind.OVERFLOWED, self._subscription, reports.lost * len(self._series))
            )

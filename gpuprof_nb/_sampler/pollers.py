"""The sampler's threads, which read sources and send what they give."""

import threading
import time
from dataclasses import dataclass, field

from gpuprof_nb._backends.protocols import CounterSource, CounterStream
from gpuprof_nb._backends.rates import Stamped
from gpuprof_nb._sampler.channel import IMPOSSIBLE_TIMES, Channel
from gpuprof_nb._sampler.wire import BEAT_NS, Kind

DRAIN_EVERY_S = 0.05
_CLOCK_ERROR_NS = 10**9
# Shorter delays are a busy machine's, and count only as missed deadlines.
_STALL_NS = 2 * 10**9
_STALLED = "the sampler process or the source stood still for seconds"


class Reader(threading.Thread):
    def __init__(self, channel: Channel) -> None:
        super().__init__(daemon=True)
        self.channels = [channel]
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
            failure = error
        for channel in self.channels:
            channel.end(failure)

    def _read_until_finished(self) -> None:
        raise NotImplementedError


@dataclass(slots=True)
class _Polled:
    source: CounterSource
    channel: Channel
    period_ns: int
    deadline_ns: int = 0
    # The least time from one read to the next deadline. Below zero, a read may be that late.
    lead_ns: int = field(init=False)

    def __post_init__(self) -> None:
        # A late read must not crowd the next one, where that would make a rate's window too short.
        self.lead_ns = self.source.resolution_ns // 2 or -self.period_ns // 2


class Poller(Reader):
    """Reads at absolute deadlines, so that lateness does not add up."""

    def __init__(self, source: CounterSource, channel: Channel, period_ns: int) -> None:
        super().__init__(channel)
        self._polled = [_Polled(source, channel, period_ns)]

    def add(self, source: CounterSource, channel: Channel, period_ns: int) -> None:
        """Waking costs more than most reads, so sources that cannot hold each other up share a thread."""
        self.channels.append(channel)
        self._polled.append(_Polled(source, channel, period_ns))

    def _read_until_finished(self) -> None:
        clock, sleep = time.perf_counter_ns, self._go_on.acquire
        now = send_at = clock()
        for polled in self._polled:
            polled.deadline_ns = now
        while True:
            soonest = None
            for polled in self._polled:
                if polled.deadline_ns <= now:
                    values = polled.source.read()
                    now = clock()
                    polled.channel.keep(values.time_ns if type(values) is Stamped else now, values)
                    polled.deadline_ns += polled.period_ns
                    if polled.deadline_ns - now <= polled.lead_ns:
                        self._skip(polled, now)
                if soonest is None or polled.deadline_ns < soonest:
                    soonest = polled.deadline_ns
            assert soonest is not None
            if soonest > send_at:
                send_at = soonest + -soonest % BEAT_NS
                with self.channels[0].writer.together():
                    for channel in self.channels:
                        channel.send()
            if sleep(True, max(0, soonest - clock()) / 1e9):
                return
            now = clock()

    def _skip(self, polled: _Polled, now: int) -> None:
        period = polled.period_ns
        missed = (now + polled.lead_ns - polled.deadline_ns) // period + 1
        self.missed_deadlines += missed
        if missed * period >= _STALL_NS:
            polled.channel.miss(_STALLED, missed)
        polled.deadline_ns += missed * period


class Drainer(Reader):
    def __init__(self, stream: CounterStream, channel: Channel) -> None:
        super().__init__(channel)
        self._stream = stream

    def _read_until_finished(self) -> None:
        self._stream.start()
        while not self._go_on.acquire(timeout=DRAIN_EVERY_S):
            self._drain()
        self._stream.stop()
        self._drain()

    def _drain(self) -> None:
        [channel], reports = self.channels, self._stream.take()
        earliest, latest = self.origin_ns - _CLOCK_ERROR_NS, time.perf_counter_ns() + _CLOCK_ERROR_NS
        for time_ns, values in reports.rows:
            if earliest < time_ns < latest:
                channel.keep(time_ns, values)
            else:
                channel.miss(IMPOSSIBLE_TIMES)
        with channel.writer.together():
            channel.send()
        if reports.lost:
            channel.report(Kind.OVERFLOWED, reports.lost * len(channel.series))

"""The sampler's thread for a `BlockStream`. It is imported only with one, since it needs NumPy."""

import time

import numpy as np

from gpuprof_nb._backends.protocols import BlockStream, UnavailableError
from gpuprof_nb._sampler.channel import Channel
from gpuprof_nb._sampler.pollers import DRAIN_EVERY_S, Reader
from gpuprof_nb._sampler.wire import ROW_COUNT, Kind, frame

# For one stream in one profile. Each takes some 80 bytes of the user's memory while the tables are made.
MOST_SAMPLES = 50_000_000


class BlockDrainer(Reader):
    def __init__(self, stream: BlockStream, channel: Channel, period_ns: int) -> None:
        super().__init__(channel)
        self._stream = stream
        self._period_ns = period_ns
        self._times, self._values = np.empty(0, np.int64), np.empty((0, len(channel.series)))
        self._sent = 0

    def _read_until_finished(self) -> None:
        while not self._go_on.acquire(timeout=DRAIN_EVERY_S):
            self._drain(None)
            if self._sent >= MOST_SAMPLES:
                raise UnavailableError(
                    f"at {MOST_SAMPLES:,} samples, to spare your memory; "
                    "name fewer metrics, or use an interval such as 100ms."
                )
        self._drain(time.perf_counter_ns())

    def _drain(self, until_ns: int | None) -> None:
        [channel], block = self.channels, self._stream.take_block(self.origin_ns, until_ns)
        times, values = block.times, block.values[:, list(channel.series)]
        if self._period_ns > self._stream.resolution_ns:
            times, values = self._means(times, values, is_last=until_ns is not None)
        if len(times):
            payload = ROW_COUNT.pack(len(times)) + times.tobytes() + values.T.tobytes()
            data = frame(Kind.BLOCK, channel.subscription, payload, min(channel.series.values()))
            if channel.send_frame(data, values.size):
                self._sent += values.size
        if block.lost:
            channel.report(Kind.OVERFLOWED, block.lost * len(channel.series))

    def _means(self, times: np.ndarray, values: np.ndarray, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
        """A row for each period. The newest period's reports are held back, since more may come."""
        times, values = np.append(self._times, times), np.concatenate([self._values, values])
        periods = (times - self.origin_ns - 1) // self._period_ns
        ready = len(times) if is_last or not len(times) else int(np.searchsorted(periods, periods[-1]))
        self._times, self._values = times[ready:], values[ready:]
        if not ready:
            return times[:0], values[:0]
        firsts = np.flatnonzero(np.diff(periods[:ready], prepend=-1))
        counts = np.diff(firsts, append=ready)
        return times[firsts + counts - 1], np.add.reduceat(values[:ready], firsts) / counts[:, None]

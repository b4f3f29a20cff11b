"""In the sampler: the way from one source to the pipe, with its checks and its counts of what is lost."""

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

# No counter comes near this. A driver's "no value" can, and sums of such values overflow.
_LARGEST_VALUE = 1e30
_IMPOSSIBLE_VALUES = "the source gave values that are infinite or beyond 1e30"
IMPOSSIBLE_TIMES = "the device gave times that run backwards or lie outside the profile"


class Channel:
    def __init__(
        self,
        source: CounterSource | CounterStream | BlockStream,
        series: dict[int, int],
        subscription: int,
        writer: PipeWriter,
    ) -> None:
        """`series` maps the position of each wanted metric in the source to its number on the wire."""
        self.close = source.close
        self.series = series
        self.subscription = subscription
        self.writer = writer
        self._afterword = source.afterword if isinstance(source, HasAfterword) else list
        self._unsent = {position: bytearray() for position in series}
        self._width = len(source.metrics)
        self._newest_ns = dict.fromkeys(series, 0)
        self._lost = 0
        self._missed: Counter[tuple[int, str]] = Counter()  # by position and cause

    def keep(self, time_ns: int, values: Sequence[float]) -> None:
        if len(values) != self._width:
            raise ValueError(f"the source gave {len(values)} values, not {self._width}")
        for position, unsent in self._unsent.items():
            value = values[position]
            if not -_LARGEST_VALUE < value < _LARGEST_VALUE:
                if value == value:  # NaN is how a source says that it has none
                    self._missed[position, _IMPOSSIBLE_VALUES] += 1
            elif time_ns <= self._newest_ns[position]:
                self._missed[position, IMPOSSIBLE_TIMES] += 1
            else:
                unsent += SAMPLE.pack(time_ns, value)
                self._newest_ns[position] = time_ns

    def miss(self, cause: str, count: int = 1) -> None:
        self._missed.update({(position, cause): count for position in self.series})

    def report(self, kind: Kind, content: object) -> None:
        self.writer.send(json_frame(kind, self.subscription, content))

    def send_frame(self, data: bytes, samples: int) -> bool:
        """False if the backlog is full, and the samples are lost."""
        if not self.writer.send(data, droppable=True):
            self._lost += samples
            return False
        self._report_losses()
        return True

    def send(self) -> None:
        while self._missed:
            (position, cause), count = self._missed.popitem()
            self.report(Kind.MISSED, {"series": self.series[position], "cause": cause, "count": count})
        for position, unsent in self._unsent.items():
            for offset in range(0, len(unsent), LARGEST_PAYLOAD):
                payload = bytes(unsent[offset : offset + LARGEST_PAYLOAD])
                data = frame(Kind.SAMPLES, self.subscription, payload, self.series[position])
                self.send_frame(data, len(payload) // SAMPLE.size)
            unsent.clear()

    def end(self, error: BaseException | None) -> None:
        """Send what is left, and close the source."""
        self.send()
        self._report_losses()
        if error is not None:
            foreseen = isinstance(error, UnavailableError)
            cause = str(error).removesuffix(".") if foreseen else f"{type(error).__name__}: {error}"
            self.report(Kind.FAILED, {"series": list(self.series.values()), "cause": cause[:500]})
        elif absent := list(self._afterword()):
            self.report(Kind.AFTERWORD, absent)
        self.close()

    def _report_losses(self) -> None:
        if self._lost:
            self.report(Kind.LOST, self._lost)
            self._lost = 0

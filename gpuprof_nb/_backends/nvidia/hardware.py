"""Hardware counters through PM sampling: the GPU samples itself, and its buffer is decoded in bulk."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from gpuprof_nb._backends.nvidia import pm_calls
from gpuprof_nb._backends.nvidia.cupti import CUDA_12_8, OUT_OF_MEMORY, Cupti, CuptiError
from gpuprof_nb._backends.nvidia.inventory import Gpu
from gpuprof_nb._backends.nvidia.metrics import HARDWARE
from gpuprof_nb._backends.nvidia.pm_config import Config, refusals
from gpuprof_nb._backends.protocols import Absent, Opened, Reports, UnavailableError, Wanted
from gpuprof_nb._model.metrics import Metric
from gpuprof_nb._model.records import LOCKS_CLOCKS

_FINEST_NS, _USUAL_NS = 100_000, 1_000_000  # each sample is evaluated by a call from Python
_MOST_WILD = 100  # stamps in a row
_HARDWARE_BYTES = 256 * 2**20  # a raw sample takes some kilobytes, so this holds seconds
_IMAGE_SAMPLES = 5000
_MOST_IMAGES = 20  # in one read, so that a decoder that has fallen behind can still be stopped
_SLACK_NS = 10**9
_CLOCK_READINGS = 8
_NO_TIME_TRIGGER = (b"TU", b"GA100", b"GV")
_sampled: set[str] = set()


class PmStream:
    def __init__(
        self, gpu: Gpu, metrics: tuple[Metric, ...], candidates: list[str], interval_ns: int
    ) -> None:
        if gpu.uuid.startswith("MIG-"):
            raise UnavailableError("they cover a whole board, not a MIG instance.")
        if gpu.uuid in _sampled:
            raise UnavailableError("another running profile has them.")
        self.device, self.resolution_ns = gpu.label, min(max(interval_ns, _FINEST_NS), _USUAL_NS)
        self._cupti = Cupti(candidates)
        if self._cupti.version < CUDA_12_8:
            raise UnavailableError("they need the CUPTI of CUDA 12.8 or later.")
        self._started_ns = self._newest_ns = self._wild = 0
        self._offset_ns: int | None = None
        with ExitStack() as self._held:
            _sampled.add(gpu.uuid)
            self._held.callback(_sampled.discard, gpu.uuid)
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # this process serves every later cell too
            self._open(gpu.ordinal(), metrics)
            self._held = self._held.pop_all()

    def _call(self, function: str, **values: Any) -> Any:
        return pm_calls.call(self._cupti, function, **values)

    def _open(self, ordinal: int, metrics: tuple[Metric, ...]) -> None:
        self._call("cuptiProfilerInitialize")
        chip = self._call("cuptiDeviceGetChipName", deviceIndex=ordinal).pChipName
        if chip.startswith(_NO_TIME_TRIGGER):
            raise UnavailableError(f"its {chip.decode()} chip cannot sample by time, as GA10x and later can.")
        ask = "cuptiPmSamplingGetCounterAvailability"
        size = self._call(ask, deviceIndex=ordinal).counterAvailabilityImageSize
        available = self._available = ctypes.create_string_buffer(size)
        self._call(
            ask, deviceIndex=ordinal, counterAvailabilityImageSize=size, pCounterAvailabilityImage=available
        )
        self.refused = refusals(self._cupti, chip, available, [metric.name for metric in metrics])
        self.metrics = tuple(metric for metric in metrics if metric.name not in self.refused)
        if not self.metrics:
            raise UnavailableError(f"its {chip.decode()} chip has none of those asked for.")
        config = self._config = Config(self._cupti, chip, available, [metric.name for metric in self.metrics])
        self._held.callback(config.close)
        self._sampler = {
            "pPmSamplingObject": self._call("cuptiPmSamplingEnable", deviceIndex=ordinal).pPmSamplingObject
        }
        self._held.callback(self._call, "cuptiPmSamplingDisable", **self._sampler)
        self._call(
            "cuptiPmSamplingSetConfig",
            **self._sampler,
            configSize=len(config.image),
            pConfig=config.image,
            hardwareBufferSize=_HARDWARE_BYTES,
            samplingInterval=self.resolution_ns,
            triggerMode=pm_calls.TIME_TRIGGER,
            hwBufferAppendMode=pm_calls.KEEP_LATEST,  # otherwise one overflow ends the stream
        )
        names = {"pMetricNames": config.names, "numMetrics": len(self.metrics)}
        sized = self._call(
            "cuptiPmSamplingGetCounterDataSize", **self._sampler, **names, maxSamples=_IMAGE_SAMPLES
        )
        self._data = ctypes.create_string_buffer(sized.counterDataSize)
        self._image = {"pCounterDataImage": self._data, "counterDataImageSize": len(self._data)}
        self._clear()

    def _clear(self) -> None:
        data = {"counterDataSize": len(self._data), "pCounterData": self._data}
        self._call("cuptiPmSamplingCounterDataImageInitialize", **self._sampler, **data)

    def start(self) -> None:
        self._started_ns = time.perf_counter_ns()
        self._call("cuptiPmSamplingStart", **self._sampler)

    def stop(self) -> None:
        self._call("cuptiPmSamplingStop", **self._sampler)

    def take(self) -> Reports:
        reports, offset_ns = Reports(), self._clock_offset()
        for _ in range(_MOST_IMAGES):
            is_full = self._decode()
            count = self._call("cuptiPmSamplingGetCounterDataInfo", **self._image).numCompletedSamples
            self._evaluate(count, offset_ns, reports)
            self._clear()
            if not is_full:
                break
        return reports

    def _decode(self) -> bool:
        """Whether there may be more."""
        try:
            decoded = self._call("cuptiPmSamplingDecodeData", **self._sampler, **self._image)
        except CuptiError as error:
            if error.status != OUT_OF_MEMORY:
                raise
            return True  # an overflow, whose loss shows as a gap between the samples
        return bool(decoded.decodeStopReason == pm_calls.IMAGE_FULL)

    def _clock_offset(self) -> int:
        """It moves only when readings rule it out, so samples keep their spacing. ClockFit needs NumPy."""
        stamp, lows, highs = ctypes.c_uint64(), [], []
        for _ in range(_CLOCK_READINGS):
            before = time.perf_counter_ns()
            self._cupti.call("cuptiGetTimestamp", ctypes.byref(stamp))
            highs.append(time.perf_counter_ns() - stamp.value)
            lows.append(before - stamp.value)
        kept = max(lows) if self._offset_ns is None else self._offset_ns
        self._offset_ns = max(min(kept, *highs), *lows)
        return self._offset_ns

    def _evaluate(self, count: int, offset_ns: int, reports: Reports) -> None:
        values = (ctypes.c_double * len(self.metrics))()
        timing, evaluating = "cuptiPmSamplingCounterDataGetSampleInfo", "cuptiProfilerHostEvaluateToGpuValues"
        times = pm_calls.parameters(timing, **self._sampler, **self._image)
        names = {"ppMetricNames": self._config.names, "numMetrics": len(values), "pMetricValues": values}
        question = pm_calls.parameters(evaluating, pHostObject=self._config.host, **self._image, **names)
        latest_ns = time.perf_counter_ns() + _SLACK_NS
        for index in range(count):
            times.sampleIndex = question.rangeIndex = index
            self._cupti.call(timing, ctypes.byref(times))
            end_ns, last_ns = times.endTimestamp + offset_ns, self._newest_ns
            # The first stamps can be junk, and stale samples come again after the buffer has wrapped.
            if not max(self._started_ns - _SLACK_NS, last_ns) < end_ns < latest_ns:
                self._wild += not self._started_ns - _SLACK_NS < end_ns < latest_ns
                if self._wild > _MOST_WILD:
                    raise UnavailableError("the samples' times are not on CUPTI's clock")
                continue
            self._newest_ns, self._wild = end_ns, 0
            if not last_ns:  # the first has no start, so its rates mean nothing
                continue
            if missed := max(0, round((end_ns - last_ns) / self.resolution_ns) - 1):
                reports.lost += missed + 1  # nor is it known what the one after a gap covers
                continue
            self._cupti.call(evaluating, ctypes.byref(question))
            reports.add(end_ns, values[:])

    def close(self) -> None:
        with suppress(CuptiError):  # as when the device is lost, which the last read has reported
            self._held.close()


def open_sources(gpu: Gpu, wanted: Wanted) -> Iterator[Opened]:
    if not (metrics := tuple(metric for metric in HARDWARE if metric.name in wanted.metrics)):
        return
    try:
        stream = PmStream(gpu, metrics, wanted.settings["cupti"], wanted.interval_ns)
    except UnavailableError as error:
        reason = f"The hardware counters of {gpu.label} cannot be sampled: {error}"
        yield Absent(gpu.label, metrics, reason, note=reason)
        return
    yield stream
    yield Absent(gpu.label, (), LOCKS_CLOCKS, note=LOCKS_CLOCKS)
    for metric in metrics:
        if metric.name in stream.refused:
            yield Absent(gpu.label, (metric,), stream.refused[metric.name])

"""NVML's readings of a whole device. Each is tried once before it is offered."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from statistics import median
from typing import Any

import pynvml as nvml

from gpuprof_nb._backends.nvidia import metrics as own
from gpuprof_nb._backends.nvidia.inventory import Gpu
from gpuprof_nb._backends.protocols import Absent, Opened, Reading
from gpuprof_nb._backends.rates import ReadTimer, Stamped
from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, THROTTLES, UTILIZATION, Metric

_MS = 10**6
_SENSORS_NS = 100 * _MS  # power sensors and the clock's governor work at about this pace
_GPM_NS = 250 * _MS  # NVML wants over 100 ms between samples, and a late read leaves half a period
_SLOW_NS = 500 * _MS
_GPM = {
    own.SM_ACTIVE: (nvml.NVML_GPM_METRIC_SM_UTIL, 1),
    own.SM_OCCUPANCY: (nvml.NVML_GPM_METRIC_SM_OCCUPANCY, 1),
    own.TENSOR_ACTIVE: (nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 1),
    own.DRAM_ACTIVE: (nvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 1),
    own.PCIE_IN: (nvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, 2**20),
    own.PCIE_OUT: (nvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, 2**20),
}
# In the order of THROTTLES. A hardware slow-down comes with one of its causes, where NVML knows that.
_FOR_POWER = nvml.nvmlClocksEventReasonSwPowerCap
_FOR_HEAT = nvml.nvmlClocksEventReasonSwThermalSlowdown | nvml.nvmlClocksEventReasonHwThermalSlowdown
_FOR_SUPPLY = nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown

_start_nvml = cache(nvml.nvmlInit)


def _after_first(read: Callable[[], float]) -> Callable[[], list[float]]:
    """For a mean over the past, whose first value would be of the time before the profile."""
    reads = iter([math.nan])
    return lambda: [next(reads, None) or read()]


class _Gpm:
    """Hopper's performance monitor, which gives means between two of its samples."""

    def __init__(self, board: Any, instance: int | None, metrics: tuple[Metric, ...]) -> None:
        self._board, self._instance, self._metrics = board, instance, metrics
        self._samples = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
        self._has_first = False
        self._timer = ReadTimer(_GPM_NS)
        try:
            self._take()
        except nvml.NVMLError:
            self.close()
            raise

    def _take(self) -> Any:
        """Into the older sample, which has been used."""
        if self._instance is None:
            nvml.nvmlGpmSampleGet(self._board, self._samples[0])
        else:
            nvml.nvmlGpmMigSampleGet(self._board, self._instance, self._samples[0])
        return self._samples[0]

    def read(self) -> list[float]:
        if (timed := self._timer.read(self._take)) is None:
            return [math.nan] * len(self._metrics)
        self._samples.reverse()
        if not self._has_first:
            self._has_first = True
            return [math.nan] * len(self._metrics)
        query = nvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(self._metrics)
        query.sample1, query.sample2 = self._samples
        for asked, metric in zip(query.metrics, self._metrics, strict=False):
            asked.metricId = _GPM[metric][0]
        nvml.nvmlGpmMetricsGet(query)
        answers = zip(query.metrics, self._metrics, strict=False)
        values = (math.nan if one.nvmlReturn else one.value * _GPM[metric][1] for one, metric in answers)
        return Stamped(timed[0], values)

    def close(self) -> None:
        for sample in self._samples:
            nvml.nvmlGpmSampleFree(sample)


class _Device:
    """Each method tries its reading, and raises NVML's error where the device lacks it."""

    def __init__(self, gpu: Gpu) -> None:
        _start_nvml()
        self._label = gpu.label
        self._handle = self._board = nvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        self._instance = None
        if gpu.uuid.startswith("MIG-"):  # its power, heat and clocks are the whole board's
            self._board = nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._handle)
            self._instance = nvml.nvmlDeviceGetGpuInstanceId(self._handle)

    def _single(
        self, metric: Metric, resolution_ns: int, read: Callable[[], float], mean: bool = False
    ) -> Reading:
        read()
        return Reading(
            self._label, (metric,), resolution_ns, _after_first(read) if mean else lambda: [read()]
        )

    def utilization(self) -> Reading:
        window_ns = 10**9  # from a sixth of a second to one, by product; the driver's own samples say which
        with suppress(nvml.NVMLError):
            _, samples = nvml.nvmlDeviceGetSamples(self._handle, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
            if gaps := [b - a for a, b in pairwise(sorted({sample.timeStamp for sample in samples}))]:
                window_ns = min(max(round(1000 * median(gaps)), window_ns // 6), window_ns)
        return self._single(
            UTILIZATION,
            window_ns,
            lambda: nvml.nvmlDeviceGetUtilizationRates(self._handle).gpu,
            mean=True,
        )

    def memory(self) -> Reading:
        # The first version counts what the driver reserves as used.
        return self._single(
            MEMORY, 50 * _MS, lambda: nvml.nvmlDeviceGetMemoryInfo(self._handle, nvml.nvmlMemory_v2).used
        )

    def power(self) -> Reading:
        def instant() -> float:
            [field] = nvml.nvmlDeviceGetFieldValues(self._board, [nvml.NVML_FI_DEV_POWER_INSTANT])
            if field.nvmlReturn:
                raise nvml.NVMLError(field.nvmlReturn)
            return float(field.value.uiVal / 1000)

        with suppress(nvml.NVMLError):
            return self._single(POWER, _SENSORS_NS, instant)
        return self._single(POWER, 10**9, lambda: nvml.nvmlDeviceGetPowerUsage(self._board) / 1000, mean=True)

    def energy(self) -> Reading:
        nvml.nvmlDeviceGetTotalEnergyConsumption(self._board)
        first: dict[None, int] = {}
        timer = ReadTimer(_SENSORS_NS)  # users divide its rises by the times between them

        def since_first() -> list[float]:
            if (timed := timer.read(lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(self._board))) is None:
                return [math.nan]
            time_ns, millijoules = timed
            return Stamped(time_ns, [(millijoules - first.setdefault(None, millijoules)) / 1000])

        return Reading(self._label, (own.ENERGY,), _SENSORS_NS, since_first)

    def temperature(self) -> Reading:
        return self._single(
            TEMPERATURE,
            _SLOW_NS,
            lambda: nvml.nvmlDeviceGetTemperature(self._board, nvml.NVML_TEMPERATURE_GPU),
        )

    def clock(self) -> Reading:
        return self._single(
            CLOCK, _SENSORS_NS, lambda: 1e6 * nvml.nvmlDeviceGetClockInfo(self._board, nvml.NVML_CLOCK_SM)
        )

    def throttles(self) -> Reading:
        ask = nvml.nvmlDeviceGetCurrentClocksEventReasons
        try:
            ask(self._board)
        except nvml.NVMLError_FunctionNotFound:  # its name before driver 535
            ask = nvml.nvmlDeviceGetCurrentClocksThrottleReasons
            ask(self._board)

        def read() -> list[float]:
            reasons = ask(self._board)
            unexplained = reasons & nvml.nvmlClocksEventReasonHwSlowdown and not reasons & _FOR_HEAT
            return [
                100.0 * bool(on)
                for on in (reasons & _FOR_POWER, reasons & _FOR_HEAT, reasons & _FOR_SUPPLY or unexplained)
            ]

        return Reading(self._label, THROTTLES, _SENSORS_NS, read)

    def gpm(self) -> Reading:
        if not nvml.nvmlGpmQueryDeviceSupport(self._board).isSupportedDevice:
            raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
        metrics = (
            tuple(_GPM) if self._instance is None else tuple(_GPM)[:4]
        )  # an instance has no link of its own
        monitor = _Gpm(self._board, self._instance, metrics)
        return Reading(self._label, metrics, _GPM_NS, monitor.read, monitor.close)

    def pcie(self) -> Reading:
        """Each call takes 20 ms, and measures only those."""
        counters = (nvml.NVML_PCIE_UTIL_RX_BYTES, nvml.NVML_PCIE_UTIL_TX_BYTES)
        nvml.nvmlDeviceGetPcieThroughput(self._board, counters[0])
        return Reading(
            self._label,
            (own.PCIE_IN, own.PCIE_OUT),
            _SLOW_NS,
            lambda: [1000 * nvml.nvmlDeviceGetPcieThroughput(self._board, counter) for counter in counters],
        )


# Of two ways to one metric, the better stands first.
_WAYS: tuple[tuple[Callable[[_Device], Reading], tuple[Metric, ...]], ...] = (
    (_Device.utilization, (UTILIZATION,)),
    (_Device.memory, (MEMORY,)),
    (_Device.power, (POWER,)),
    (_Device.energy, (own.ENERGY,)),
    (_Device.temperature, (TEMPERATURE,)),
    (_Device.clock, (CLOCK,)),
    (_Device.throttles, THROTTLES),
    (_Device.gpm, tuple(_GPM)),
    (_Device.pcie, (own.PCIE_IN, own.PCIE_OUT)),
)


def _reason(error: Any, way: Callable[[_Device], Reading] | None, gpu: Gpu) -> str:
    if error.value != nvml.NVML_ERROR_NOT_SUPPORTED:
        return f"NVML could not read it ({error})."
    if way is _Device.gpm:
        return "NVML has it only on data-centre GPUs from Hopper on; try `--metrics default,hardware`."
    return f"NVML does not have it for this {'MIG instance' if gpu.uuid.startswith('MIG-') else 'device'}."


def open_sources(gpu: Gpu, wanted: list[str]) -> Iterator[Opened]:
    missing = {metric: "" for metric in own.TELEMETRY if metric.name in wanted}
    if not missing:
        return
    try:
        device = _Device(gpu)
    except nvml.NVMLError as error:
        yield Absent(
            gpu.label,
            tuple(missing),
            _reason(error, None, gpu),
            f"NVML could not open {gpu.label} ({error}).",
        )
        return
    for way, metrics in _WAYS:
        if missing.keys().isdisjoint(metrics):
            continue
        try:
            reading = way(device)
        except nvml.NVMLError as error:
            missing |= {metric: _reason(error, way, gpu) for metric in metrics if metric in missing}
        else:
            yield reading
            missing = {metric: reason for metric, reason in missing.items() if metric not in reading.metrics}
    for metric, reason in missing.items():
        yield Absent(gpu.label, (metric,), reason)

"""Sysman's sensors. Each is tried once before it is offered."""

import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import addressof, c_double, c_void_p
from functools import partial
from typing import Any, NamedTuple

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.abi import Result
from gpuprof_nb._backends.intel.inventory import Gpu
from gpuprof_nb._backends.intel.loader import CallError, LevelZero
from gpuprof_nb._backends.intel.metrics import TELEMETRY
from gpuprof_nb._backends.protocols import Absent, Opened, Reading, UnavailableError
from gpuprof_nb._backends.rates import ReadTimer, Stamped
from gpuprof_nb._model.metrics import CLOCK, MEMORY, POWER, TEMPERATURE, Metric

_MS = 10**6
# The best first. Newer drivers also have domains for the cores alone and for the memory.
_POWER_DOMAINS = (
    *(abi.ZES_POWER_DOMAIN_CARD, abi.ZES_POWER_DOMAIN_PACKAGE),
    *(abi.ZES_POWER_DOMAIN_STACK, abi.ZES_POWER_DOMAIN_UNKNOWN),
)
_THERMOMETERS = (abi.ZES_TEMP_SENSORS_GPU, abi.ZES_TEMP_SENSORS_GLOBAL)
_NO_SENSOR = "Sysman has no such sensor for this device."
_OLD_LOADER = "On this GPU it needs zesInit; install a newer Level Zero loader (libze1), then restart Python."
_JOULE = 10**6
Gauge = tuple[Callable[[], Sequence[float]], int]  # how to read it, and the least time between two readings


class Sensor(NamedTuple):
    rank: int
    properties: Any
    open: Callable[[], Gauge]  # it raises where the sensor cannot be read

    @property
    def part(self) -> int | None:
        return self.properties.subdeviceId if self.properties.onSubdevice else None


def _power_sensors(level_zero: LevelZero, device: c_void_p) -> Iterator[Sensor]:
    for handle in level_zero.handles("zesDeviceEnumPowerDomains", device):
        more = abi.zes_power_ext_properties_t()
        properties = abi.zes_power_properties_t(pNext=addressof(more))
        try:
            level_zero.fill("zesPowerGetProperties", handle, properties)
        except CallError:  # older drivers refuse the question of the domain
            properties = level_zero.fill("zesPowerGetProperties", handle, abi.zes_power_properties_t())
        if more.domain in _POWER_DOMAINS:
            yield Sensor(_POWER_DOMAINS.index(more.domain), properties, partial(_power, level_zero, handle))


def _power(level_zero: LevelZero, handle: c_void_p) -> Gauge:
    def counter() -> abi.zes_power_energy_counter_t:
        return level_zero.fill("zesPowerGetEnergyCounter", handle, abi.zes_power_energy_counter_t())

    if not (energy := counter().energy):
        raise UnavailableError("Its energy counter stands at 0.")
    # Intel advises no less than 100 ms. Arc A may count whole joules, which over that are steps of 10 W.
    window_ns = (100 if energy % _JOULE else 1000) * _MS
    # The driver's timestamp is a reading of the host's clock, so a delay can part it from the energy too.
    timer = ReadTimer(window_ns)
    last: abi.zes_power_energy_counter_t | None = None

    def watts() -> Sequence[float]:
        nonlocal last
        if (timed := timer.read(counter)) is None:
            return [math.nan]
        before, (time_ns, last) = last, timed
        if before is None or last.timestamp <= before.timestamp or last.energy < before.energy:  # it wraps
            return [math.nan]
        return Stamped(time_ns, [(last.energy - before.energy) / (last.timestamp - before.timestamp)])

    return watts, window_ns


def _clock_sensors(level_zero: LevelZero, device: c_void_p) -> Iterator[Sensor]:
    for handle in level_zero.handles("zesDeviceEnumFrequencyDomains", device):
        properties = level_zero.fill("zesFrequencyGetProperties", handle, abi.zes_freq_properties_t())
        if properties.type == abi.ZES_FREQ_DOMAIN_GPU:
            yield Sensor(0, properties, partial(_clock, level_zero, handle))


def _clock(level_zero: LevelZero, handle: c_void_p) -> Gauge:
    def hertz() -> float:
        megahertz = level_zero.fill("zesFrequencyGetState", handle, abi.zes_freq_state_t()).actual
        return math.nan if megahertz < 0 else 1e6 * float(megahertz)

    if math.isnan(hertz()):
        raise UnavailableError("The driver does not know the clock.")
    return lambda: [hertz()], 100 * _MS


def _memory_sensors(level_zero: LevelZero, device: c_void_p) -> Iterator[Sensor]:
    for handle in level_zero.handles("zesDeviceEnumMemoryModules", device):
        properties = level_zero.fill("zesMemoryGetProperties", handle, abi.zes_mem_properties_t())
        if properties.location == abi.ZES_MEM_LOC_DEVICE:
            yield Sensor(0, properties, partial(_memory, level_zero, handle))


def _memory(level_zero: LevelZero, handle: c_void_p) -> Gauge:
    def used() -> float:
        state = level_zero.fill("zesMemoryGetState", handle, abi.zes_mem_state_t())
        return float(state.size - state.free) if state.free <= state.size else math.nan

    if not used() > 0:  # the kernel's driver always holds some
        raise UnavailableError("Linux calls all of it free to a process without CAP_PERFMON.")
    return lambda: [used()], 50 * _MS


def _thermometers(level_zero: LevelZero, device: c_void_p) -> Iterator[Sensor]:
    for handle in level_zero.handles("zesDeviceEnumTemperatureSensors", device):
        properties = level_zero.fill("zesTemperatureGetProperties", handle, abi.zes_temp_properties_t())
        if properties.type in _THERMOMETERS:
            rank = _THERMOMETERS.index(properties.type)
            yield Sensor(rank, properties, partial(_temperature, level_zero, handle))


def _temperature(level_zero: LevelZero, handle: c_void_p) -> Gauge:
    def celsius() -> float:
        return level_zero.fill("zesTemperatureGetState", handle, c_double()).value or math.nan

    celsius()
    return lambda: [celsius()], 500 * _MS


_WAYS: dict[Metric, Callable[[LevelZero, c_void_p], Iterator[Sensor]]] = {
    MEMORY: _memory_sensors,
    POWER: _power_sensors,
    TEMPERATURE: _thermometers,
    CLOCK: _clock_sensors,
}


def _reason(error: UnavailableError) -> str:
    if not isinstance(error, CallError):
        return str(error)
    if error.status == Result.ERROR_INSUFFICIENT_PERMISSIONS:
        return f"Only root may read it here: {error}"
    return _NO_SENSOR if error.status == Result.ERROR_UNSUPPORTED_FEATURE else f"Sysman failed: {error}"


def _best(label: str, metric: Metric, sensors: list[Sensor]) -> Opened:
    reasons = []
    for sensor in sorted(sensors, key=lambda one: one.rank):
        try:
            read, resolution_ns = sensor.open()
            return Reading(label, (metric,), resolution_ns, read)
        except UnavailableError as error:
            reasons.append(_reason(error))
    return Absent(label, (metric,), reasons[0])


def _open(level_zero: LevelZero, gpu: Gpu, parts: list[Gpu], metric: Metric) -> Iterator[Opened]:
    if metric == MEMORY and gpu.integrated:
        raise UnavailableError("An integrated GPU uses the host's memory.")
    if gpu.uuid not in level_zero.managed:
        raise UnavailableError("Sysman does not list this device.")
    try:
        sensors = list(_WAYS[metric](level_zero, level_zero.managed[gpu.uuid]))
    except CallError as error:
        # ZES_ENABLE_SYSMAN works only with i915.
        if level_zero.mode.legacy_sysman and error.status == Result.ERROR_UNINITIALIZED:
            raise UnavailableError(f"Sysman did not start. {_OLD_LOADER}") from None
        raise
    placed = {one.label: [sensor for sensor in sensors if sensor.part == one.part] for one in (gpu, *parts)}
    if not any(placed.values()):
        raise UnavailableError(_NO_SENSOR)
    yield from (_best(label, metric, own) for label, own in placed.items() if own)


def open_sources(level_zero: LevelZero, gpu: Gpu, parts: list[Gpu], wanted: list[str]) -> Iterator[Opened]:
    """Each sensor goes under the label of what it measures: the whole GPU, or one of `parts`."""
    for metric in TELEMETRY:
        if metric.name in wanted:
            try:
                yield from _open(level_zero, gpu, parts, metric)
            except UnavailableError as error:
                yield Absent(gpu.label, (metric,), _reason(error))

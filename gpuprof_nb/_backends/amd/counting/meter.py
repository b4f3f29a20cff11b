"""In the worker: one card's running totals, turned into a value for each metric and interval."""

import math
import time
from functools import cache

from gpuprof_nb._backends.amd.counting import abi
from gpuprof_nb._backends.amd.counting.formulas import Formula, UnknownFormulaError
from gpuprof_nb._backends.amd.counting.sdk import SdkError, Service
from gpuprof_nb._model.metrics import Metric

CROWDED = "The chip cannot count it together with the others; name it without them."

# Of an agent's fields, those that add up over a card's compute partitions.
_ADDITIVE = ("simd_count", "cu_count", "array_count", "num_shader_banks", "num_xcc")
_PER_UNIT = {"1/s": 1, "B/s": 1024}  # AMD's sizes are in KiB
# From RDNA3 on, an SQ counter may have just 32 bits. At 3.3 GHz it can go round in 20 ms if it counts the
# cycles of 64 waves, and in 300 ms if it counts one event of each of four SIMDs.
_NARROW_FROM, _NARROW = 110000, 2**32
_ROUND_OF_CYCLES_NS, _ROUND_OF_EVENTS_NS = 20 * 10**6, 300 * 10**6


def chip_name(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


def narrow_rise(name: str, before: float, after: float, window_ns: int) -> float:
    """NaN if the counter sticks at its top, or may have gone round unseen."""
    longest_ns = _ROUND_OF_CYCLES_NS if "CYCLES" in name else _ROUND_OF_EVENTS_NS
    return math.nan if after == _NARROW - 1 or window_ns > longest_ns else (after - before) % _NARROW


class Meter:
    def __init__(self, services: list[Service], metrics: list[Metric]) -> None:
        """`services` has one for each compute partition."""
        self._services = services
        self.version: int = services[0].agent.gfx_target_version
        self._counters = [service.counters() for service in services]
        self._constants = {name: getattr(services[0].agent, name) for name, *_ in abi.Agent._fields_}
        self._constants |= {name: sum(getattr(one.agent, name) for one in services) for name in _ADDITIVE}
        self._counter_of = cache(Service.counter_of)
        self._needs: set[str] = set()
        self._totals: list[dict[int, float]] = []
        self._read_ns = 0
        self.formulas: dict[Metric, Formula] = {}
        self.refused = {metric.name: reason for metric in metrics if (reason := self._admit(metric))}
        self._narrow = {
            name
            for name in self._needs
            if self.version >= _NARROW_FROM and self._counters[0][name].block == "SQ"
        }

    def _admit(self, metric: Metric) -> str | None:
        if metric.name not in self._counters[0]:
            return f"This release of rocprofiler-sdk does not have it for {chip_name(self.version)}."
        try:
            formula = Formula(metric.name, self._counters[0], self._constants)
            for service, counters in zip(self._services, self._counters, strict=True):
                service.choose(counters[name] for name in sorted(self._needs | formula.needs))
        except UnknownFormulaError as error:
            return f"AMD's formula for it has `{error}`, which cannot be worked out for an interval."
        except SdkError as error:
            return CROWDED if error.status == "EXCEEDS_HW_LIMIT" and self._needs else str(error)
        self._needs |= formula.needs
        self.formulas[metric] = formula
        return None

    def start(self) -> None:
        for service in self._services:
            service.start()
        self._read_ns, self._totals = self._sample()

    def stop(self) -> None:
        for service in self._services:
            service.stop()

    def _sample(self) -> tuple[int, list[dict[int, float]]]:
        began_ns = time.perf_counter_ns()
        totals = [service.sample() for service in self._services]
        return (began_ns + time.perf_counter_ns()) // 2, totals

    def read(self) -> tuple[int, list[float]]:
        """The end of the interval since the last read, and the values in it."""
        began_ns, earlier = self._read_ns, self._totals
        self._read_ns, self._totals = self._sample()
        window_ns = self._read_ns - began_ns
        rises: dict[str, list[float]] = {}
        for service, before, after in zip(self._services, earlier, self._totals, strict=True):
            for record in before.keys() | after.keys():
                name = self._counter_of(service, record)
                first, last = before.get(record, math.nan), after.get(record, math.nan)
                is_narrow = name in self._narrow and first < _NARROW and last < _NARROW
                rise = narrow_rise(name, first, last, window_ns) if is_narrow else last - first
                rises.setdefault(name, []).append(rise)
        # A total that fell was reset, as by another profiler. What it counted meanwhile is unknown.
        known = {name: own for name, own in rises.items() if all(rise >= 0 for rise in own)}
        return self._read_ns, [
            formula.evaluate(known) * (1 if metric.unit == "%" else _PER_UNIT[metric.unit] * 1e9 / window_ns)
            for metric, formula in self.formulas.items()
        ]

"""In the worker: one card's running totals, turned into a value for each metric and interval."""

import math
from functools import cache

from gpuprof_nb._backends.amd.counting import abi
from gpuprof_nb._backends.amd.counting.formulas import Formula, UnknownFormulaError
from gpuprof_nb._backends.amd.counting.sdk import SdkError, Service
from gpuprof_nb._backends.rates import ReadTimer
from gpuprof_nb._model.metrics import Metric

CROWDED = "The chip cannot count it together with the others; name it without them."

# Of an agent's fields, those that add up over a card's compute partitions.
_ADDITIVE = ("simd_count", "cu_count", "array_count", "num_shader_banks", "num_xcc")
_PER_UNIT = {"1/s": 1, "B/s": 1024}  # AMD's sizes are in KiB
# On RDNA a counter may have just 32 bits, and then sticks at its top: that of wave cycles within 30 ms.
_NARROW_FROM, _TOP, _RESTART_ABOVE = 100000, 2**32 - 1, 2**30
_WRONG_BEFORE_0_6 = ("VALUBusy", "MfmaUtil")
SHORTEST_PERIOD_NS = 10 * 10**6


def chip_name(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"


class Meter:
    def __init__(self, services: list[Service], metrics: list[Metric]) -> None:
        """`services` has one for each compute partition."""
        self._services = services
        self.version: int = services[0].agent.gfx_target_version
        self.agents: list[int] = [service.agent.id for service in services]
        self._counters = [service.counters() for service in services]
        self._constants = {name: getattr(services[0].agent, name) for name, *_ in abi.Agent._fields_}
        self._constants |= {name: sum(getattr(one.agent, name) for one in services) for name in _ADDITIVE}
        self._counter_of = cache(Service.counter_of)
        self._needs: set[str] = set()
        self._totals: list[dict[int, float]] = []
        self._read_ns = 0
        self._timer = ReadTimer(SHORTEST_PERIOD_NS)
        self.formulas: dict[Metric, Formula] = {}
        self.refused = {metric.name: reason for metric in metrics if (reason := self._admit(metric))}

    def _admit(self, metric: Metric) -> str | None:
        if metric.name not in self._counters[0]:
            return f"This release of rocprofiler-sdk does not have it for {chip_name(self.version)}."
        if metric.name in _WRONG_BEFORE_0_6 and self._services[0].sdk.version < (0, 6):
            return "AMD's formula for it is wrong on some chips before ROCm 6.4."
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
        self._read_ns, self._totals = self._sample() or (0, [])

    def stop(self) -> None:
        for service in self._services:
            service.stop()

    def _sample(self) -> tuple[int, list[dict[int, float]]] | None:
        return self._timer.read(lambda: [service.sample() for service in self._services])

    def _is_filling(self, totals: dict[int, float]) -> bool:
        if self.version >= _NARROW_FROM:
            return max(totals.values(), default=0) > _RESTART_ABOVE
        return _TOP in totals.values()

    def read(self) -> tuple[int, list[float]] | None:
        """The end of the interval since the last values, and the values in it. None if it goes on."""
        if (sample := self._sample()) is None:
            return None
        began_ns, earlier = self._read_ns, self._totals
        self._read_ns, self._totals = sample
        if not earlier:
            return None
        window_ns = self._read_ns - began_ns
        rises: dict[str, list[float]] = {}
        for service, before, after in zip(self._services, earlier, self._totals, strict=True):
            for record in before.keys() | after.keys():
                first, last = before.get(record, math.nan), after.get(record, math.nan)
                rise = math.nan if last == _TOP else last - first
                rises.setdefault(self._counter_of(service, record), []).append(rise)
        # A total that fell was reset, as by another profiler. What it counted meanwhile is unknown.
        known = {name: own for name, own in rises.items() if all(rise >= 0 for rise in own)}
        end_ns = self._read_ns
        if any(map(self._is_filling, self._totals)):
            self.stop()
            self.start()  # the only way to set the totals to zero
        return end_ns, [
            formula.evaluate(known) * (1 if metric.unit == "%" else _PER_UNIT[metric.unit] * 1e9 / window_ns)
            for metric, formula in self.formulas.items()
        ]

"""A device's metric groups, and what the columns of their reports mean."""

from collections.abc import Iterator
from ctypes import c_void_p
from enum import Enum
from typing import NamedTuple

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.loader import LevelZero, text
from gpuprof_nb._backends.intel.metrics import UNIT_STATES
from gpuprof_nb._model.metrics import Metric

_COUNTED = (abi.ZET_METRIC_TYPE_EVENT, abi.ZET_METRIC_TYPE_EVENT_WITH_RANGE, abi.ZET_METRIC_TYPE_THROUGHPUT)
_MEASURED = (*_COUNTED, abi.ZET_METRIC_TYPE_DURATION, abi.ZET_METRIC_TYPE_RATIO)
_BOOKKEEPING = "Report Meta Data"
_THINGS = (
    "events",
    "cycles",
    "threads",
    "messages",
    "pixels",
    "fragments",
    "texels",
    "invocations",
    "triangles",
    "vertices",
)
_LEVELS = {"percent": ("%", 1.0), "MHz": ("Hz", 1e6), "GBpS": ("B/s", 1e9), "number": ("", 1.0)}
_UNIT_ORDER = ("%", "B/s")
_OF_THE_REPORT = "ResultUncertainty"  # the first percentage of newer groups, but it says nothing of the work


class Nature(Enum):
    LEVEL = 1  # a mean over the report's time
    COUNT = 2  # a total over it, which is given per second, since the driver chooses the period
    TIME = 3  # a total that stays one


class Column(NamedTuple):
    position: int
    metric: Metric
    nature: Nature
    scale: float = 1.0


class Group(NamedTuple):
    name: str
    handle: c_void_p
    width: int  # values in a report
    time: int  # the position of its timestamp
    reason: int | None  # and of why it was written
    columns: list[Column]  # the most telling first
    idle: Metric | None  # what is left of 100% after the first two columns

    @property
    def metrics(self) -> tuple[Metric, ...]:
        own = [column.metric for column in self.columns]
        return (*own[:2], self.idle, *own[2:]) if self.idle else tuple(own)


def _column(position: int, properties: abi.zet_metric_properties_t) -> Column:
    name, description, unit = map(text, (properties.name, properties.description, properties.resultUnits))
    if properties.metricType in _COUNTED and unit in ("bytes", *_THINGS):
        rate = Metric(name, "B/s" if unit == "bytes" else "1/s", f"{description.rstrip('.')}, per second")
        return Column(position, rate, Nature.COUNT)
    shown, scale = _LEVELS.get(unit, (unit, 1.0))
    nature = Nature.TIME if unit == "ns" else Nature.LEVEL
    return Column(position, Metric(name, shown, description.rstrip(".")), nature, scale)


def _rank(column: Column) -> list[bool]:
    return [column.metric.name == _OF_THE_REPORT, *(column.metric.unit != unit for unit in _UNIT_ORDER)]


def _describe(level_zero: LevelZero, name: str, handle: c_void_p) -> Group | None:
    every = [
        level_zero.fill("zetMetricGetProperties", metric, abi.zet_metric_properties_t())
        for metric in level_zero.handles("zetMetricGet", handle)
    ]
    positions = {text(one.name): position for position, one in enumerate(every)}
    columns = {
        text(one.name): _column(position, one)
        for position, one in enumerate(every)
        if one.metricType in _MEASURED and text(one.component) != _BOOKKEEPING
    }
    # Samples of instruction pointers have no time, so they make no series.
    if "QueryBeginTime" not in positions or not columns:
        return None
    first, idle = [], None
    for active, stall, rest in UNIT_STATES:
        if active in columns and stall in columns and rest not in columns:
            first = [columns.pop(active), columns.pop(stall)]
            idle = Metric(rest, "%", f"Execution units with no thread: what {active} and {stall} leave")
            break
    others = sorted(columns.values(), key=_rank)
    time, reason = positions["QueryBeginTime"], positions.get("ReportReason")
    return Group(name, handle, len(every), time, reason, first + others, idle)


def groups_of(level_zero: LevelZero, device: c_void_p, only: str | None = None) -> Iterator[Group]:
    """Those that can be streamed. Most have a twin of the same name, for queries."""
    for handle in level_zero.handles("zetMetricGroupGet", device):
        properties = level_zero.fill(
            "zetMetricGroupGetProperties", handle, abi.zet_metric_group_properties_t()
        )
        name = text(properties.name)
        by_time = properties.samplingType & abi.ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED
        if by_time and only in (None, name) and (group := _describe(level_zero, name, handle)):
            yield group

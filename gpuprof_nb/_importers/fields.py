"""Checked fields of JSON records."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeVar

from gpuprof_nb._importers.text import Fault, shown
from gpuprof_nb._importers.trace import LARGEST
from gpuprof_nb._model.records import MISSING

Record = Mapping[str, Any]
T = TypeVar("T")


def bad_field(record: Record, key: str, wanted: str) -> Fault:
    if record.get(key) is None:
        return Fault(f"has no {key!r}")
    return Fault(f"has {shown(record[key])} as {key!r}, where {wanted} belongs")


def as_record(value: Any) -> Record:
    if type(value) is not dict:
        raise Fault(f"is {shown(value)}, where an object belongs")
    return value


def _of_type(record: Record, key: str, kind: type[T], wanted: str) -> T:
    if type(value := record.get(key)) is not kind:
        raise bad_field(record, key, wanted)
    return value


def part(record: Record, key: str) -> Record:
    return _of_type(record, key, dict, "an object")


def listed(record: Record, key: str) -> list[Any]:
    return _of_type(record, key, list, "a list")


def label(record: Record, key: str) -> str:
    return _of_type(record, key, str, "text")


def whole(record: Record, key: str) -> int:
    value: Any = record.get(key)
    if type(value) is int and -LARGEST < value < LARGEST:
        return value
    if type(value) is str and value.isascii() and value.isdigit():  # Kineto quotes some numbers on ROCm
        value = Decimal(value)
    if type(value) is Decimal and -LARGEST < value < LARGEST and value == int(value):
        return int(value)
    raise bad_field(record, key, "a whole number")


def optional(record: Record, key: str) -> int:
    return MISSING if record.get(key) is None else whole(record, key)


def real(record: Record, key: str) -> float:
    if type(record.get(key)) not in (int, Decimal):
        raise bad_field(record, key, "a number")
    return float(Decimal(record[key]))

"""A batch of a Chrome trace's events, as checked columns."""

import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.json import Decoder

from gpuprof_nb._importers.fields import bad_field, label, optional
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._importers.trace import LARGEST
from gpuprof_nb._model.records import MISSING

_NULL = Raw(b"null")
_EXACT = Context(prec=40)  # the user may have lowered the thread's own precision
_PLAIN_TIMES = re.compile(rb"(?:\d{1,16}+(?:\.\d{1,3}+)?+,)*+")
_FLOAT_DIGITS = 12  # so many, before the point, leave a float exact to the nanosecond
_LANE = re.compile(r"(?:stream )?(-?\d{1,18})")


class Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Any = None
    pid: Any = MISSING
    tid: Any = MISSING
    id: Any = None
    ts: Raw = _NULL  # as text, since a float loses the nanoseconds of a time since 1970
    dur: Raw = _NULL
    args: Raw = _NULL


class Arguments(msgspec.Struct, gc=False, frozen=True):
    """Of all kinds of events. What is Raw repeats, and is parsed once for each distinct text."""

    correlation: Any = MISSING
    device: Any = MISSING
    stream: Any = MISSING
    stream_id: Any = MISSING
    bytes: Any = MISSING
    size: Any = MISSING
    direction: Any = None
    grid: Raw = _NULL
    block: Raw = _NULL
    registers: Raw = msgspec.field(name="registers per thread", default=_NULL)
    shared_bytes: Raw = msgspec.field(name="shared memory", default=_NULL)
    wait_on_stream: Any = MISSING
    wait_on_cuda_event_record_corr_id: Any = MISSING
    task_type: Any = msgspec.field(name="Task Type", default=None)
    sequence: Any = msgspec.field(name="Sequence number", default=MISSING)
    forward_thread: Any = msgspec.field(name="Fwd thread id", default=MISSING)
    shapes: Raw = msgspec.field(name="Input Dims", default=_NULL)
    dtypes: Raw = msgspec.field(name="Input type", default=_NULL)
    values: Raw = msgspec.field(name="Concrete Inputs", default=_NULL)
    call_stack: Any = msgspec.field(name="Call stack", default=None)
    device_type: Any = msgspec.field(name="Device Type", default=MISSING)
    device_id: Any = msgspec.field(name="Device Id", default=MISSING)
    address: Any = msgspec.field(name="Addr", default=None)
    change: Any = msgspec.field(name="Bytes", default=MISSING)
    allocated: Any = msgspec.field(name="Total Allocated", default=MISSING)
    reserved: Any = msgspec.field(name="Total Reserved", default=MISSING)


decode_events = Decoder(list[Event]).decode
_decode_arguments = Decoder(list[Arguments | None]).decode
_decode_floats = Decoder(list[float]).decode
_decode = Decoder(float_hook=Decimal).decode
_NO_ARGUMENTS = Arguments()
_KEYS = dict(zip(Arguments.__struct_fields__, Arguments.__struct_encode_fields__, strict=True))


class BadEvent(Fault):
    def __init__(self, event: Event, fault: Fault) -> None:
        super().__init__(str(fault))
        self.event = event


def parsed(text: Raw | bytes) -> Any:
    """None if it cannot be held, like a number of thousands of digits."""
    with suppress(msgspec.DecodeError, ArithmeticError, RecursionError):
        return _decode(text)


def _ns(text: Raw, key: str) -> int:
    value = given = parsed(text)
    if type(value) is str and re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", value):  # as Ascend writes them
        value = Decimal(value)
    if (
        type(value) not in (int, Decimal)
        or not -LARGEST < value < LARGEST
        or abs(int(value)) >= LARGEST // 1000
    ):
        raise bad_field({key: given}, key, "a time in microseconds")
    return round(_EXACT.multiply(value, 1000))


def _plain_ns(texts: list[Raw]) -> np.ndarray | None:
    """Long numbers are read without their point, and then scaled. None unless all are plain microseconds."""
    text = b",".join([*texts, b""]).replace(b'"', b"")
    if len(texts[0]) < _FLOAT_DIGITS:
        with suppress(msgspec.DecodeError):
            rough = np.frombuffer(array("d", _decode_floats(b"[%b]" % text[:-1])))
            if len(rough) == len(texts) and np.abs(rough).max() < 10**_FLOAT_DIGITS:
                return np.rint(rough * 1000).astype(np.int64)
    signs = np.frombuffer(text, np.uint8)
    ends, points = np.flatnonzero(signs == ord(",")), np.flatnonzero(signs == ord("."))
    if len(ends) != len(texts) or not _PLAIN_TIMES.fullmatch(text):
        return None
    scales, rows = np.full(len(ends), 1000), np.searchsorted(ends, points)
    scales[rows] = 10 ** (4 - ends[rows] + points)
    numbers = np.fromstring(text[:-1].replace(b".", b""), np.uint64, sep=",")
    return None if (numbers.astype(float) * scales >= LARGEST).any() else numbers.astype(np.int64) * scales


def _lane(value: Any, key: str) -> int:
    if type(value) is str:  # before torch 1.10
        return int(found[1]) if (found := _LANE.fullmatch(value)) else MISSING
    return _whole(value, key)


def _whole(value: Any, key: str) -> int:
    return (
        MISSING
        if value == MISSING
        else optional({key: Decimal(value) if type(value) is float else value}, key)
    )


class Events:
    """Events of one kind. A value that does not belong raises `BadEvent`."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self._numbers: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.events)

    def where(self, chosen: Sequence[Any] | np.ndarray) -> "Events":
        kept = list(compress(self.events, chosen.tolist() if isinstance(chosen, np.ndarray) else chosen))
        return self if len(kept) == len(self) else Events(kept)

    @cached_property
    def names(self) -> list[str]:
        names = [event.name for event in self.events]
        if set(map(type, names)) - {str}:
            self.each(lambda name, key: label({key: name}, key), names, "name")
        return names

    @cached_property
    def arguments(self) -> list[Arguments]:
        def decode(texts: Any, key: str) -> list[Arguments | None]:
            try:
                return _decode_arguments(b"[%b]" % b",".join(texts))
            except (msgspec.DecodeError, RecursionError):
                raise Fault(f"has no object as {key!r}") from None

        try:
            found = decode([event.args for event in self.events], "args")
        except Fault:
            found = [one for (one,) in self.each(decode, [[event.args] for event in self.events], "args")]
        return [_NO_ARGUMENTS if one is None else one for one in found]

    def lanes(self, key: str = "tid") -> np.ndarray:
        return self._integers(list(map(attrgetter(key), self.events)), key, _lane)

    def numbers(self, field: str) -> np.ndarray:
        """Of an argument, with MISSING where an event has none."""
        if field not in self._numbers:
            values = list(map(attrgetter(field), self.arguments))
            is_absent = not values or (values[0] is MISSING and values.count(MISSING) == len(values))
            found = (
                np.full(len(values), MISSING) if is_absent else self._integers(values, _KEYS[field], _whole)
            )
            self._numbers[field] = found
        return self._numbers[field]

    def addresses(self) -> np.ndarray:
        """They may use all 64 bits, and are only compared."""
        found = (one.address for one in self.arguments)
        return np.array([one % LARGEST if type(one) is int else MISSING for one in found], np.int64)

    def texts(self, field: str) -> list[bytes]:
        """Of an argument that is Raw. Joining and splitting takes a third of the time of `bytes` for each."""
        return b"\0".join(map(attrgetter(field), self.arguments)).split(b"\0")[: len(self)]

    def times(self, key: str = "ts") -> np.ndarray:
        texts = list(map(attrgetter(key), self.events))
        found = _plain_ns(texts) if texts else None
        return np.array(self.each(_ns, texts, key), np.int64) if found is None else found

    @cached_property
    def span(self) -> dict[str, np.ndarray]:
        return {"start": (start := self.times()), "end": start + self.times("dur")}

    def each(self, read: Callable[[Any, str], Any], values: list[Any], key: str) -> list[Any]:
        """`read` for each event's value."""
        found = []
        try:
            for value in values:
                found.append(read(value, key))
        except Fault as fault:
            raise BadEvent(self.events[len(found)], fault) from None
        return found

    def _integers(self, values: list[Any], key: str, read: Callable[[Any, str], int]) -> np.ndarray:
        with suppress(TypeError, OverflowError):
            found = np.frombuffer(array("q", values), np.int64)
            if ((found == MISSING) | (np.abs(found) < LARGEST)).all():
                return found
        with suppress(TypeError, Fault):  # quoted numbers, of which few are distinct
            known = {value: read(value, key) for value in set(values)}
            return np.fromiter(map(known.__getitem__, values), np.int64)
        return np.array(self.each(read, values, key), np.int64)

"""The fields of XPlane's protobuf messages that are read. The library passes over all others."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from gpuprof_nb._importers.text import SHORTER, Fault, open_bytes
from gpuprof_nb._importers.trace import LARGEST

_MOST_BYTES = 2**31 - 1  # protobuf's own limit
# A star marks a list. Text is taken as bytes, since it need not be UTF-8.
_MESSAGES = {
    "Space": {"planes": (1, "*Plane"), "warnings": (3, "*bytes")},
    "Plane": {
        "name": (2, "bytes"),
        "lines": (3, "*Line"),
        "event_kinds": (4, "*Entry"),
        "stat_kinds": (5, "*Entry"),
        "stats": (6, "*Stat"),
    },
    "Line": {"id": (1, "int64"), "name": (2, "bytes"), "start_ns": (3, "int64"), "events": (4, "*Event")},
    "Event": {
        "kind": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "*Stat"),
    },
    "Stat": {
        "kind": (1, "int64"),
        "unsigned": (3, "uint64"),
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "reference": (7, "uint64"),
    },
    "Entry": {"key": (1, "int64"), "value": (2, "Kind")},
    "Kind": {"name": (2, "bytes"), "stats": (5, "*Stat")},
}

Stats = dict[str, Any]  # whole numbers and text


@cache
def _space_class() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="xplane"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            label = kinds.LABEL_REPEATED if kind[0] == "*" else kinds.LABEL_OPTIONAL
            added = described.field.add(name=field, number=number, label=label)
            if (kind := kind.lstrip("*")) in _MESSAGES:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # not the default one, which TensorFlow may be using
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Space"))


def parse(path: Path) -> Any:
    data = bytearray()
    with open_bytes(path) as file:
        while more := file.read(1 << 24):
            data += more
            if len(data) > _MOST_BYTES:
                raise Fault(f"it holds more than protobuf's limit of 2 GB; {SHORTER}")
    try:
        return _space_class().FromString(bytes(data))
    except message.DecodeError:
        raise Fault("this XPlane file is cut off or damaged; copy it again, or profile again") from None


def decoded(text: bytes) -> str:
    return text.decode(errors="replace")


class Event(NamedTuple):
    name: str
    start: int
    end: int
    stats: Stats

    def number(self, key: str, absent: int) -> int:
        value = self.stats.get(key)
        return value if type(value) is int and abs(value) < LARGEST else absent

    def text(self, key: str) -> str:
        return value if type(value := self.stats.get(key)) is str else ""


class Plane:
    """A device, or the host. The numbers of names hold only within it."""

    def __init__(self, plane: Any, wanted: frozenset[str]) -> None:
        self.name, self.lines = decoded(plane.name), plane.lines
        self._texts = {entry.key: decoded(entry.value.name) for entry in plane.stat_kinds}
        self._wanted = {key: name for key, name in self._texts.items() if name in wanted}
        self._kinds = {
            entry.key: (decoded(entry.value.name), self._stats(entry.value.stats))
            for entry in plane.event_kinds
        }
        self.stats = self._stats(plane.stats)

    def _stats(self, stats: Any) -> Stats:
        found: Stats = {}
        for stat in stats:
            if name := self._wanted.get(stat.kind):
                if stat.HasField("reference"):
                    found[name] = self._texts.get(stat.reference, "")
                else:
                    found[name] = (
                        decoded(stat.text) if stat.HasField("text") else stat.signed or stat.unsigned
                    )
        return found

    def events(self, line: Any) -> Iterator[Event]:
        if not 0 <= (base := line.start_ns) < LARGEST:
            raise Fault(f"a line of {self.name[:40]!r} starts at {base} ns; profile again")
        for event in line.events:
            name, shared = self._kinds.get(event.kind, ("", {}))
            start_ps = max(0, event.offset_ps)
            end_ps = start_ps + max(0, event.duration_ps)
            stats = shared | self._stats(event.stats)
            yield Event(name or "unnamed", base + start_ps // 1000, base + end_ps // 1000, stats)

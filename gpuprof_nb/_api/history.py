"""The profiles that this process has recorded or loaded lately."""

from itertools import count
from typing import NamedTuple, Protocol

from gpuprof_nb._api.profile import Profile
from gpuprof_nb._model.recent import Recent
from gpuprof_nb._model.units import format_count, format_duration
from gpuprof_nb._model.weak_set import WeakSet


class Entry(NamedTuple):
    label: str
    profile: Profile


class Listener(Protocol):
    def _history_changed(self) -> None: ...


listeners: WeakSet[Listener] = WeakSet()
entries: Recent[Entry] = Recent(most=20, most_bytes=500_000_000)
_numbers = count(1)


def remember(profile: Profile, origin: str) -> None:
    recording = profile._recording
    size = (
        format_duration(recording.duration_ns),
        format_count(recording.tables.size("commands"), "command"),
    )
    entries.add(Entry(" · ".join([f"{next(_numbers)}. {origin}", *size]), profile), recording.size_bytes)
    for listener in listeners:
        listener._history_changed()

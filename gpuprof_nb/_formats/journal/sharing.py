"""What text and paths a journal carries: the same as the profile that it stands in for."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from gpuprof_nb._capture.outlines import outline_of
from gpuprof_nb._capture.sources import source_of
from gpuprof_nb._formats.eliding import excerpt
from gpuprof_nb._formats.paths import shared_file, without_folders, without_home
from gpuprof_nb._model.records import Frame, Site, Source
from gpuprof_nb._model.text import changed

# An excerpt is written anew when it gains a line. These characters, at first and with each entry, bound
# what that costs: past them, a new line's text waits for a later entry.
_FIRST_ALLOWANCE, _ALLOWANCE = 1_000_000, 2_000


class Sharing:
    """For one journal, from its first entry on."""

    def __init__(self, sources: bool) -> None:
        self._is_whole = sources
        self._lines: dict[str, set[int]] = {}
        self._written: dict[str, tuple[Source, int]] = {}  # each file's source, and its count of lines then
        self._allowance = _FIRST_ALLOWANCE

    def facts(self, facts: dict[str, Any], first_file: str | None, is_last: bool) -> dict[str, Any]:
        """An entry's facts as they are written, with the `sources` that its sites and frames need."""
        unfinished = facts["state"].get("unfinished", ())
        self._learn([Site(None, first_file, None), *(site for _, site in facts.get("sites", ()))])
        self._learn(frame for _, frame in facts.get("frames", ()) if frame.is_users)
        self._learn(item.site for item in unfinished)
        new = {PurePath(file).name: outline_of(file) for file in self._lines if file not in self._written}
        facts = facts | {"outlines": {name: outline for name, outline in new.items() if outline}}
        sources = self._sources(is_last)
        if self._is_whole:
            return facts | {"sources": sources}
        state = dict(facts["state"])
        if state.get("file"):
            state["file"] = shared_file(state["file"])
        if unfinished:
            state["unfinished"] = [item._replace(site=_shared(item.site)) for item in unfinished]
        for field in state.keys() - {"file", "unfinished"}:
            state[field] = changed(state[field], without_folders)
        used = {
            key: [(code, _shared(one)) for code, one in facts.get(key, ())] for key in ("sites", "frames")
        }
        shared: dict[str, Any] = changed(facts | {"state": state, **used}, without_home)
        return shared | {"sources": {shared_file(file): source for file, source in sources.items()}}

    def _learn(self, sites: Iterable[Site | Frame]) -> None:
        for site in sites:
            if site.file is not None:
                self._lines.setdefault(site.file, set()).update([site.line] if site.line else [])

    def _sources(self, is_last: bool) -> dict[str, Source]:
        self._allowance += _ALLOWANCE
        sources = {}
        for file, lines in self._lines.items():
            source, (before, count) = source_of(file, is_last), self._written.get(file, (None, 0))
            has_grown = not self._is_whole and len(lines) > count and (is_last or self._allowance > 0)
            if source != before or has_grown:
                self._written[file] = source, len(lines)
                sources[file] = source if self._is_whole else excerpt(source, lines)
                self._allowance -= len(sources[file].text or "")
        return sources


def _shared(one: Site | Frame) -> Site | Frame:
    return one._replace(file=shared_file(one.file)) if one.file else one

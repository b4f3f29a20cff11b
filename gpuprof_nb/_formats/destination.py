"""Saving to a path that earlier runs, other sessions and other ranks use too."""

import json
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuprof_nb._formats import file, neighbours
from gpuprof_nb._formats.journal.frames import fingerprint, journals_of
from gpuprof_nb._formats.journal.reader import Journalled
from gpuprof_nb._formats.journal.writer import Journal
from gpuprof_nb._formats.keeping import CRASHED, EARLIER, FAILED, Keeper
from gpuprof_nb._formats.replacing import PROFILE, check_replaceable, holds
from gpuprof_nb._formats.writing import check_writable, locked, naming, real, temporary_beside
from gpuprof_nb._model.missing import HAS_FAILED
from gpuprof_nb._model.tables import Recording

# Keys of `about`: that the code ended in an error, and when this rank's run before was last written.
REPLACES_NS = "replaces_ns"
# A run that takes under half the time of the one before, and this much less, may have given up early.
_MUCH_SHORTER_NS = 10 * 10**9


def rank_among_several(about: dict[str, Any]) -> int | None:
    rank = about.get("rank")
    return rank if type(rank) is int and rank >= 0 and about.get("world_size") != 1 else None


class _Saved(NamedTuple):
    rank: int | None = None
    has_failed: bool = False
    duration_ns: int = 0


def _saved(path: Path) -> _Saved | None:
    if not holds(path, PROFILE):
        return None
    try:
        with zipfile.ZipFile(path) as archive, archive.open("gpuprof.json") as member:
            metadata = json.loads(member.read(file.LARGEST_METADATA))
        about = metadata["about"]
        return _Saved(rank_among_several(about), bool(about.get(HAS_FAILED)), int(metadata["duration_ns"]))
    except (*file.DAMAGE, LookupError, TypeError, AttributeError):
        return _Saved()


class Destination:
    """It replaces the earlier profile, unless that is another rank's."""

    def __init__(self, path: Path, rank: int | None) -> None:
        self._given, self._rank = path, rank
        self.path = real(path)
        self._own = neighbours.of_rank(self.path, rank)

    def check(self) -> None:
        check_replaceable(self._given, PROFILE)
        if self._own != self.path:
            check_replaceable(self._own, PROFILE)

    def save(self, recording: Recording) -> Path:
        """Returns the file that was written."""
        self.check()
        with naming(self._given), temporary_beside(self.path) as new:
            new.touch(exist_ok=False)
            for earlier in (self.path, self._own):
                with suppress(OSError):
                    shutil.copymode(earlier, new)
            with locked(self.path):  # first, so that the new file says where the earlier one went
                notes = self._make_room(recording)
            file.save(replace(recording, notes=[*notes, *recording.notes]), new)
            with locked(self.path):
                self.check()
                self._make_room(recording)  # another session may have saved meanwhile
                return self._put(new)

    def _make_room(self, recording: Recording) -> list[str]:
        """Move aside what is worth keeping, and return notes that say where it went."""
        return []

    def _put(self, new: Path) -> Path:
        if self._rank is None:
            return new.replace(self.path)
        # A rank that has the path to itself uses it as given. It gives way once another rank comes.
        other = (_saved(self.path) or _Saved()).rank
        is_anothers = other not in (None, self._rank)
        if is_anothers and not (theirs := neighbours.of_rank(self.path, other)).exists():
            self.path.rename(theirs)
        is_shared = is_anothers or set(neighbours.rank_files(self.path)) - {self._own}
        target = new.replace(self._own if is_shared else self.path)
        for earlier in self._replaced():
            if earlier != target:
                earlier.unlink()
        return target

    def _replaced(self) -> dict[Path, _Saved]:
        """The profiles that a save takes the place of."""
        found = {path: saved for path in (self.path, self._own) if (saved := _saved(path)) is not None}
        return {
            path: saved
            for path, saved in found.items()
            if self._rank is None or saved.rank in (None, self._rank)
        }


class SessionDestination(Destination):
    """A session saves whatever became of its code, so it keeps an earlier run that may be worth more."""

    def __init__(self, path: Path, rank: int | None, tell: Callable[[str], None]) -> None:
        super().__init__(path, rank)
        self._tell = tell
        self._keeper = Keeper(self.path)
        self._at_start: list[list[int] | None] = []
        self._about: dict[str, Any] = {}

    def begin(self, sources: bool) -> Journal:
        """Before the session's clock starts."""
        self.check()
        self._at_start = [fingerprint(path) for path in (self.path, self._own)]
        self._clear_journals(self._own, list(self._replaced()))
        return Journal(self._own, sources, self._about, like=self._own if self._own.exists() else self.path)

    def _clear_journals(self, target: Path, earlier: list[Path]) -> None:
        # Where this fails, they stay where they are, and the new journal takes another name.
        with suppress(OSError):
            ended = [journal for journal in journals_of(target) if _has_ended(journal)]
            times = {one: one.stat().st_mtime_ns for one in (*earlier, *ended)}
            if times and self._rank is not None:
                self._about[REPLACES_NS] = max(times.values())
            for journal in sorted(ended, key=times.__getitem__):
                with locked(self.path):
                    if journal.stat().st_mtime_ns == times[journal]:  # or another session has the name now
                        self._tell(self._keeper.keep(journal, CRASHED, self._rank))

    def about(self, has_failed: bool) -> dict[str, Any]:
        """What later runs and `load` need to know of this one."""
        return self._about | ({HAS_FAILED: True} if has_failed else {})

    def save(self, recording: Recording) -> Path:
        try:
            return super().save(recording)
        except FileExistsError as error:
            path = self._save_as_new(recording, self.path.with_suffix(file.SUFFIX))
            self._tell(f"The profile was saved as {path.name} ({error}).")
            return path

    def _save_as_new(self, recording: Recording, first_choice: Path) -> Path:
        for path in neighbours.numbered(first_choice):
            with naming(path), suppress(FileExistsError):
                path.touch(exist_ok=False)  # takes the name, even from jobs that end at the same moment
                break
        try:
            file.save(recording, path)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return path

    def _make_room(self, recording: Recording) -> list[str]:
        notes: list[str] = []
        for path, saved in self._replaced().items():
            if (
                recording.about.get(HAS_FAILED)
                or saved.duration_ns - recording.duration_ns > max(recording.duration_ns, _MUCH_SHORTER_NS)
                or saved.rank != self._rank
                or fingerprint(path) not in self._at_start
            ):
                notes.insert(0, self._keeper.keep(path, FAILED if saved.has_failed else EARLIER, saved.rank))
                self._tell(notes[0])
        return notes


class NewDestination(SessionDestination):
    """The first of `train.gpuprof`, `train-2.gpuprof` and so on that is free when the session ends."""

    def check(self) -> None:
        check_writable(self._free())

    def _free(self) -> Path:
        return next(path for path in neighbours.numbered(self._given) if not os.path.lexists(path))

    def begin(self, sources: bool) -> Journal:
        self.check()
        target = neighbours.of_rank(self._free(), self._rank)
        self._clear_journals(target, [])
        return Journal(target, sources, self._about, like=None)

    def save(self, recording: Recording) -> Path:
        return self._save_as_new(recording, self._given)


def _has_ended(journal: Path) -> bool:
    try:
        return not Journalled(journal).is_being_written()
    except ValueError:  # damaged, or a later release's
        return True

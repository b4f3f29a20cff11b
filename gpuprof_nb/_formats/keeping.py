"""Earlier runs that are moved out of a new one's way, and the bound on their number."""

import time
from contextlib import suppress
from pathlib import Path

from gpuprof_nb._formats.journal.frames import is_journal
from gpuprof_nb._formats.neighbours import kept_names
from gpuprof_nb._formats.replacing import PROFILE, holds

EARLIER, FAILED, CRASHED = "earlier", "failed", "crashed"
_WORDS = {
    EARLIER: "The earlier profile",
    FAILED: "The profile of an earlier run that failed",
    CRASHED: "The journal of an earlier run that was not saved",
}


class Keeper:
    """For one run. The caller holds the path's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._since_ns = time.time_ns()
        self._moved: set[Path] = set()

    def keep(self, file: Path, outcome: str, rank: int | None) -> str:
        """Move `file` to a name of its own, and return a note that tells it."""
        kept = file.rename(self._names(outcome, rank)[1])
        self._moved.add(kept)
        self._prune(outcome, rank)
        others = [one.name for kind in _WORDS for one in self._kept(kind, rank) if one != kept]
        also = f" Also kept: {', '.join(others)}." if others else ""
        return f"{_WORDS[outcome]} is kept as {kept.name}.{also}"

    def _names(self, outcome: str, rank: int | None) -> tuple[list[Path], Path]:
        ending = f".rank{rank}" * (rank is not None) + ".gpuprof" + ".journal" * (outcome == CRASHED)
        return kept_names(self._path, outcome, ending)

    def _kept(self, outcome: str, rank: int | None) -> list[Path]:
        """A file of the user's may have such a name too."""
        files, _ = self._names(outcome, rank)
        return [one for one in files if (is_journal(one) if outcome == CRASHED else holds(one, PROFILE))]

    def _prune(self, outcome: str, rank: int | None) -> None:
        """The newest and the largest stay, and so do those of sessions that ran beside this one."""
        with suppress(OSError):  # one that is left over does no harm
            found = {one: one.stat() for one in self._kept(outcome, rank)}
            largest = max(found, key=lambda one: found[one].st_size, default=None)
            for one in found.keys() - self._moved - {largest}:
                if found[one].st_mtime_ns < self._since_ns:
                    one.unlink()

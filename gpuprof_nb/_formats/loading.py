"""Choosing the reader for a path."""

import os
from dataclasses import replace
from pathlib import Path

from gpuprof_nb._formats import file
from gpuprof_nb._formats.journal.frames import is_journal, journal_of
from gpuprof_nb._formats.journal.reader import Journalled
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._model.tables import Recording


def load_any(path: str | os.PathLike[str]) -> Recording:
    found = expanded(path)
    if os.fspath(path) and is_journal(journal_of(found)):
        try:
            if (recovered := _recovered(found)) is not None:
                return recovered
        except ValueError as error:
            if not found.is_file():
                raise
            return _with_note(_read(found), f"This may be an earlier run's profile: {error}.")
    if not os.fspath(path) or not found.exists():  # Path("") is the current folder
        raise FileNotFoundError(f"there is no file or folder {os.fspath(path)!r}")
    return _read(found)


def _recovered(path: Path) -> Recording | None:
    """What a session had recorded for that path when its process ended."""
    journal = Journalled(journal_of(path))
    if journal.is_being_written() or not journal.follows(path):
        return None
    if not path.is_file():
        return journal.recording()
    note = f"The earlier {path.name} is intact. To load that one, rename or delete {journal.path.name}."
    return _with_note(journal.recording(), note)


def _with_note(recording: Recording, note: str) -> Recording:
    return replace(recording, notes=[*recording.notes, note])


def _read(path: Path) -> Recording:
    if is_journal(path):
        return Journalled(path).recording()
    if path.is_file() and (path.name.lower().endswith(file.SUFFIX) or file.starts_as_zip(path)):
        return file.load(path)
    from gpuprof_nb._formats.imports import read  # only traces need its libraries

    return read(path)

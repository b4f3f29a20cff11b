"""Choosing the reader for a path."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuprof_nb._formats import file
from gpuprof_nb._formats.journal.frames import is_journal, journal_of
from gpuprof_nb._formats.journal.reader import Journalled
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._processes.ranks.folder import read_ranks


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
        if not found.exists():
            raise FileNotFoundError(
                f"there is no file {os.fspath(path)!r} yet, as its session is still running; "
                f"load {journal_of(found).name} for the run so far"
            )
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
    if path.is_dir():
        return _read_folder(path)
    return read_trace(path)


def read_trace(path: Path) -> Recording:
    """Another profiler's file, or a folder of them."""
    from gpuprof_nb._importers import files_in, read  # only traces need its libraries

    groups, are_ranks = files_in(path) if path.is_dir() else ([[path]], False)
    return read_ranks(path, [file for (file,) in groups], read_trace) if are_ranks else read(*groups)


def _read_folder(folder: Path) -> Recording:
    """A rank that crashed has only its journal. A lone saved profile gives way to traces beside it."""
    from gpuprof_nb import _importers

    names = {path.name.removesuffix(".journal") for path in folder.iterdir() if path.is_file()}
    ours = [folder / n for n in sorted(names) if n.lower().endswith(file.SUFFIX) and not n.startswith(".")]
    if not ours:
        return read_trace(folder)
    readers = [partial(read_ranks, folder, ours, load_any), partial(read_trace, folder)]
    first, second = readers if len(ours) > 1 else reversed(readers)
    try:
        return first()
    except _importers.NoTraceError:
        return second()
    except ValueError:
        if len(ours) > 1:
            with suppress(ValueError):
                return second()
        raise

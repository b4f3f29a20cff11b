"""Choosing the reader for a path."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuprof_nb._api.jobs import stale_files
from gpuprof_nb._formats import file, neighbours
from gpuprof_nb._formats.journal.frames import is_journal, journals_of
from gpuprof_nb._formats.journal.reader import Journalled
from gpuprof_nb._formats.writing import expanded, real
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.units import format_names
from gpuprof_nb._processes.ranks.folder import read_ranks


def load_any(path: str | os.PathLike[str]) -> Recording:
    found = expanded(path)
    if not os.fspath(path) or not has_data(found):  # Path("") is the current folder
        raise FileNotFoundError(f"there is no file or folder {os.fspath(path)!r}")
    if found.is_dir():
        return _read_folder(found)
    shared = real(found)
    if ranks := neighbours.rank_files(shared):
        return _read_job(found, [shared] * (shared.exists() or bool(journals_of(shared))) + ranks)
    return _read_latest(found)


def has_data(path: Path) -> bool:
    return path.exists() or bool(journals_of(path) or neighbours.rank_files(real(path)))


def _read_latest(path: Path) -> Recording:
    """The file, or what a later session had recorded for it when its process ended."""
    journals = sorted(journals_of(path), key=os.path.getmtime, reverse=True)
    failure = None
    for journal in journals:
        try:
            if (recovered := _recovered(Journalled(journal), path)) is not None:
                others = [other.name for other in journals if other != journal]
                note = f"Other sessions with this path have their own journals: {', '.join(others)}."
                return _with_note(recovered, note) if others else recovered
        except ValueError as error:
            failure = error
    if failure is not None:
        if not path.is_file():
            raise failure
        return _with_note(_read(path), f"This may be an earlier run's profile: {failure}.")
    if journals and not path.exists():
        raise _StillRunningError(
            f"there is no file {os.fspath(path)!r} yet, as its session is still running; "
            f"load {journals[0].name} for the run so far"
        )
    return _read(path)


class _StillRunningError(FileNotFoundError):
    pass


def _recovered(journal: Journalled, path: Path) -> Recording | None:
    if journal.is_being_written() or not journal.follows(path):
        return None
    if not path.is_file():
        return journal.recording()
    note = f"The earlier {path.name} is intact. To load that one, rename or delete {journal.path.name}."
    return _with_note(journal.recording(), note)


def _read_job(place: Path, paths: list[Path]) -> Recording:
    """A rank that crashed has only its journal. One that is still running is missing."""
    found, running = {}, []
    for path in paths:
        try:
            found[path] = _read_latest(path)
        except _StillRunningError as error:
            running.append(error)
    if not found:
        raise running[0]
    stale = stale_files(found)
    job = read_ranks(place, [path for path in found if path not in stale], found.__getitem__)
    if not stale:
        return job
    names = format_names(sorted(path.name for path in stale))
    return _with_note(job, f"Left out, as part of an earlier run: {names}.")


def _with_note(recording: Recording, note: str) -> Recording:
    return replace(recording, notes=[*recording.notes, note])


def _read(path: Path) -> Recording:
    if is_journal(path):
        return Journalled(path).recording()
    if path.is_file() and (path.name.lower().endswith(file.SUFFIX) or file.starts_as_zip(path)):
        return file.load(path)
    return read_trace(path)


def read_trace(path: Path) -> Recording:
    """Another profiler's file, or a folder of them."""
    from gpuprof_nb._importers import files_in, read, read_each  # only traces need its libraries

    groups, are_ranks = files_in(path) if path.is_dir() else ([[path]], False)
    if not are_ranks:
        return read(*groups)
    found = read_each([file for (file,) in groups])
    return read_ranks(path, list(found), found.__getitem__)


def _read_folder(folder: Path) -> Recording:
    """A lone saved profile gives way to traces beside it."""
    from gpuprof_nb import _importers

    ours = neighbours.profiles_in(folder)
    if not ours:
        return read_trace(folder)
    readers = [partial(_read_job, folder, ours), partial(read_trace, folder)]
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

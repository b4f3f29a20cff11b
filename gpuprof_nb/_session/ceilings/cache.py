"""Measured ceilings, on disk and for the life of the process."""

import json
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from gpuprof_nb._model.ceilings import Ceilings, read_ceilings

_METHOD = 1  # raise it when a change to the measuring kernels makes earlier figures wrong
_LARGEST_FILE = 10_000
# By file: what could not be written there, and why.
_unwritten: dict[Path, tuple[Ceilings, str]] = {}


def _file(key: str) -> Path:
    return user_cache_path("gpuprof_nb") / f"ceilings-{_METHOD}-{key}.json"


def read(key: str) -> Ceilings | None:
    """A damaged file counts as none, and the next measurement replaces it."""
    file = _file(key)
    if file in _unwritten:
        return _unwritten[file][0]
    try:
        with file.open("rb") as opened:
            return read_ceilings(json.loads(opened.read(_LARGEST_FILE)))
    except (OSError, ValueError, RecursionError):
        return None


def write(key: str, ceilings: Ceilings) -> None:
    file = _file(key)
    _unwritten.pop(file, None)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as private:  # others may be reading it
            fresh = Path(private, file.name)
            fresh.write_text(json.dumps(ceilings._asdict(), indent=1))
            fresh.replace(file)
    except OSError as error:
        _unwritten[file] = ceilings, f"{file.parent} ({error.strerror})"


def why_unwritten(key: str) -> str | None:
    """The folder, and the system's reason."""
    return _unwritten.get(_file(key), (None, None))[1]

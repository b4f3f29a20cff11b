"""Choosing the reader for a path."""

import os

from gpuprof_nb._formats import file
from gpuprof_nb._formats.writing import expanded
from gpuprof_nb._model.tables import Recording


def load_any(path: str | os.PathLike[str]) -> Recording:
    found = expanded(path)
    if not os.fspath(path) or not found.exists():  # Path("") is the current folder
        raise FileNotFoundError(f"there is no file or folder {os.fspath(path)!r}")
    if found.is_file() and (found.name.lower().endswith(file.SUFFIX) or file.starts_as_zip(found)):
        return file.load(found)
    from gpuprof_nb._formats.imports import read  # only traces need its libraries

    return read(found)

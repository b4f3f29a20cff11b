"""Other profilers' files."""

from pathlib import Path

from gpuprof_nb._importers.build import build
from gpuprof_nb._importers.files import read_files
from gpuprof_nb._importers.folders import NoTraceError, files_in
from gpuprof_nb._model.tables import Recording

__all__ = ["NoTraceError", "files_in", "read"]


def read(*groups: list[Path]) -> Recording:
    """The recording in one run's files, grouped as by `files_in`. A ValueError says why there is none."""
    return build(read_files(list(groups)))

"""Other profilers' files: torch.profiler traces and rocprofv3 output."""

from pathlib import Path

from gpuprof_nb._formats.imports.build import build
from gpuprof_nb._formats.imports.files import read_files
from gpuprof_nb._formats.imports.folders import NoTraceError, files_in
from gpuprof_nb._formats.ranks import read_ranks
from gpuprof_nb._model.tables import Recording

__all__ = ["NoTraceError", "read"]


def read(path: Path) -> Recording:
    """The recording in a file, or in a folder of them. A ValueError says why there is none."""
    groups, are_ranks = files_in(path) if path.is_dir() else ([[path]], False)
    if are_ranks:
        return read_ranks(path, [file for (file,) in groups], read)
    return build(read_files(groups))

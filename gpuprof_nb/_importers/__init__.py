"""Other profilers' files."""

from pathlib import Path

from gpuprof_nb._importers.build import build
from gpuprof_nb._importers.cycles import join_cycles
from gpuprof_nb._importers.files import read_files
from gpuprof_nb._importers.folders import NoTraceError, files_in
from gpuprof_nb._importers.torch.in_memory import read_profile
from gpuprof_nb._model.tables import Recording

__all__ = ["NoTraceError", "files_in", "read", "read_each", "read_torch_profile"]


def read(*groups: list[Path]) -> Recording:
    """The recording in one run's files, grouped as by `files_in`. A ValueError says why there is none."""
    return build(read_files(list(groups)))


def read_each(paths: list[Path]) -> dict[Path, Recording]:
    """A recording for each process, under its first file, from files that have clocks of their own."""
    traces = join_cycles({path: read_files([[path]]) for path in paths})
    return {path: build(traces.pop(path)) for path in list(traces)}


def read_torch_profile(profile: object) -> Recording:
    return build(read_profile(profile))

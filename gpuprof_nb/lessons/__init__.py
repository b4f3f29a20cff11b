"""What the teaching notebooks import. `gpuprof lessons DIR` copies those."""

from gpuprof_nb.lessons._checks import check
from gpuprof_nb.lessons._device import build, calibrate, describe, on_gpu, queue
from gpuprof_nb.lessons._pytorch import pytorch

__all__ = ["build", "calibrate", "check", "describe", "on_gpu", "pytorch", "queue"]

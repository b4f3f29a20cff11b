"""Bounded spin-waits on an OpenCL device: the header spin.h, its state, and tasks that use it."""

from gpuprof_nb.lessons._spin_state import HEADER, Counts, State
from gpuprof_nb.lessons._spin_tasks import Tasks

__all__ = ["HEADER", "Counts", "State", "Tasks"]

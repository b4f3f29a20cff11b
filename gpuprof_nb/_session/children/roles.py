"""What a child process is to the profile, and what to call it."""

import multiprocessing
import sys
from contextlib import suppress
from pathlib import PurePath

import psutil

from gpuprof_nb._backends.machine import rank
from gpuprof_nb._processes.children.unrecorded import is_python

_LOADER = "torch.utils.data.dataloader"
_is_fork = _is_forked_loader = False
_parents_rank: int | None = None


def note_fork() -> None:
    global _is_fork, _is_forked_loader, _parents_rank
    _is_fork, _parents_rank, frame = True, rank().get("rank"), sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__") != _LOADER:
        frame = frame.f_back
    _is_forked_loader = frame.f_globals.get("__name__") == _LOADER


def is_loader() -> bool:
    """Whether it is a worker of PyTorch's DataLoader. One that was spawned finds that out later."""
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return _is_forked_loader or getattr(worker, "_worker_info", None) is not None


def _own_rank() -> int | None:
    with suppress(Exception):  # such as `torch.multiprocessing.spawn` gives, with no variable
        if not _is_fork or _parents_rank is None:
            return int(sys.modules["torch.distributed"].get_rank())
    number: int | None = rank().get("rank")
    if _is_fork or number is None:
        return None if number == _parents_rank else number
    with suppress(psutil.Error):  # a rank's own children inherit its variables
        parent = psutil.Process().parent()
        if parent and is_python(parent) and rank(parent.environ()) == rank():
            return None
    return number


def name() -> str | None:
    """Its rank, or else its script. The children of a pool have none, and are numbered."""
    if (number := _own_rank()) is not None:
        return f"rank {number}"
    path = PurePath(*sys.argv[:1])
    if _is_fork or multiprocessing.parent_process() is not None or path.name.startswith("-"):
        return None
    return path.parent.name if path.name == "__main__.py" else path.name

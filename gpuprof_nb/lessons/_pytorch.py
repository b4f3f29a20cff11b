"""PyTorch, which only lesson 8 needs."""

import sys
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from types import ModuleType

from gpuprof_nb.lessons._brief import Brief

_CURE = "This lesson needs PyTorch. Install it from a cell, and run this one again:\n\n    %pip install torch"
_SMALLER = (
    "\n\nThat is a CUDA build of several GB. If you have no NVIDIA GPU, take the much smaller CPU build. "
    "PyTorch's Get Started page gives the command."
)


class NoPyTorch(Brief, ModuleNotFoundError):
    pass


def pytorch() -> ModuleType:
    """The module `torch`. Without it, the error says how to install it."""
    invalidate_caches()  # it may just have been installed
    if find_spec("torch") is None:
        raise NoPyTorch(_CURE + _SMALLER * (sys.platform == "linux"), name="torch")
    return import_module("torch")

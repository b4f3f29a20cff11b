"""Letting a script limit NumPy's threads, although we have imported NumPy before it starts.

Scripts set `OMP_NUM_THREADS` above their imports, since OpenBLAS reads it once, as it loads. The number of
threads changes both the time and the last digits of a result.
"""

import ctypes
import os
import sys
from itertools import product
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_VARIABLES = ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS")  # the first one wins
_LOAD_NUMPY = ("numpy", "pandas", "pyarrow")


def _package(value: object) -> str:
    if isinstance(value, ModuleType):
        return str(object.__getattribute__(value, "__dict__").get("__name__")).partition(".")[0]
    owner = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
    return str(getattr(owner, "__module__", None)).partition(".")[0]


def _has_imported_numpy(earlier: set[str]) -> bool:
    """Whether the script holds anything of NumPy's, or has imported a module that does."""
    new = (module for name, module in sys.modules.copy().items() if name not in earlier)
    return any(
        _package(value) in _LOAD_NUMPY
        for module in new
        if isinstance(module, ModuleType) and _package(module) not in ("gpuprof_nb", *_LOAD_NUMPY)
        for value in list(object.__getattribute__(module, "__dict__").values())
    )


def _set_threads(count: int) -> None:
    from numpy.linalg import _umath_linalg

    library = ctypes.CDLL(_umath_linalg.__file__)  # which finds the symbols of what it links to
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for prefix, suffix in product(("", "scipy_"), ("", "64_")):
        if setter := getattr(library, f"{prefix}openblas_set_num_threads{suffix}", None):
            setter(min(count, cores))


def follow_environment() -> None:
    """Call it just before the script starts."""
    putenv, earlier = os.putenv, sys.modules.keys() - {"__main__"}

    def put_and_follow(name: Any, value: Any, /) -> None:
        putenv(name, value)
        if os.fsdecode(name) in _VARIABLES and not _has_imported_numpy(earlier):
            values = {**os.environ, os.fsdecode(name): os.fsdecode(value)}
            asked = (values.get(variable, "") for variable in _VARIABLES)
            if count := next((int(text) for text in asked if text.isdecimal() and int(text)), 0):
                _set_threads(count)

    os.putenv = put_and_follow  # which `os.environ` calls

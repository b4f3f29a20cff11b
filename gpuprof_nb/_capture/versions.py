"""The versions of what a profile was recorded with."""

import platform
import sys
from functools import cache

__version__ = "0.1.0"
_LIBRARIES = ("numpy", "pandas", "pyopencl", "torch", "cupy", "jax", "numba", "triton")


@cache
def _own() -> dict[str, str]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return {"gpuprof_nb": __version__, "python": platform.python_version(), "system": system}


def versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return _own() | {name: str(number) for name, number in loaded.items() if number}

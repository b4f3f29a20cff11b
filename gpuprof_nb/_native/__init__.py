"""All the C, as one library that is built with the package. It uses no Python headers."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from gpuprof_nb._native.sources import FOLDER, library_path


@cache
def library() -> ctypes.CDLL:
    if not (path := library_path()).exists():
        raise ImportError(
            "gpuprof_nb is not installed, or its C code has changed since it was. "
            f"Run: pip install -e {FOLDER.parents[1]}"
        )
    return ctypes.CDLL(str(path))


@cache
def function(name: str, returns: Any, *takes: Any, is_quick: bool = False) -> Callable[..., Any]:
    """A quick one keeps the GIL, since getting it back from a busy thread takes 5 ms."""
    prototype = (ctypes.PYFUNCTYPE if is_quick else ctypes.CFUNCTYPE)(returns, *takes)
    return prototype((name, library()))


def keys(name: str) -> Callable[[int], bytes | None]:
    """What repeats from row to row, by number. See `core/containers.h`."""
    owner = ctypes.addressof(ctypes.c_char.in_dll(library(), name))
    read = function(
        "core_key", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, is_quick=True
    )

    def key(number: int) -> bytes | None:
        size = ctypes.c_size_t()
        address = read(owner, number, ctypes.byref(size))
        return ctypes.string_at(address, size.value) if address else None

    return key

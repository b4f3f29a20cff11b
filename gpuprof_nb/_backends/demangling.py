"""C++ names of kernels, as they were written."""

import ctypes
import sys
from functools import cache


@cache
def demangled(name: bytes) -> str:
    # Unasked, it would take a kernel called `f` for the type `float`.
    if name.startswith(b"_Z") and sys.platform == "linux":
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]  # pyarrow has loaded it
        demangle.restype = ctypes.c_void_p
        if address := demangle(name, None, None, None):
            name = ctypes.string_at(address)
            ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return name.decode(errors="replace")

"""Finding where this PyTorch keeps what `_native/torch/operators.c` reads.

Each field is found or checked by a known value in it, so a new PyTorch needs no change unless it hides one.
"""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._native import function

_ADD, _ADD_FOR_THREAD, _REMOVE, _NAME = (
    "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
    "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE",
    "_ZN2at14removeCallbackEm",
    "_ZNK2at14RecordFunction4nameEv",
)
_SIZES, _ELEMENTS, _INT16, _USER_SCOPE, _ITEM = (3, 5, 7), 105, 2, 7, 0x5EED
_VALUES = (1.5, 11, True, [_ITEM])
# In words: in a `RecordFunction`, from its start and from its inputs; in a tensor, from its sizes.
_THREAD, _SCOPE, _SEQUENCE, _FORWARD_THREAD, _NUMEL, _DTYPE = 11, 12, -1, 12, 12, 13


def _words(address: int, count: int) -> tuple[int, ...]:
    """Zeros where nothing is mapped."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        found = os.pread(memory, 8 * count, address)
    except (OSError, OverflowError):
        found = b""
    finally:
        os.close(memory)
    return struct.unpack(f"={count}q", found.ljust(8 * count, b"\0"))


def _offsets(call: int, tensor: int) -> list[int]:
    in_call, in_tensor = _words(call, 64), _words(tensor, 40)
    inputs = [(size, _words(start, 1)) for start, size in pairwise(in_call[:40])].index(
        (1 + len(_VALUES), (tensor,))
    )
    values = _words(in_call[inputs], 2 * (1 + len(_VALUES)))
    items = [_words(word, 1) for word in _words(values[-2], 6)].index((_ITEM,))
    sizes = [in_tensor[at : at + 4] for at in range(20)].index((len(_SIZES), *_SIZES))
    found = (
        *(in_call[_SCOPE] & 0xFF, in_call[inputs + _SEQUENCE], in_call[inputs + _FORWARD_THREAD]),
        *(in_tensor[sizes + _NUMEL], in_tensor[sizes + _DTYPE] & 0xFFFF),
    )
    if found != (_USER_SCOPE, -1, 0, _ELEMENTS, _INT16):
        raise ValueError(found)
    words = (_THREAD, inputs + _SEQUENCE, inputs, inputs + _FORWARD_THREAD, sizes, sizes + _DTYPE, items)
    return [*(8 * word for word in words), *(tag & 0xFFFFFFFF for tag in values[1::2])]


def _probe(torch: Any, library: ctypes.CDLL) -> list[int]:
    tensor, offsets = torch.empty(_SIZES, dtype=torch.int16, device="meta"), []

    def look(context: int, call: int) -> int:
        ctypes.c_void_p.from_address(context).value = None
        with suppress(ValueError, OSError):
            offsets.append(_offsets(call, tensor._cdata))
        return context

    start, autograd = ctypes.CFUNCTYPE(*[ctypes.c_void_p] * 3)(look), torch._C._autograd
    probe = function("torch_probe", ctypes.c_uint64, ctypes.c_void_p, ctypes.c_void_p)
    handle = probe(library[_ADD_FOR_THREAD], start)
    try:
        call = autograd._record_function_with_args_enter("gpuprof", tensor, *_VALUES)
        autograd._record_function_with_args_exit(call)
    finally:
        library[_REMOVE](ctypes.c_uint64(handle))
    return offsets[0]


@cache
def layout(torch: Any) -> list[int]:
    """The fields of `struct torch`."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UnavailableError("that needs Linux on x86-64.")
    try:
        library = ctypes.CDLL(torch._C.__file__)
        functions = [
            ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in (_ADD, _REMOVE, _NAME)
        ]
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return functions + _probe(torch, library)
    except (AttributeError, IndexError, RuntimeError, TypeError) as error:
        raise UnavailableError(
            f"PyTorch {torch.__version__} keeps them in a way that is not known."
        ) from error

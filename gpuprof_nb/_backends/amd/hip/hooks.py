"""Putting the hooks of `_native/hip` into hip-python, and noticing the calls that get past them."""

import ctypes
import re
import sys
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_void_p, py_object
from functools import cache, wraps
from types import ModuleType
from typing import Any

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._capture.patching import Patches
from gpuprof_nb._native import function

Function = Callable[..., Any]
# Those with no hook have their streams in lists of structures, or are newer than the hooks.
ENQUEUES = re.compile(r"hip(?!\w*Node)\w*(Launch|Memcpy|Memset|Prefetch)\w*")
_AddressOf = ctypes.PYFUNCTYPE(c_void_p, c_char_p, c_int)
_signature_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def functions_of(module: ModuleType) -> dict[str, Function]:
    return {
        name: value
        for name, value in vars(module).items()
        if name.startswith(("hip", "nccl")) and callable(value) and not isinstance(value, type)
    }


def c_functions_of(module: ModuleType) -> dict[str, tuple[str, int]]:
    """The signature and address of each C function that the module calls. Cython lists them in capsules."""
    package, _, name = module.__name__.rpartition(".")
    beneath = sys.modules.get(f"{package}.cy{name}") or sys.modules[f"{package}.c{name}"]
    return {
        name: ((signature := _signature_of(capsule)).decode(), _pointer_in(capsule, signature))
        for name, capsule in beneath.__pyx_capi__.items()
    }


@cache
def prepare(module: ModuleType) -> frozenset[str]:
    """Finds the places for the hooks. Gives the functions that should have one, and cannot."""
    beneath, wanted = c_functions_of(module), set(filter(ENQUEUES.fullmatch, functions_of(module)))

    def address_of(name: bytes, parameters: int) -> int | None:
        if name.decode() not in beneath:
            return None
        wanted.add(name.decode())
        signature, address = beneath[name.decode()]
        return address if parameters == signature.count(",") + ("(void)" not in signature) else None

    inside = ctypes.CDLL(module.__file__)[f"PyInit_{module.__name__.rpartition('.')[2]}"]
    function("hip_attach", None, c_void_p, _AddressOf, is_quick=True)(inside, _AddressOf(address_of))
    is_hooked = function("hip_is_hooked", c_bool, c_char_p, is_quick=True)
    unhooked = frozenset(name for name in wanted if not is_hooked(name.encode()))
    if unhooked == wanted:
        raise UnavailableError("the calls of this release cannot be redirected.")
    return unhooked


def redirect(is_on: bool) -> None:
    function("hip_redirect", None, c_bool, is_quick=True)(is_on)


def notice_calls(patches: Patches, functions: dict[str, Function], tell: Callable[[str, Any], None]) -> None:
    """`tell` gets the name and the result of each call."""

    def wrap(name: str, original: Function) -> Function:
        @wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            tell(name, result := original(*args, **kwargs))
            return result

        return call

    patches.replace_functions([(original, wrap(name, original)) for name, original in functions.items()])

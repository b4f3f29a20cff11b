"""Looking at an object without asking it, since any attribute, hash or comparison may be the user's code."""

import ctypes
import sys
from collections.abc import Iterator
from types import FrameType, MemberDescriptorType, ModuleType
from typing import Any

_OF_TYPES = vars(type)
_OPTIMIZED = 1
_get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def of_type(kind: type, name: str) -> Any:
    """Past any metaclass."""
    return _OF_TYPES[name].__get__(kind)


def is_kind(kind: type, base: object) -> bool:
    return id(base) in map(id, of_type(kind, "__mro__"))


def field(base: type, name: str, owner: object) -> Any:
    """As `base` defines it, whatever a subclass has put in its place."""
    return getattr(base, name).__get__(owner)


def dict_of(owner: object) -> dict[Any, Any]:
    return _get_dict(id(owner), None) if of_type(type(owner), "__dictoffset__") else {}


def named(entries: dict[Any, Any]) -> dict[str, Any]:
    """A copy, in which it is safe to look a name up."""
    return {name: value for name, value in list(dict.items(entries)) if type(name) is str}


def loaded(module: str, name: str) -> Any:
    """None unless that module has been imported. A lazy one stays unloaded."""
    found = sys.modules.get(module)
    return dict.get(vars(found) if type(found) is ModuleType else dict_of(found), name)


def module_name(kind: type) -> str:
    try:
        name = of_type(kind, "__module__")
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def descriptors(kind: type, of: type = MemberDescriptorType) -> Iterator[tuple[str, Any]]:
    """Those that are written in C. By default, slots."""
    for base in of_type(kind, "__mro__"):
        for name, value in list(of_type(base, "__dict__").items()):
            if type(value) is of and type(name) is str:
                yield name, value


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Of a function. Before Python 3.13 asking leaves a copy on the frame, which would keep them alive."""
    if not (code := frame.f_code).co_flags & _OPTIMIZED:
        return {}
    kept = frame.f_locals
    found = named(kept if type(kept) is dict else dict(kept))
    # Unless a debugger or `locals()` has the copy: it is ours, the frame's and this call's.
    if sys.version_info < (3, 13) and frame.f_trace is None and sys.getrefcount(kept) == 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            kept.pop(name, None)
    return found

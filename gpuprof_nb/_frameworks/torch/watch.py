"""Hearing of the calls of PyTorch's functions, unseen by Python. See `_native/torch/watch.c`.

A wrapper or a module's hook would be traced by torch.compile, turn off fast paths, and show in tracebacks.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

from gpuprof_nb._backends.protocols import UnavailableError
from gpuprof_nb._native import function

# It gets the call's first argument, the number of its stack, and the time.
# If it returns an object, that gets `end_ns` as the call ends, and perhaps `has_failed`.
Listener = Callable[[Any, int, int], object]

_FUNCTIONS = (
    *("PyObject_Vectorcall", "Py_IncRef", "Py_DecRef", "PyLong_FromLongLong", "PyObject_SetAttr"),
    *("PyErr_Fetch", "PyErr_Restore"),
)
_NAMES = ("end_ns", "has_failed")
_ever_watched: set[object] = set()
_through_c = cache(partial)


def _watch(watched: object, listener: Listener | None, is_outermost_only: bool = False) -> bool:
    watch = function("torch_watch", ctypes.c_bool, *[ctypes.c_void_p] * 2, ctypes.c_bool, is_quick=True)
    _ever_watched.add(watched)
    return bool(watch(id(watched), listener and id(listener), is_outermost_only))


def hear_inner_calls(is_on: bool) -> None:
    function("torch_hear_inner_calls", None, ctypes.c_bool, is_quick=True)(is_on)


class Watches:
    def __init__(self, set_compiler: Callable[[Any], Any]) -> None:
        self._listeners: dict[object, Listener] = {}
        self._replaced: list[tuple[dict[str, object], str, object]] = []
        fields = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS]
        fields += map(id, (None, True, *_NAMES, set_compiler))
        function("torch_know_python", None, ctypes.c_void_p, is_quick=True)(
            (ctypes.c_int64 * len(fields))(*fields)
        )

    def special_method(self, method: object, listener: Listener, is_outermost_only: bool = False) -> None:
        """One that C calls, such as `__call__`."""
        if not isinstance(method, FunctionType | partial) or not _watch(method, listener, is_outermost_only):
            raise UnavailableError(f"something else has replaced {method!r}.")
        self._listeners[method] = listener

    def function(self, owner: object, name: str, listener: Listener) -> None:
        """Python calls a function of its own directly. A `partial` makes it go through C, with no frame."""
        self.special_method(through_c := _through_c(getattr(owner, name)), listener)
        self._replaced.append((vars(owner), name, vars(owner).get(name)))
        vars(owner)[name] = through_c

    def undo(self) -> None:
        while self._replaced:
            names, name, original = self._replaced.pop()
            names[name] = original
            if original is None:  # it was a method of the owner's class
                del names[name]
        for watched in self._listeners:
            _watch(watched, None)
        self._listeners = {}

"""Regions as NVTX ranges, for a tool such as Nsight. This is the little of an NVTX library that they need."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from functools import cached_property
from typing import Any

CALLBACKS, VERSION_INFO, VERSION = 1, 3, 3
CORE, START, END = 1, 5, 7
SIZES = {CORE: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}  # of each module's table
_TABLE_OF = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))
_SET_VERSION, _EXPORT_OF = CFUNCTYPE(None, c_uint32), CFUNCTYPE(c_void_p, c_uint32)


class Callbacks(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("GetModuleFunctionTable", _TABLE_OF))


class VersionInfo(ctypes.Structure):
    _fields_ = (
        *(("struct_size", c_size_t), ("version", c_uint32), ("reserved0", c_uint32)),
        ("SetInjectionNvtxVersion", _SET_VERSION),
    )


class Sender:
    """Its ranges have a start and an end, since tasks and generators leave regions in any order."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._open: defaultdict[Hashable, list[int]] = defaultdict(list)
        # The tool may keep a pointer to any of these.
        self._slots = {module: (c_void_p * size)() for module, size in SIZES.items()}
        self._tables = {
            module: (c_void_p * (len(slots) + 1))(
                None, *(ctypes.addressof(slots) + at * ctypes.sizeof(c_void_p) for at in range(1, len(slots)))
            )
            for module, slots in self._slots.items()
        }
        self._exports = {
            CALLBACKS: Callbacks(ctypes.sizeof(Callbacks), _TABLE_OF(self._table_of)),
            VERSION_INFO: VersionInfo(ctypes.sizeof(VersionInfo), VERSION, 0, _SET_VERSION(lambda _: None)),
        }
        self._export_of = _EXPORT_OF(
            lambda own: ctypes.addressof(self._exports[own]) if own in self._exports else None
        )

    def _table_of(self, module: int, table: Any, size: Any) -> bool:
        if module in SIZES and table:
            table[0] = ctypes.addressof(self._tables[module])
        if module in SIZES and size:
            size[0] = SIZES[module]
        return module in SIZES

    @cached_property
    def _functions(self) -> tuple[Callable[[bytes], int], Callable[[int], None]] | None:
        with suppress(OSError, AttributeError):
            is_attached = ctypes.CDLL(self._path).InitializeInjectionNvtx2(self._export_of)
            if is_attached and (start := self._slots[CORE][START]) and (end := self._slots[CORE][END]):
                return CFUNCTYPE(c_uint64, ctypes.c_char_p)(start), CFUNCTYPE(None, c_uint64)(end)
        return None

    def start(self, key: Hashable, name: str) -> None:
        if functions := self._functions:
            self._open[key].append(functions[0](name.encode(errors="replace")))

    def end(self, key: Hashable) -> None:
        if (ids := self._open.get(key)) and (functions := self._functions):
            functions[1](ids.pop())
            if not ids:
                del self._open[key]

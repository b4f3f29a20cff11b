"""Operators and collectives, as `_native/torch/operators.c` records them."""

import ctypes
import struct
from functools import cache
from typing import Any

import numpy as np

from gpuprof_nb._frameworks.torch.layout import layout
from gpuprof_nb._model.operator_work import OperatorWork, operator_work
from gpuprof_nb._native import function, keys

# In the order of `c10::ScalarType`.
_DTYPES = (
    "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8 quint8 "
    "qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 bits16 float8_e5m2 float8_e4m3fn "
    "float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64"
)
_TYPES = dict(enumerate(_DTYPES.split())) | {-2: "Scalar", -3: "ScalarList", -4: "TensorList"}
_COLUMNS = "thread stack key start_ns end_ns sequence own_thread forward_thread is_collective"
ROW = np.dtype([(name, np.int64) for name in _COLUMNS.split()])


class Operators:
    def __init__(self, torch: Any) -> None:
        fields = layout(torch)
        self._fields = (ctypes.c_int64 * len(fields))(*fields)
        self._handles: dict[bool, int] = {}
        self._key_of = keys("torch_keys")
        self.described = cache(self._describe)
        self.stop()
        self._observe(operators=False, is_on=True)

    def stop(self) -> None:
        for operators in (False, True):
            self._observe(operators, is_on=False)
        function("torch_know_layout", None, ctypes.c_void_p, is_quick=True)(self._fields)

    def record(self, is_on: bool) -> None:
        """Collectives are recorded in any case."""
        self._observe(operators=True, is_on=is_on)

    def make_room(self, count: int) -> None:
        function("torch_make_room", None, ctypes.c_int64, is_quick=True)(count)

    def full_ns(self) -> int:
        """When the room ran out, or 0."""
        return int(function("torch_full_ns", ctypes.c_int64, is_quick=True)())

    def take(self) -> np.ndarray:
        size = ctypes.c_size_t()
        address = function("torch_take", ctypes.c_void_p, ctypes.c_void_p, is_quick=True)(ctypes.byref(size))
        return np.frombuffer(ctypes.string_at(address or 0, size.value), ROW)

    def _observe(self, operators: bool, is_on: bool) -> None:
        if is_on and operators not in self._handles:
            observe = function("torch_observe", ctypes.c_uint64, ctypes.c_bool, is_quick=True)
            self._handles[operators] = observe(operators)
        elif not is_on and operators in self._handles:
            function("torch_unobserve", None, ctypes.c_uint64, is_quick=True)(self._handles.pop(operators))

    def _describe(self, number: int) -> tuple[str, OperatorWork]:
        key = self._key_of(number) or b""
        (count,) = struct.unpack_from("=q", key)
        words = list(struct.unpack_from(f"={count}q", key, 8))
        name, shapes, types, values = key[8 * (1 + count) :].decode(errors="replace"), [], [], []
        while words:
            kind, size, *words = words
            numbers, words = words[:size], words[size:]
            types.append(_TYPES.get(kind, ""))
            shapes.append(numbers if kind >= 0 and (kind in _TYPES or numbers != [0]) else [])
            values.append(numbers[0] if types[-1] == "Scalar" and numbers else numbers)
        return name, operator_work(name, shapes, types, values)

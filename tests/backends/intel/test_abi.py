"""Structures and constants, against Level Zero's headers, as the C compiler sees them."""

import ctypes
import subprocess

import pytest

from gpuprof_nb._backends.intel import abi
from gpuprof_nb._backends.intel.decoding import TYPED_VALUE
from tests.backends.intel.building import CC, STAND_INS

STRUCTURES = [kind for name, kind in vars(abi).items() if name.startswith("ze") and name.endswith("_t")]
MEMBERS = {"u4": "ui32", "u8": "ui64", "f4": "fp32", "f8": "fp64", "u1": "b8"}


def complaints(claims):
    source = '#include <stddef.h>\n#include "machine.h"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = [*CC, f"-I{STAND_INS}", "-fsyntax-only", "-xc", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


def layout(structure):
    name = structure.__name__
    yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
    if issubclass(structure, abi.Typed):
        yield "{} == {}".format(*structure.STYPE)
    for field, kind in structure._fields_:
        member = f"(({name} *)0)->{field}"
        yield f"offsetof({name}, {field}) == {getattr(structure, field).offset}"
        yield f"sizeof({member}) == {ctypes.sizeof(kind)}"
        yield f"_Generic({member}, double: 1, default: 0) == {int(kind is ctypes.c_double)}"


@pytest.mark.usefixtures("built")
def test_every_structure_has_the_headers_layout():
    assert len(STRUCTURES) == 16
    assert complaints([claim for structure in STRUCTURES for claim in layout(structure)]) == ""


@pytest.mark.usefixtures("built")
def test_every_constant_has_the_headers_value():
    constants = {name: value for name, value in vars(abi).items() if name.startswith("ZE")}
    constants |= {f"ZE_RESULT_{result.name}": result.value for result in abi.Result}
    assert complaints([f"{name} == {value}" for name, value in constants.items()]) == ""


@pytest.mark.usefixtures("built")
def test_numpy_reads_a_typed_value_where_c_writes_it():
    claims = [f"sizeof(zet_typed_value_t) == {TYPED_VALUE.itemsize}"]
    for name, member in MEMBERS.items():
        kind, offset = TYPED_VALUE.fields[name]
        claims.append(f"offsetof(zet_typed_value_t, value.{member}) == {offset}")
        claims.append(f"sizeof(((zet_value_t *)0)->{member}) == {kind.itemsize}")
    assert complaints(claims) == ""


@pytest.mark.usefixtures("built")
def test_a_wrong_layout_is_caught():
    class zes_mem_state_t(ctypes.Structure):
        _fields_ = (*abi.zes_mem_state_t._fields_[:3], ("size", ctypes.c_uint64), ("free", ctypes.c_uint64))

    assert "offsetof(zes_mem_state_t, size) == 24" in complaints(layout(zes_mem_state_t))

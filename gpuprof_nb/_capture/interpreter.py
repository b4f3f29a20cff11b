"""Showing the C code where this interpreter keeps a thread's frames. See `_native/core/interpreter.h`.

Each field is found by looking for a known value in it, so a new Python needs no change unless it hides one.
"""

import ctypes
import sys
import sysconfig
import threading
from contextvars import Context
from functools import cache
from types import CodeType, FrameType

from gpuprof_nb._capture.points.calls import innermost_region
from gpuprof_nb._native import function

_WORD = ctypes.sizeof(ctypes.c_void_p)
_FUNCTIONS = (
    "Py_IsInitialized",
    "PyGILState_GetThisThreadState",
    "PyInterpreterState_ThreadHead",
    "PyLong_AsLongLong",
)
_TP_DEALLOC, _TP_TRAVERSE = 52, 71
# Before Python 3.13: the offset of a thread's `cframe`.
_CFRAME = 7 * _WORD if sys.version_info < (3, 13) else -1


def _words(address: int, count: int) -> list[int]:
    return (ctypes.c_size_t * count).from_address(address)[:]


def _offset(value: int, words: list[int]) -> int:
    """From Python 3.14 the low bits of some pointers are flags."""
    return _WORD * [word & ~3 for word in words].index(value & ~3)


def _inner(frame: FrameType) -> int:
    """The interpreter's own frame, of which a frame object is only a view."""
    return _words(id(frame), 4)[3]


def _slot(owner: type, number: int) -> int:
    get = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    return _offset(get(owner, number), _words(id(owner), 32))


def _code_offsets() -> list[int]:
    code = _slot.__code__
    code = code.replace(
        co_qualname="not its name", co_firstlineno=0x5EED5EED, co_flags=code.co_flags | 0x1000000
    )
    in_code = _words(id(code), CodeType.__basicsize__ // _WORD)
    objects = (code.co_filename, code.co_qualname, code.co_names, code.co_consts, code.co_linetable)
    numbers = (ctypes.c_int32 * (2 * len(in_code))).from_address(id(code))[:]
    return [
        *(_offset(id(value), in_code) for value in objects),
        *(4 * numbers.index(value) for value in (code.co_firstlineno, code.co_flags)),
        CodeType.__basicsize__,
    ]


def _offsets(context: Context) -> list[int]:
    def from_inside() -> list[int]:
        state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
        holder = state if _CFRAME < 0 else _words(state + _CFRAME, 1)[0]
        frame = sys._getframe()
        own, code = _inner(frame), frame.f_code
        assert frame.f_back is not None
        # Not through `_words`, whose own frame would then be the innermost.
        in_holder = (ctypes.c_size_t * (16 if _CFRAME < 0 else 2)).from_address(holder)[:]
        in_frame = _words(own, 9)
        first = id(code) + CodeType.__basicsize__
        return [
            *(_CFRAME, _offset(own, in_holder), _offset(id(context), _words(state, 32))),
            ctypes.string_at(state, 240).index(bytes(ctypes.c_ulong(threading.get_ident()))),
            *(_offset(value, in_frame) for value in (id(code), _inner(frame.f_back))),
            _WORD * [first <= word < first + len(code.co_code) for word in in_frame].index(True),
            _offset(id(globals()), in_frame),
            *_code_offsets(),
            *(
                bytes.__basicsize__ - 1,
                tuple.__basicsize__,
                "".__sizeof__() - 1,
                (chr(255) * 2).__sizeof__() - 3,
            ),
            *(_slot(CodeType, _TP_DEALLOC), _slot(Context, _TP_TRAVERSE)),
        ]

    return from_inside()


@cache
def _introduce() -> bool:
    # Without a GIL, frames point into each thread's own copy of the code.
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED") or _WORD != 8:
        return False
    context = Context()
    try:
        offsets = context.run(_offsets, context)
    except ValueError:
        return False
    functions = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS]
    main = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyInterpreterState_Get", ctypes.pythonapi))()
    fields = [*functions, main, *map(id, (None, CodeType, int, float, str, innermost_region)), *offsets]
    function("core_know_interpreter", None, ctypes.c_void_p, is_quick=True)(
        (ctypes.c_int64 * len(fields))(*fields)
    )
    return True


def is_readable() -> bool:
    """Call it before the C code is to read a stack."""
    function("core_know_main", None, ctypes.c_void_p, is_quick=True)(id(vars(sys.modules["__main__"])))
    return _introduce()


def share_frames() -> list[str]:
    """Call it before tracing starts. It gives the note for a profile with commands, if there is one."""
    return (
        []
        if is_readable()
        else ["Commands have no lines or regions: this build of Python cannot be read from C."]
    )


def digest_of(code: CodeType) -> int:
    """Of its names and plain constants, as the key of a frame has it."""
    return (
        int(function("core_digest", ctypes.c_int64, ctypes.py_object, is_quick=True)(code))
        if _introduce()
        else 0
    )

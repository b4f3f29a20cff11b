"""Finding the user's own line behind a library's call."""

import os
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FrameType
from zlib import crc32

Place = tuple[str | None, int | None]

_LIBRARY_ROOTS = tuple({sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep})
# Installed packages, and the code that torch.compile writes.
_LIBRARY_PARTS = (
    f"{os.sep}site-packages{os.sep}",
    f"{os.sep}dist-packages{os.sep}",
    f"{os.sep}torchinductor_",
)
_TYPED_BY_USER = ("<ipython-input", "<stdin", "<python-input", "<console", "<cell")
_TIMED_BODY = ("<timed exec>", "<timed eval>")
_is_users: dict[str, bool] = {}
# What cloudpickle puts in place of a function's file. It can be the user's only while a cluster's session,
# which can find the file again, records this process.
PICKLED = "<dynamic-code>"
pickled_for: set[object] = set()


def pickled_name(code: CodeType) -> str:
    return f"{PICKLED} {code.co_firstlineno} {code.co_qualname} {crc32(' '.join(code.co_names).encode()):x}"


def file_of(frame: FrameType) -> str:
    if (file := frame.f_code.co_filename) != PICKLED:
        return file
    # A script's or a module's function takes `__file__` along, and a cell's has none.
    return own if isinstance(own := frame.f_globals.get("__file__"), str) else pickled_name(frame.f_code)


def _belongs_to_user(file: str, module: str) -> bool:
    if file == "<string>":  # `python -c`, as against a library's generated code
        return module == "__main__"
    if file.startswith("<"):
        return file.startswith(_TYPED_BY_USER)
    return not any(part in file for part in _LIBRARY_PARTS) and not file.startswith(_LIBRARY_ROOTS)


def file_rules() -> tuple[tuple[str, ...], ...]:
    """For C, which cannot see a frame's module: the user's prefixes, then libraries' prefixes and parts."""
    typed = (*_TYPED_BY_USER, "<string>") if sys.argv[:1] == ["-c"] else _TYPED_BY_USER
    return (*typed, PICKLED) if pickled_for else typed, _LIBRARY_ROOTS, _LIBRARY_PARTS


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file == PICKLED:
        module, file = frame.f_globals.get("__name__", ""), file_of(frame)
        is_own = module == "__main__" if file.startswith(PICKLED) else _belongs_to_user(file, module)
        return bool(pickled_for and is_own)
    known = _is_users.get(file)
    if known is None:
        known = _belongs_to_user(file, frame.f_globals.get("__name__", ""))
        if file != "<string>":
            _is_users[file] = known
    return known


def user_place(frame: FrameType | None) -> Place:
    """The file and line of the innermost frame that is the user's, from `frame` outwards."""
    timed_line = lines_below = 0
    while frame is not None:
        code = frame.f_code
        file = code.co_filename
        if _is_users.get(file) is not False and is_users(frame):
            return file_of(frame) if file == PICKLED else file, frame.f_lineno + lines_below
        # `%%time` compiles its body apart, counting lines from the one below the magic.
        if timed_line:
            if code.co_name == "run_cell_magic":
                lines_below, timed_line = lines_below + timed_line, 0
            elif code.co_name == "run_line_magic":
                timed_line = 0
        elif file in _TIMED_BODY and code.co_name == "<module>":
            timed_line = frame.f_lineno
        frame = frame.f_back
    return None, None

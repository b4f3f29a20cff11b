"""Finding the user's own line behind a library's call."""

import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType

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


def _belongs_to_user(file: str, module: str) -> bool:
    if file == "<string>":  # `python -c`, as against a library's generated code
        return module == "__main__"
    if file.startswith("<"):
        return file.startswith(_TYPED_BY_USER)
    return not any(part in file for part in _LIBRARY_PARTS) and not file.startswith(_LIBRARY_ROOTS)


def file_rules() -> tuple[tuple[str, ...], ...]:
    """For C, which cannot see a frame's module: the user's prefixes, then libraries' prefixes and parts."""
    typed = (*_TYPED_BY_USER, "<string>") if sys.argv[:1] == ["-c"] else _TYPED_BY_USER
    return typed, _LIBRARY_ROOTS, _LIBRARY_PARTS


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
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
            return file, frame.f_lineno + lines_below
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

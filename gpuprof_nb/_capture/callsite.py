"""The one rule for which frames are the user's own, and so for the line behind a library's call."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple
from zlib import crc32

Place = tuple[str | None, int | None]

LIBRARY_ROOTS = tuple({sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep})
# Installed packages, another machine's standard library, and the code that torch.compile writes.
_INSTALLED = re.compile(r"(^|/)((site|dist)-packages|lib(64)?/python3[.\d]*t?|torchinductor_[^/]*)/")
_TYPED_BY_USER = ("<ipython-input", "<stdin", "<python-input", "<console", "<cell")
_TIMED_BODY = ("<timed exec>", "<timed eval>")
# Python's own frame around a constructor, and whatever else only starts the user's program.
not_the_users = {"__init__"}
# What cloudpickle puts in place of a function's file. It can be the user's only while a cluster's session,
# which can find the file again, records this process.
PICKLED = "<dynamic-code>"
pickled_for: set[object] = set()


class Frame(NamedTuple):
    file: str
    function: str
    line: int | None
    is_in_main: bool = False


def pickled_name(first_line: int, function: str, names: Iterable[str]) -> str:
    """Stands for the file, and tells the function from others of its name."""
    return f"{PICKLED} {first_line} {function} {crc32(' '.join(names).encode(errors='replace')):x}"


@lru_cache(maxsize=4096)
def is_users_file(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(_TYPED_BY_USER)
    return not _INSTALLED.search(file.replace("\\", "/")) and not file.startswith(LIBRARY_ROOTS)


def is_users(frame: Frame) -> bool:
    if frame.file == "<string>":  # `python -c`, as against a library's generated code
        return frame.is_in_main
    if frame.file.startswith(PICKLED):
        return bool(pickled_for)
    return is_users_file(frame.file) and frame.file not in not_the_users


def place_in(stack: Iterable[Frame]) -> Place:
    """The file and line of the innermost frame that is the user's. The stack comes innermost first."""
    timed_line = lines_below = 0
    for frame in stack:
        if frame.line and is_users(frame):
            return frame.file, frame.line + lines_below
        # `%%time` compiles its body apart, counting lines from the one below the magic.
        if timed_line:
            if frame.function.endswith("run_cell_magic"):
                lines_below, timed_line = lines_below + timed_line, 0
            elif frame.function.endswith("run_line_magic"):
                timed_line = 0
        elif frame.file in _TIMED_BODY and frame.function == "<module>":
            timed_line = frame.line or 0
    return None, None


def stack_from(frame: FrameType | None) -> Iterator[Frame]:
    while frame is not None:
        code = frame.f_code
        if (file := code.co_filename) == PICKLED:
            file = pickled_name(code.co_firstlineno, code.co_qualname, code.co_names)
        yield Frame(file, code.co_qualname, frame.f_lineno, frame.f_globals is vars(sys.modules["__main__"]))
        frame = frame.f_back


def user_place(frame: FrameType | None) -> Place:
    return place_in(stack_from(frame))

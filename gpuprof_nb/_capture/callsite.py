"""The one rule for which frames are the user's own, and so for the line behind a library's call."""

import os
import re
import sysconfig
from functools import lru_cache
from pathlib import Path

LIBRARY_ROOTS = tuple({sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep})
# Installed packages, another machine's standard library, and the code that torch.compile writes.
_INSTALLED = re.compile(r"(^|/)((site|dist)-packages|lib(64)?/python3[.\d]*t?|torchinductor_[^/]*)/")
_TYPED_BY_USER = ("<ipython-input", "<stdin", "<python-input", "<console", "<cell")
_WRAPPERS = tuple(str(Path(__file__).parents[1] / name) + os.sep for name in ("_backends", "_frameworks"))
not_the_users: set[str] = set()  # what only starts the user's program
# What cloudpickle puts in place of a function's file. It can be the user's only while a cluster's session,
# which can find the file again, records this process.
PICKLED = "<dynamic-code>"
pickled_for: set[object] = set()


def pickled_name(first_line: int, function: str, digest: int) -> str:
    """Stands for the file, and tells the function from others of its name."""
    return f"{PICKLED} {first_line} {function} {digest:x}"


@lru_cache(maxsize=4096)
def is_users_file(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(_TYPED_BY_USER)
    return not _INSTALLED.search(file.replace("\\", "/")) and not file.startswith(LIBRARY_ROOTS)


def is_users(file: str, is_in_main: bool) -> bool:
    if file == "<string>":  # `python -c`, as against a library's generated code
        return is_in_main
    if file.startswith(PICKLED):
        return bool(pickled_for)
    return is_users_file(file) and file not in not_the_users


def is_hidden(file: str) -> bool:
    """Python's own frames around a call from C or a constructor, and our wrappers of a vendor's calls."""
    return file in ("<shim>", "__init__") or file.startswith(_WRAPPERS)

"""Paths as they go into a file for others, without the folders that name a user or a project."""

import getpass
import os
import re
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

_NAME = r"""[^\s/\\'"`:;,()<>\[\]]+"""
_PATH = re.compile(
    rf"""(?<=['"])~?/[^'"\n]*(?=['"])|(?<![\w/.~…<*)\]}}])(?:file://)?~?(?:/{_NAME})+/?(?<!\.)"""
)
# The cures in notes name these, and they are alike on every machine.
_OF_THE_SYSTEM = re.compile(r"/(dev|proc|sys|etc|usr|lib|lib64|bin|sbin|opt/(rocm|intel|nvidia)[^/]*)(/|$)")
_ROOTED = re.compile(r"[/\\~]|\.\.|[A-Za-z]:[/\\]|\w+://|(home|Users)/")


@lru_cache(maxsize=1)
def _homes(own: str) -> re.Pattern[str]:
    mine = {own.rstrip("/"), os.path.realpath(own).rstrip("/")} - {""}
    folders = [*map(re.escape, sorted(mine, key=len, reverse=True)), rf"/(?:home|Users)/{_NAME}"]
    return re.compile(rf"(?<![\w.~])(?:{'|'.join(folders)})(?![\w-])")


def without_home(text: str) -> str:
    """
    >>> without_home("load /home/me/data.npy")
    'load ~/data.npy'
    """
    return _homes(os.path.expanduser("~")).sub("~", text) if "/" in text else text  # noqa: PTH111 (never raises)


def _without_user(path: str) -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return re.sub(rf"(?<![^\W_]){re.escape(getpass.getuser())}(?![^\W_])", "user", path)
    return path


def _last_part(found: re.Match[str]) -> str:
    path = found[0]
    if _OF_THE_SYSTEM.match(path):
        return _without_user(path) if path.startswith(("/dev/shm", "/usr")) else path
    folder, _, name = path.rstrip("/").rpartition("/")
    return f"{folder if folder in ('', '~') else '…'}/{_without_user(name)}"


def without_folders(text: str) -> str:
    """
    >>> without_folders("Cannot write /scratch/trial/run.gpuprof or read /dev/kfd.")
    'Cannot write …/run.gpuprof or read /dev/kfd.'
    """
    return _PATH.sub(_last_part, without_home(text)) if "/" in text else text


def shared_file(file: str) -> str:
    """A short digest stands for the folder, so that files stay distinct and all ranks name them alike.

    >>> shared_file("/scratch/trial/train.py"), shared_file("<stdin>")
    ('4f530801/train.py', '<stdin>')
    """
    folder, _, name = file.replace("\\", "/").rpartition("/") if ":\\" in file else file.rpartition("/")
    if not _ROOTED.match(file) and _without_user(folder) == folder:
        return file
    # The user's name stays out of the digest, or guesses at it could be checked.
    return f"{sha256(_without_user(folder).encode(errors='backslashreplace')).hexdigest()[:8]}/{name}"

"""Writing a file so that a failure never costs the earlier one."""

import errno
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# A lock is held for a few renames. One that stays the same for this long was left by a process that died.
_ABANDONED_S = 5.0


def expanded(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as `~draft.csv`, which a shell leaves alone.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real(path: Path) -> Path:
    return Path(os.path.realpath(expanded(path)))  # Path.resolve raises on a loop of links


def _target(path: Path) -> tuple[Path, int | None]:
    """The file that `path` leads to, and its permissions if it exists."""
    target = real(path)
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, f"there is no folder {target.parent}")
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return target, None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder; name a file in it")
    if not stat.S_ISREG(mode):  # renaming over a device or a pipe would destroy it
        raise OSError(errno.EINVAL, "it is not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "the file is read-only")
    return target, stat.S_IMODE(mode)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's own message names the temporary file, or no file at all."""
    try:
        yield
    except OSError as error:
        reason = getattr(error, "reason", None) or error.strerror or error
        named = type(error)(f"cannot write {path}: {reason}")
        named.errno = error.errno
        vars(named)["reason"] = reason  # for an outer block, which knows the user's name for the file
        raise named from None


@contextmanager
def temporary_beside(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".gpuprof-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One process at a time. The lock is a folder, since making one is atomic on every shared file system."""
    lock = path.with_name(f".gpuprof-{zlib.crc32(os.fsencode(path.name)):08x}.lock")
    holder, since = None, 0.0
    while True:
        with suppress(FileExistsError):
            lock.mkdir()
            break
        with suppress(FileNotFoundError):
            if (made_ns := lock.stat().st_mtime_ns) != holder:
                holder, since = made_ns, time.monotonic()
            elif time.monotonic() - since > _ABANDONED_S:
                lock.rmdir()
        time.sleep(0.005)
    try:
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()


def check_writable(path: Path) -> None:
    """Raise the OSError that writing to `path` would, without touching it."""
    with naming(path), temporary_beside(_target(path)[0]) as temporary:
        temporary.touch(exist_ok=False)


@contextmanager
def atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds; if `durable`, once it is on disk."""
    with naming(path):
        target, permissions = _target(path)
        with temporary_beside(target) as temporary:
            with temporary.open("xb") as file:
                if permissions is not None:
                    with suppress(OSError):  # some shared and removable drives have no permissions
                        temporary.chmod(permissions)
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            temporary.replace(target)

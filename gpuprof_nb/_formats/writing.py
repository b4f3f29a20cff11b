"""Writing a file so that a failure never costs the earlier one."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def expanded(path: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as `~draft.csv`, which a shell leaves alone.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _target(path: Path) -> tuple[Path, int | None]:
    """The file that `path` leads to, and its permissions if it exists."""
    target = Path(os.path.realpath(expanded(path)))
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
def _naming(path: Path) -> Iterator[None]:
    """The system's own message names the temporary file, or no file at all."""
    try:
        yield
    except OSError as error:
        named = type(error)(f"cannot write {path}: {error.strerror or error}")
        named.errno = error.errno
        raise named from None


@contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".gpuprof-{os.urandom(8).hex()}.tmp")
    try:
        yield temporary
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: Path) -> None:
    """Raise the OSError that writing to `path` would, without touching it."""
    with _naming(path), _temporary_beside(_target(path)[0]) as temporary:
        temporary.touch(exist_ok=False)


@contextmanager
def atomically(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds; if `durable`, once it is on disk."""
    with _naming(path):
        target, permissions = _target(path)
        with _temporary_beside(target) as temporary:
            with temporary.open("xb") as file:
                if permissions is not None:
                    with suppress(OSError):  # some shared and removable drives have no permissions
                        temporary.chmod(permissions)
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            temporary.replace(target)

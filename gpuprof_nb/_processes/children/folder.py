"""The private folder through which a profile's children send their messages, each as a file.

Unlike a pipe or a socket, it needs no descriptor that a child could close or pass on, and it never makes a
child wait. A message is a checksum, a line of JSON and a batch. Once whole, it is `PID-TOKEN.NUMBER`.
"""

import json
import os
import re
import shutil
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from gpuprof_nb._backends import device_keys
from gpuprof_nb._backends.protocols import UnavailableError

FOLLOWED = "followed"  # it has a file for each process whose device work would be recorded
RECORDING = "recording"  # what that file says of one that has met a known library
_SETTINGS, _CLOSED, _DRAFTS = "settings.json", "closed", "drafts"
_MESSAGE = re.compile(r"(\d{1,9}-[0-9a-f]{8})\.(\d{1,9})")
_LARGEST_MESSAGE = 2**26
_CHECKSUM_BYTES = 4


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _prefix() -> str:
    """Machines and containers may share a temporary folder, but not a clock or the ids of processes."""
    namespace = 0
    with suppress(OSError):
        namespace = Path("/proc/self/ns/pid").stat().st_ino
    return f"gpuprof-children-{device_keys.digest(str(namespace))[:8]}-"


def _remove_if_abandoned(folder: Path) -> bool:
    with suppress(ValueError, psutil.Error):
        if not is_alive(int(folder.name.split("-")[3])):
            shutil.rmtree(folder, ignore_errors=True)
            return True
    return False


@cache
def _remove_what_crashes_left() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix()}*"):
        _remove_if_abandoned(folder)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


class Inbox:
    """The profile's end."""

    def __init__(self, settings: dict[str, Any]) -> None:
        _remove_what_crashes_left()
        self.folder = Path(tempfile.mkdtemp(prefix=f"{_prefix()}{os.getpid()}-")).absolute()
        try:
            for name in (FOLLOWED, _DRAFTS):
                (self.folder / name).mkdir(0o700)
            (self.folder / _SETTINGS).touch(0o600)
            (self.folder / _SETTINGS).write_text(json.dumps(settings))
        except OSError:
            self.remove()
            raise

    def waiting(self) -> tuple[dict[str, set[int]], list[str]]:
        """The numbers of each sender's messages, and the names of what is no message."""
        numbers: dict[str, set[int]] = {}
        others = []
        for name in os.listdir(self.folder):  # noqa: PTH208 (quicker)
            if match := _MESSAGE.fullmatch(name):
                numbers.setdefault(match[1], set()).add(int(match[2]))
            elif name not in (_SETTINGS, FOLLOWED, _DRAFTS) and not name.startswith(_CLOSED):
                others.append(name)
        return numbers, others

    def take(self, sender: str, number: int) -> tuple[dict[str, Any], bytes]:
        path = self.folder / f"{sender}.{number}"
        if not path.is_file() or path.stat().st_size > _LARGEST_MESSAGE:
            raise ValueError("it is no file, or far too large")
        data = path.read_bytes()
        path.unlink()
        if data[:_CHECKSUM_BYTES] != _checksum(memoryview(data)[_CHECKSUM_BYTES:]):
            raise ValueError("its checksum is wrong")
        facts, _, batch = data[_CHECKSUM_BYTES:].partition(b"\n")
        return dict(json.loads(facts)), batch

    def discard(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def state_of(self, pid: int) -> str | None:
        """Empty while a process waits for a known library, then `RECORDING` or why that failed.

        None for one that never heard of the profile.
        """
        try:
            with (self.folder / FOLLOWED / str(pid)).open(errors="replace") as file:
                return file.read(200)
        except OSError:
            return None

    def close(self, sender: str = "") -> None:
        """Ask one sender, or all, to stop recording."""
        with suppress(OSError):
            (self.folder / f"{_CLOSED}{sender}").touch(0o600)

    def remove(self) -> None:
        # Under another name first, or a child could add a file meanwhile.
        with suppress(OSError):
            shutil.rmtree(self.folder.rename(f"{self.folder}-ended"), ignore_errors=True)


class Outbox:
    """A child's end."""

    def __init__(self, folder: Path) -> None:
        if not folder.name.startswith(_prefix()):
            raise UnavailableError("it runs on another machine, or in a container")
        self._folder, self._identity = folder, folder.stat()
        self._sender = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._count = 0

    def settings(self) -> dict[str, Any]:
        return dict(json.loads((self._folder / _SETTINGS).read_text()))

    def _is_there(self) -> bool:
        """Once it is removed, another user could make a folder of its name."""
        try:
            return self._folder.lstat().st_uid == self._identity.st_uid
        except OSError:
            return False

    def is_closed(self) -> bool:
        is_told = any((self._folder / f"{_CLOSED}{whom}").exists() for whom in ("", self._sender))
        return is_told or not self._is_there() or _remove_if_abandoned(self._folder)

    def is_empty(self) -> bool:
        return not (self._folder / f"{self._sender}.{self._count - 1}").exists()

    def send(self, facts: dict[str, Any], batch: bytes = b"") -> None:
        if not self._is_there():
            raise FileNotFoundError("the profile has ended")
        body, draft = json.dumps(facts).encode() + b"\n" + batch, self._folder / _DRAFTS / self._sender
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_checksum(body) + body)
        draft.rename(self._folder / f"{self._sender}.{self._count}")
        self._count += 1

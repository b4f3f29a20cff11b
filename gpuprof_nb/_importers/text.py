"""A plain or gzipped file as text, within limits and with a progress bar."""

import codecs
import gzip
import io
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gpuprof_nb._model.units import format_value

MOST_BYTES = 32 * 10**9  # also once decompressed
MOST_RECORD_BYTES = 16 * 10**6  # one event, string or line
MOST_RATIO = 300  # real traces shrink 10 to 30 times
_RATIO_FROM_BYTES = 32 * 10**6
BAR_AFTER_S = 1.0
SHORTER = "record a shorter run"


class Fault(Exception):
    """A cause and its cure, still without the file's name."""


def shown(value: object) -> str:
    """A value from the file, fit for a one-line message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


def _bar(label: str, total: int, done: int) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's monitor thread would outlive the load

    Bar.set_lock(threading.RLock())  # its own lock may start a helper process
    # `disable=None` keeps the bar out of log files.
    return Bar(desc=label, total=total, initial=done, unit="B", unit_scale=True, leave=False, disable=None)


class _Metered(io.RawIOBase):
    def __init__(self, path: Path, stored: IO[bytes], content: io.BufferedIOBase) -> None:
        self._path, self._stored, self._content = path, stored, content
        self._count = 0
        self._began = time.monotonic()
        self._bar: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._content.readinto1(buffer)
        except EOFError:
            raise Fault(
                f"the gzip data is cut off after {self._stored.tell():,} bytes; copy or export the file again"
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Fault(
                f"the gzip data is damaged before byte {self._stored.tell():,} ({error}); "
                "copy or export the file again"
            ) from None
        self._count += count
        position = self._stored.tell()
        _check_size(self._count, "holds")
        if self._count > max(_RATIO_FROM_BYTES, MOST_RATIO * position):
            raise Fault(
                f"it expands more than {MOST_RATIO} times, which is the limit; "
                "if it is a real trace, decompress it first"
            )
        if self._bar is not None:
            self._bar.update(position - self._bar.n)
        elif time.monotonic() - self._began >= BAR_AFTER_S:
            self._bar = _bar("Loading", self._path.stat().st_size, position)
        return count

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()


def _check_size(size: int, verb: str) -> None:
    if size > MOST_BYTES:
        raise Fault(f"it {verb} more than the limit of {format_value(MOST_BYTES, 'B')}; {SHORTER}")


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 become U+FFFD: torch writes such bytes into names now and then."""
    _check_size(path.stat().st_size, "is")
    with ExitStack() as stack:
        stored = stack.enter_context(path.open("rb"))
        zipped = stored.peek(2).startswith(b"\x1f\x8b")
        content = stack.enter_context(gzip.GzipFile(fileobj=stored)) if zipped else stored
        metered = io.BufferedReader(_Metered(path, stored, content), 1 << 16)
        is_wide = metered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as from PowerShell
        yield stack.enter_context(io.TextIOWrapper(metered, "utf-16" if is_wide else "utf-8-sig", "replace"))

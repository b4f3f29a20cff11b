"""A plain or gzipped file as text, within limits and with a progress bar."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gpuprof_nb._importers.progress import progress
from gpuprof_nb._model.units import format_value

MOST_BYTES = 32 * 10**9  # also once decompressed
MOST_RECORD_BYTES = 16 * 10**6  # one event, string or line
MOST_RATIO = 300  # real traces shrink 10 to 30 times
_RATIO_FROM_BYTES = 32 * 10**6
SHORTER = "record a shorter run"


class Fault(Exception):
    """A cause and its cure, still without the file's name."""


def shown(value: object) -> str:
    """A value from the file, fit for a one-line message."""
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


class _Metered(io.RawIOBase):
    def __init__(self, stored: IO[bytes], content: io.BufferedIOBase, reach: Callable[[int], None]) -> None:
        self._stored, self._content, self._reach = stored, content, reach
        self._count = 0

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
        self._reach(position)
        return count


def _check_size(size: int, verb: str) -> None:
    if size > MOST_BYTES:
        raise Fault(f"it {verb} more than the limit of {format_value(MOST_BYTES, 'B')}; {SHORTER}")


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    _check_size(path.stat().st_size, "is")
    with ExitStack() as stack:
        stored = stack.enter_context(path.open("rb"))
        zipped = stored.peek(2).startswith(b"\x1f\x8b")
        content = stack.enter_context(gzip.GzipFile(fileobj=stored)) if zipped else stored
        reach = stack.enter_context(progress(path.stat().st_size))
        yield stack.enter_context(io.BufferedReader(_Metered(stored, content, reach), 1 << 16))


def encoding_of(data: io.BufferedReader) -> str:
    is_wide = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as from PowerShell
    return "utf-16" if is_wide else "utf-8-sig"


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 become U+FFFD: torch writes such bytes into names now and then."""
    with open_bytes(path) as data, io.TextIOWrapper(data, encoding_of(data), "replace") as text:
        yield text

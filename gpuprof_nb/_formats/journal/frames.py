"""The journal's place and bytes: a first line, then entries that are each whole or ignored."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpuprof_nb._formats.neighbours import journal_files, journal_names
from gpuprof_nb._model.migrations import FORMAT_VERSION, check_readable

SIGNATURE = b"gpuprof journal "
FIRST_LINE = SIGNATURE + b"%d\n" % FORMAT_VERSION
_HEADER = struct.Struct("<QI")  # the size and the checksum of what follows
_TAIL_BYTES = 4096


def journal_of(path: Path) -> Path:
    return next(journal_names(path))


def journals_of(path: Path) -> list[Path]:
    return [found for found in journal_files(path) if is_journal(found)]


def is_journal(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def fingerprint(path: Path) -> list[int] | None:
    """Tells saved profiles apart, wherever they are copied: a zip ends with its members' checksums."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL_BYTES))
        return [size, zlib.crc32(file.read())]


def framed(entry: bytes) -> bytes:
    return _HEADER.pack(len(entry), zlib.crc32(entry)) + entry


def read_version(file: BinaryIO) -> int:
    first = re.fullmatch(SIGNATURE + rb"([1-9][0-9]*)\n", file.readline(len(FIRST_LINE) + 8))
    if first is None:
        raise ValueError("its first line is damaged")
    check_readable(version := int(first[1]))
    return version


def entries(file: BinaryIO) -> Iterator[bytes]:
    """After the first line, up to the first that is cut off, as by a crash. One that is damaged raises."""
    end = os.fstat(file.fileno()).st_size
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        size, checksum = _HEADER.unpack(header)
        if size > end - file.tell():
            return
        if not size or zlib.crc32(body := file.read(size)) != checksum:
            raise ChecksumError
        yield body


class ChecksumError(ValueError):
    """An entry is not as it was written."""

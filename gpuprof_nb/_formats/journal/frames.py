"""The journal's place and bytes: a first line, then entries that are each whole or ignored."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from gpuprof_nb._formats.neighbours import journal_files, journal_names

# Raise the version with any change to the entries or to the store's LAYOUT, and go on reading the old.
SIGNATURE, VERSION = b"gpuprof journal ", 2
FIRST_LINE, CLUSTER_FIRST_LINE = (SIGNATURE + b"%d\n" % version for version in (1, 2))
_HEADER = struct.Struct("<QI")  # the size and the checksum of what follows
_TAIL_BYTES = 4096


class Entry(NamedTuple):
    facts: dict[str, Any]
    rows: list[tuple[str, bytes]]  # a table's name, and some of its rows as an Arrow file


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


def encode(entry: Entry) -> bytes:
    line = json.dumps([entry.facts, [(name, len(packed)) for name, packed in entry.rows]])
    body = b"".join([line.encode(), b"\n", *(packed for _, packed in entry.rows)])
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def entries(file: BinaryIO) -> Iterator[Entry]:
    """Up to the first that is cut off, as by a crash in mid-write. One that is damaged raises."""
    if (first := file.readline(len(FIRST_LINE) + 8)) not in (FIRST_LINE, CLUSTER_FIRST_LINE):
        version = first.removeprefix(SIGNATURE).strip()
        if version.isdigit() and int(version) > VERSION:
            raise ValueError(
                f"its version, {int(version)}, is newer than this release reads; upgrade gpuprof_nb"
            )
        raise ValueError("its first line is damaged")
    end = os.fstat(file.fileno()).st_size
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        size, checksum = _HEADER.unpack(header)
        if size > end - file.tell():
            return
        if not size or zlib.crc32(body := file.read(size)) != checksum:
            raise ChecksumError
        line, _, rest = body.partition(b"\n")
        facts, sizes = json.loads(line)
        rows, offset = [], 0
        for name, size in sizes:
            rows.append((name, rest[offset : offset + size]))
            offset += size
        yield Entry(facts, rows)


class ChecksumError(ValueError):
    """An entry is not as it was written."""

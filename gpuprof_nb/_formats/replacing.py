"""What a save or an export may replace: only what an earlier one of the same kind wrote."""

import errno
import gzip
import logging
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import psutil

from gpuprof_nb._formats.writing import check_writable, expanded, locked, naming, real

_HEAD_BYTES = 65_536
_claimed: set[tuple[Path, int]] = set()  # by this process, for a rank


class Kind(NamedTuple):
    name: str
    endings: tuple[str, ...]
    start: bytes  # a pattern for the first bytes, as every release has written them


PROFILE = Kind("a profile", (".gpuprof",), rb"PK\x03\x04.{22}\x0c\x00..gpuprof\.json")
PAGE = Kind(
    "a page that gpuprof exported",
    (".html", ".htm"),
    rb'<!doctype html>\n<html lang="en"><head>.*?</head><body><[^>]*gpuprof',
)
TRACE = Kind(
    "a trace that gpuprof exported", (".json", ".json.gz"), rb'\{"otherData":\{"recorder": ?"gpuprof_nb"'
)
STACKS = Kind(
    "a speedscope file that gpuprof exported", (".speedscope.json",), rb'\{"exporter": "gpuprof_nb"'
)
CURVES = Kind("a Coz file that gpuprof exported", (".coz",), rb"startup\ttime=0\tpredicted=1\n")
# CSV has no place for a signature. Ours has a byte order mark, quoted names, and one of these among them.
TABLE = Kind(
    "a table that gpuprof exported",
    (".csv",),
    rb'\xef\xbb\xbf(?=[^\n]*"(\w+_ns|metric|after|parent|speedup)")("[^"]*")([,]?"[^"]*")*\n',
)


def export_kind(path: Path) -> Kind:
    for kind in (PAGE, STACKS, TRACE, CURVES, TABLE):
        if path.name.lower().endswith(kind.endings):
            return kind
    raise ValueError(
        f"cannot export to {path.name!r}; end the name in .json, .json.gz, .speedscope.json, .html, .coz "
        "or .csv, or use save() for a .gpuprof file"
    )


def holds(path: Path, kind: Kind) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if kind is TRACE and head.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as unzipped:
                head = unzipped.read(100)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False
    return re.match(kind.start, head, re.DOTALL) is not None


def check_replaceable(path: Path, kind: Kind) -> None:
    """Raise an OSError unless `path` can be written, and is absent, empty or of that kind."""
    check_writable(path)
    found = expanded(path)
    with naming(path):
        if found.exists() and found.stat().st_size and not holds(found, kind):
            raise OSError(errno.EEXIST, f"the file is there already and is not {kind.name}; use another name")


def export_target(path: Path, kind: Kind, rank: int | None) -> Path:
    """Of the ranks that export to one path, the first gets it. Each later one adds its rank to the name."""
    check_replaceable(path, kind)
    if rank is None or (target := real(path), rank) in _claimed:
        return path
    with naming(path), locked(target):
        if not target.exists() or target.stat().st_mtime < psutil.Process().create_time():
            target.touch()
            _claimed.add((target, rank))
            return path
    cut = -max(len(ending) for ending in kind.endings if path.name.lower().endswith(ending))
    own = path.with_name(f"{path.name[:cut]}.rank{rank}{path.name[cut:]}")
    check_replaceable(own, kind)
    logging.getLogger("gpuprof_nb").warning("gpuprof: another rank has %s; this one writes %s", path, own)
    return own

"""The `.gpuprof` file: a zip archive of one JSON document and a Parquet file for each table."""

import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuprof_nb._formats import parquet
from gpuprof_nb._formats.writing import atomically
from gpuprof_nb._model.migrations import FORMAT_VERSION, added_since, check_readable
from gpuprof_nb._model.records import KINDS, Source
from gpuprof_nb._model.schema import OF_WORKERS, RECORDED, Role
from gpuprof_nb._model.tables import Recording, Tables, plain, table
from gpuprof_nb._model.units import format_value

SUFFIX = ".gpuprof"
LARGEST_UNPACKED = 16 * 10**9
LARGEST_METADATA = 256 * 10**6

_METADATA = "gpuprof.json"
# What the zip, JSON and Parquet readers raise on bad bytes.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, OverflowError),
    *(RuntimeError, ValueError, pa.ArrowException),
)

_Check = Callable[[Any], bool]


def _is(*kinds: type) -> _Check:
    return lambda value: type(value) in kinds


def _list_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _dict_of(check: _Check) -> _Check:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


def _is_source(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("label"), str)
        and isinstance(value.get("text"), str | None)
        and isinstance(value.get("is_excerpt", False), bool)
    )


# The fields of a recording that are plain JSON already.
_PLAIN: dict[str, _Check] = {
    "duration_ns": lambda value: type(value) is int and 0 <= value < 2**63,
    "about": _is(dict),
    "device_names": _dict_of(_is(str)),
    "host_devices": _list_of(_is(str)),
    "unordered_queues": _dict_of(_list_of(_is(int))),
    "main_thread": lambda value: value is None or (type(value) is int and abs(value) < 2**63),
    "dropped": _dict_of(_is(int)),
    "notes": _list_of(_is(str)),
    "stats": _is(dict),
}
_FIELDS = _PLAIN | {"sources": _dict_of(_is_source), "categories": _dict_of(_dict_of(_list_of(_is(str))))}


def check_fields(recording: Recording) -> None:
    """That a recording from elsewhere holds what a file's may."""
    for field, is_valid in _PLAIN.items():
        if not is_valid(getattr(recording, field)):
            raise ValueError(f"it has no valid {field!r}")
    if not all(_is_source(source._asdict()) for source in recording.sources.values()):
        raise ValueError("it has no valid 'sources'")
    _check_kinds(recording.commands)
    _check_stacks(recording.tables)


def _check_kinds(commands: pd.DataFrame) -> None:
    if unknown := set(commands["kind"].cat.categories) - set(KINDS):
        raise ValueError(f"column 'kind': {min(unknown)!r} is none of {', '.join(KINDS)}")


def _check_stacks(tables: Tables) -> None:
    ids, parents = (plain(tables["stacks"][column]) for column in ("id", "parent"))
    if (ids != np.arange(len(ids))).any() or (parents >= ids).any():
        raise ValueError("its frames are not numbered in order, callers first")
    for name, declared in RECORDED.items():
        for column in declared.having(Role.STACK, declared.public):
            if not tables[name][column].between(0, len(ids) - 1).all():
                raise ValueError(f"the table {name} refers to a frame that it lacks")


def _check_workers(tables: Tables) -> None:
    names = tables["workers"]["worker"].tolist()
    for name in OF_WORKERS if names else ():
        column = tables[name]["worker"]
        if column.cat.categories.tolist() != names:
            raise ValueError(f"the table {name} has other workers")
        if name in ("commands", "waits", "regions") and column.isna().any():
            raise ValueError(f"the table {name} has a row of no worker")


def _member(name: str, compression: int) -> zipfile.ZipInfo:
    """Undated, so that the same profile gives the same bytes."""
    member = zipfile.ZipInfo(name)
    member.compress_type, member.external_attr = compression, 0o100644 << 16
    return member


def save(recording: Recording, path: Path) -> None:
    tables = recording.tables
    metadata = {
        "format_version": FORMAT_VERSION,
        **{field: getattr(recording, field) for field in _PLAIN},
        "sources": {file: source._asdict() for file, source in recording.sources.items()},
        "categories": {name: parquet.categories_of(name, frame) for name, frame in tables.items()},
    }
    text = json.dumps(metadata, indent=1, default=np.generic.item)
    with atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_METADATA, zipfile.ZIP_DEFLATED), text)
        for name, frame in tables.items():
            archive.writestr(_member(f"{name}.parquet", zipfile.ZIP_STORED), parquet.encode(name, frame))


def starts_as_zip(path: Path) -> bool:
    """By the start, since a cut-off archive lacks the directory at the end."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def load(path: Path) -> Recording:
    try:
        with _open(path) as archive:
            return _read(archive)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _open(path: Path) -> zipfile.ZipFile:
    if not starts_as_zip(path):
        if path.stat().st_size == 0:
            raise ValueError("the file is empty")
        raise ValueError("it is not a gpuprof file, which is a zip archive")
    try:
        return zipfile.ZipFile(path)
    except DAMAGE:
        raise ValueError(
            "the file is cut off or damaged (its zip directory is lost); copy it again"
        ) from None


@contextmanager
def _reading(member: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is an ArrowException too, and no fault of the file's
        raise
    except DAMAGE as error:
        raise ValueError(f"the file is damaged ({member}: {str(error).strip() or 'cut off'})") from None


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        found, most = (format_value(number, "B") for number in (size, limit))
        raise ValueError(f"its {what} would unpack to {found}, over the limit of {most}")


def _unzipped(archive: zipfile.ZipFile, member: str) -> bytes:
    with _reading(member):
        if member not in archive.namelist():
            raise ValueError("it is missing")
        with archive.open(member) as file:  # bounded, in case the directory understates the size
            return file.read(archive.getinfo(member).file_size + 1)


def _metadata(archive: zipfile.ZipFile) -> dict[str, Any]:
    names = archive.namelist()
    if _METADATA not in names:
        held = ", ".join([*(repr(name[:60]) for name in names[:3]), *["…"] * (len(names) > 3)]) or "nothing"
        raise ValueError(f"it is not a gpuprof file but another zip archive, which holds {held}")
    _check_size("metadata", archive.getinfo(_METADATA).file_size, LARGEST_METADATA)
    text = _unzipped(archive, _METADATA)
    with _reading(_METADATA):
        metadata = json.loads(text)
        version = metadata.get("format_version") if isinstance(metadata, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it has no valid 'format_version'")
    check_readable(version)
    with _reading(_METADATA):
        for field, is_valid in _FIELDS.items():
            if field not in metadata or not is_valid(metadata[field]):
                raise ValueError(f"it has no valid {field!r}")
    return dict(metadata)


def _tables(archive: zipfile.ZipFile, categories: dict[str, Any], version: int) -> Tables:
    _check_size("tables", sum(member.file_size for member in archive.infolist()), LARGEST_UNPACKED)
    later = added_since(version)
    packed = {name: _unzipped(archive, f"{name}.parquet") for name in RECORDED if name not in later}
    size = 0
    for name, data in packed.items():
        with _reading(f"{name}.parquet"):
            size += parquet.unpacked_size(data)
    _check_size("tables", size, LARGEST_UNPACKED)

    def read(name: str, workers: list[str]) -> pd.DataFrame:
        with _reading(f"{name}.parquet"):
            if name in packed:
                return parquet.decode(name, packed[name], categories.get(name, {}), bool(workers), later)
            empty = table(name, {})
            if workers and name in OF_WORKERS:
                return empty.assign(worker=pd.Categorical([], pd.Index(workers, dtype="string")))
            return empty

    workers = read("workers", [])["worker"].tolist()
    tables = Tables(**{name: read(name, workers) for name in RECORDED})
    with _reading("commands.parquet"):
        _check_kinds(tables["commands"])
    with _reading("stacks.parquet"):
        _check_stacks(tables)
    with _reading("workers.parquet"):
        _check_workers(tables)
    return tables


def _read(archive: zipfile.ZipFile) -> Recording:
    metadata = _metadata(archive)
    tables = _tables(archive, metadata["categories"], metadata["format_version"])
    sources = {
        file: Source(entry["label"], entry.get("text"), entry.get("is_excerpt", False))
        for file, entry in metadata["sources"].items()
    }
    with _reading(_METADATA):
        return Recording(tables, **{field: metadata[field] for field in _PLAIN}, sources=sources)

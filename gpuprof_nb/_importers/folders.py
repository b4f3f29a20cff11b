"""Choosing the files of one run from a folder."""

import re
from collections import defaultdict
from pathlib import Path

from gpuprof_nb._importers.database import open_database
from gpuprof_nb._importers.files import naming
from gpuprof_nb._importers.kinds import (
    FORMATS,
    NSYS_REPORTS,
    UNREADABLE,
    kind_of_database,
    recognise,
    refusal,
)
from gpuprof_nb._importers.rocprof.csv_files import TIMELINES
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._model.units import format_names

# rocprofv3 writes into a folder for each counter pass, and one for each host within it. Keras goes deeper.
_MOST_LEVELS = 4
_COPIED_S = 60  # files that were copied together may have their times in any order
# Only the names say which process a file belongs to.
_PREFIX = re.compile(
    r"(.*?)_?(?:(?:kernel|memory_copy|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg)_api)_trace"
    r"|counter_collection|agent_info|results(?=\.json|\.db))"
)
_NSYS_PREFIX = re.compile(
    r"(.*?)_?(?:(?:cuda|nvtx)_\w+_trace|gputrace|cudaapitrace|nvtxpptrace|kernexectrace)"
)
_RECORDS = ("rocpd", "rocprof", *TIMELINES)
_RECORDERS = {
    **dict.fromkeys((*_RECORDS, "agents", "empty", "unknown"), "rocprofv3"),
    **dict.fromkeys(("nsys", "nsys-rep"), "nsys"),
    **dict.fromkeys(NSYS_REPORTS, "nsys stats"),
    **{kind: kind for kind in ("torch", "xplane", "ncu", "rocprof v1")},
}
_RANKS = ("torch", "xplane", "nsys")  # these write a file for each rank or host
# Beside a file of the first kind, one of the others whose name begins alike holds nothing more.
_PREFERRED = {
    "nsys": ("nsys-rep", *NSYS_REPORTS),
    "nsys-rep": NSYS_REPORTS,
    "rocprof v1": ("torch",),  # its own Chrome trace
}


def _listing(paths: list[Path], folder: Path) -> str:
    return format_names([str(path.relative_to(folder)) for path in paths])


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _below(folder: Path) -> list[Path]:
    """JAX and TensorFlow write each run into a folder within `plugins/profile`."""
    runs = folder / "plugins" / "profile"
    return [path for path in _visible(runs if runs.is_dir() else folder) if path.is_dir()]


def _kind(path: Path) -> str:
    with naming(path):
        if (kind := recognise(path)) != "database":
            return kind
        with open_database(path) as database:
            return kind_of_database(database)


def _kinds(folder: Path) -> dict[Path, str]:
    kinds = {path: _kind(path) for path in _visible(folder) if path.is_file()}
    # A file that is named as part of the run but cannot be read must fail the load, not drop out of it.
    kinds = {
        path: kind
        for path, kind in kinds.items()
        if kind in _RECORDERS and (kind not in ("empty", "unknown") or _is_named_as_output(path))
    }
    for path, kind in list(kinds.items()):
        report = path.with_name(f"{_stem(path)}.nsys-rep")
        if kind == "nsys" and report in kinds and report.stat().st_mtime > path.stat().st_mtime + _COPIED_S:
            del kinds[path]  # the export of an earlier run
    return {
        path: kind
        for path, kind in kinds.items()
        if not any(
            kind in _PREFERRED.get(own, ()) and _stem(path) == _stem(other) for other, own in kinds.items()
        )
    }


def _stem(path: Path) -> str:
    report = _NSYS_PREFIX.match(path.name)
    return report[1] if report else Path(path.name.removesuffix(".gz")).stem


def _is_named_as_output(path: Path) -> bool:
    name = path.name.removesuffix(".gz")
    return bool(_PREFIX.match(name) and name.endswith((".csv", ".json", ".db"))) or name.endswith(
        ".xplane.pb"
    )


class NoTraceError(ValueError):
    """A folder holds no other profiler's file."""


def files_in(folder: Path) -> tuple[list[list[Path]], bool]:
    """The files to read, grouped by process; and whether each has a clock of its own, as a rank's does."""
    with naming(folder):
        level = [folder]
        for _ in range(_MOST_LEVELS):
            found = {place: kinds for place in level if set((kinds := _kinds(place)).values()) - {"agents"}}
            if len(found) > 1:
                raise Fault(f"it holds several runs, in {_listing(list(found), folder)}; load one of them")
            if found:
                return _run(found.popitem()[1], folder)
            level = [path for place in level for path in _below(place)]
        kinds = {path: _kind(path) for path in _visible(folder) if path.is_file()}
    named = (f"{path.name}: {refusal(kind, path)}" for path, kind in kinds.items() if kind in UNREADABLE)
    raise NoTraceError(
        f"cannot load {folder}: the folder holds no trace that can be read; {next(named, FORMATS)}"
    )


def _run(kinds: dict[Path, str], folder: Path) -> tuple[list[list[Path]], bool]:
    records = [path for path, kind in kinds.items() if kind != "agents"]
    recorder, *others = {_RECORDERS[kinds[path]] for path in records}
    if not others and recorder == "rocprofv3":
        return _groups(kinds, folder), False
    if not others and recorder in _RANKS:
        return [[path] for path in records], True
    if broken := [path for path in records if kinds[path] in ("empty", "unknown")]:
        return [broken], False
    is_twice = len({kinds[path] for path in records}) < len(records)
    if others or is_twice or len(set(map(_stem, records))) > 1:
        raise Fault(f"it holds several traces, {_listing(records, folder)}; load one of them")
    # These reports repeat a part of the others.
    found = {kinds[path]: path for path in records}
    if "nsys commands" in found:
        found.pop("nsys launches", None)
    elif "nsys launches" in found:
        found.pop("nsys calls", None)
    if "nsys ranges" in found:
        found.pop("nsys projected ranges", None)
    return [list(found.values())], False


def _groups(kinds: dict[Path, str], folder: Path) -> list[list[Path]]:
    """rocprofv3's files."""
    by_prefix = defaultdict(list)
    for path, kind in kinds.items():
        prefix = _PREFIX.match(path.name)
        by_prefix[prefix[1] if prefix else path.name if kind in ("rocprof", "rocpd") else ""].append(path)
    groups = []
    for paths in by_prefix.values():
        # The JSON or the database holds all that the CSV files beside it do, and more.
        whole = ([path for path in paths if kinds[path] == kind] for kind in ("rocprof", "rocpd"))
        chosen = next(filter(None, whole), paths)
        _refuse_twins(chosen, kinds, folder)
        if any(kinds[path] != "agents" for path in chosen):
            groups.append(chosen)
    return groups


def _refuse_twins(paths: list[Path], kinds: dict[Path, str], folder: Path) -> None:
    """A copy beside its original would count everything twice."""
    alike = defaultdict(list)
    for path in paths:
        name = _PREFIX.match(path.name)
        # Each API has a file of its own, with the same columns.
        alike[(name[0] if name else path.name) if kinds[path] == "calls" else kinds[path]].append(path)
    for twins in alike.values():
        if len(twins) > 1 and kinds[twins[0]] in _RECORDS:
            raise Fault(
                f"{_listing(twins, folder)} hold the same kind of records; keep one, or load it alone"
            )

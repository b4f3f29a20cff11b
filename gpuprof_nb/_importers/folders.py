"""Choosing the files of one run from a folder."""

import re
from collections import defaultdict
from pathlib import Path

from gpuprof_nb._importers.files import FORMATS, naming, recognise
from gpuprof_nb._importers.rocprof.csv_files import TIMELINES
from gpuprof_nb._importers.text import Fault
from gpuprof_nb._model.units import format_names

_MOST_LEVELS = 3  # rocprofv3 writes into a folder for each counter pass, and one for each host within it
# Only the names say which process a file belongs to.
_PREFIX = re.compile(
    r"(.*?)_?(?:(?:kernel|memory_copy|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg)_api)_trace"
    r"|counter_collection|agent_info|results(?=\.json))"
)
_RECORDS = ("rocprof", "torch", *TIMELINES)


def _listing(paths: list[Path], folder: Path) -> str:
    return format_names([str(path.relative_to(folder)) for path in paths])


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _kinds(folder: Path) -> dict[Path, str]:
    kinds = {path: recognise(path) for path in _visible(folder) if path.is_file()}
    # A file that is named as part of the run but cannot be read must fail the load, not drop out of it.
    return {
        path: kind
        for path, kind in kinds.items()
        if kind in (*_RECORDS, "agents") or _is_broken_output(path, kind)
    }


def _is_broken_output(path: Path, kind: str) -> bool:
    is_named = _PREFIX.match(path.name) and path.name.removesuffix(".gz").endswith((".csv", ".json"))
    return bool(is_named) and kind in ("empty", "unknown")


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
                kinds = found.popitem()[1]
                if set(kinds.values()) == {"torch"}:
                    return [[path] for path in kinds], True
                return _groups(kinds, folder), False
            level = [path for place in level for path in _visible(place) if path.is_dir()]
    raise NoTraceError(f"cannot load {folder}: the folder holds no trace; {FORMATS}")


def _groups(kinds: dict[Path, str], folder: Path) -> list[list[Path]]:
    records = [path for path, kind in kinds.items() if kind != "agents"]
    if "torch" in kinds.values():
        if len(records) > 1:
            raise Fault(f"it holds several traces, {_listing(records, folder)}; load one of them")
        return [records]
    by_prefix = defaultdict(list)
    for path, kind in kinds.items():
        prefix = _PREFIX.match(path.name)
        by_prefix[prefix[1] if prefix else path.name if kind == "rocprof" else ""].append(path)
    groups = []
    for paths in by_prefix.values():
        # The JSON holds all that the CSV files beside it do, and more.
        chosen = [path for path in paths if kinds[path] == "rocprof"] or paths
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

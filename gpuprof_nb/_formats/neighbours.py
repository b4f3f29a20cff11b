"""The names of the files that belong to one path: each rank's, the journals, and earlier runs'.

run.gpuprof                      the latest run
run.rank3.gpuprof                the same, of one of several ranks
run.failed-2[.rank3].gpuprof     an earlier run that was kept
ANY.journal, ANY.2.journal       the journals of the sessions that save to ANY
"""

import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from gpuprof_nb._formats.writing import real

_SUFFIX = ".gpuprof"
_JOURNAL = r"(?:\.[0-9]+)?\.journal"
_RANK = r"\.rank(0|[1-9][0-9]*)"


def _stem(path: Path) -> str:
    return path.name.removesuffix(_SUFFIX)


def _matching(folder: Path, pattern: str) -> list[re.Match[str]]:
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 (a Path for each is slow in a large folder)
    except OSError:
        return []
    return list(filter(None, map(re.compile(pattern).fullmatch, names)))


def of_rank(path: Path, rank: int | None) -> Path:
    if rank is None or re.search(rf"rank[-_]?0*{rank}$", _stem(path)):
        return path
    return path.with_name(f"{_stem(path)}.rank{rank}{_SUFFIX}")


def rank_files(path: Path) -> list[Path]:
    """Those that are saved, and those that have only a journal."""
    found = _matching(path.parent, rf"({re.escape(_stem(path))}{_RANK}\{_SUFFIX})(?:{_JOURNAL})?")
    return sorted({path.with_name(match[1]) for match in found})


def without_rank(path: Path) -> Path:
    return path.with_name(re.sub(rf"(?<=.){_RANK}(?=\{_SUFFIX}$)", "", path.name))


def journal_names(path: Path) -> Iterator[Path]:
    """Each session that is running takes the first that is free."""
    return (Path(f"{real(path)}{f'.{number}' if number > 1 else ''}.journal") for number in count(1))


def journal_files(path: Path) -> list[Path]:
    path = real(path)
    found = _matching(path.parent, re.escape(path.name) + _JOURNAL)
    return sorted({next(journal_names(path)), *(path.with_name(match[0]) for match in found)})


def profiles_in(folder: Path) -> list[Path]:
    """What was saved or journalled there, without the earlier runs that were kept."""
    found = _matching(folder, rf"(?i)([^.].*\{_SUFFIX})(?:{_JOURNAL})?")
    paths = sorted({folder / match[1] for match in found if (folder / match[0]).is_file()})
    kept = re.compile(rf"\.(earlier|failed|crashed)-[0-9]+({_RANK})?\{_SUFFIX}$")
    return [path for path in paths if not kept.search(path.name)] or paths


def kept_names(path: Path, outcome: str, ending: str) -> tuple[list[Path], Path]:
    """The names of earlier runs with that outcome, the oldest first; and the next one's."""
    start = f"{_stem(path)}.{outcome}-"
    found = _matching(path.parent, f"{re.escape(start)}([1-9][0-9]*){re.escape(ending)}")
    numbers = sorted(int(match[1]) for match in found)
    *taken, free = (path.with_name(f"{start}{n}{ending}") for n in (*numbers, max(numbers, default=0) + 1))
    return taken, free


def numbered(path: Path) -> Iterator[Path]:
    """`train.gpuprof`, `train-2.gpuprof` and so on."""
    return (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))

"""A folder with a file for each process of one job."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from gpuprof_nb._model.missing import missing_from, partial_stats
from gpuprof_nb._model.tables import Recording
from gpuprof_nb._model.text import encodable
from gpuprof_nb._model.units import format_duration, format_names
from gpuprof_nb._model.workers import capital, listed, unused
from gpuprof_nb._processes.ranks.joining import Rank, joined

_RANK_IN_NAME = re.compile(r"(?:rank[-_. ]?|^(?=[0-9]{1,5}\.))([0-9]{1,9})", re.IGNORECASE)
_ENDINGS = re.compile(r"(\.pt\.trace)?\.(gpuprof|json)(\.gz)?$", re.IGNORECASE)
_MOST_NAMED = 8
_LONGEST_JOB_NS = 86_400 * 10**9  # between the first rank's start and the last one's


def read_ranks(folder: Path, paths: list[Path], read: Callable[[Path], Recording]) -> Recording:
    found = {path: read(path) for path in paths}
    # The joined profile may have been saved beside its parts.
    found = {path: recording for path, recording in found.items() if recording.workers.empty} or found
    if len(found) == 1:
        return _alone(found.popitem()[1])
    try:
        ranks = _ranks(found)
    except ValueError as error:
        raise ValueError(f"cannot load {folder}: {error}") from None
    missing, notes = _absent([(_number(path, one), one) for path, one in found.items()])
    if not missing and not any("world_size" in one.about for one in found.values()):
        notes = ["The files do not say how many ranks the job had, so its last ones may be missing."]
    return joined(ranks, [*notes, *_notes(ranks)], missing)


def _alone(recording: Recording) -> Recording:
    """A folder stands for the whole job, even if only one rank's file is left in it."""
    if len(recording.workers):
        return recording
    missing, notes = _absent([(_number(Path(), recording), recording)])
    stats = recording.stats | partial_stats([*missing, *missing_from(recording)], recording.dropped)
    return replace(recording, notes=[*notes, *recording.notes], stats=stats)


def _absent(present: list[tuple[int | None, Recording]]) -> tuple[list[str], list[str]]:
    """Which ranks are missing, if any: in a few words, and as a note."""
    numbers = {number for number, _ in present if number is not None}
    sizes = [size for _, one in present if type(size := one.about.get("world_size")) is int]
    size = max([1 + max(numbers, default=0), *sizes])
    if (count := size - len(present)) <= 0:
        return [], []
    total = f"{size:,}" if size in sizes else f"{size:,} or more"
    note = f"The folder holds {len(present):,} of the job's {total} ranks."
    if len(numbers) == len(present):
        firsts = list(islice((str(one) for one in range(size) if one not in numbers), _MOST_NAMED))
        more = f" and {count - len(firsts):,} more" * (count > len(firsts))
        note += f" It lacks rank{'s' * (count > 1)} {', '.join(firsts)}{more}."
    return [f"{count:,} of {total} ranks missing"], [f"{note} To study one rank alone, load its file."]


def _listing(paths: list[Path]) -> str:
    return format_names([path.name for path in paths])


def _number(path: Path, recording: Recording) -> int | None:
    if type(rank := recording.about.get("rank")) is int:
        return rank
    return int(match[1]) if (match := _RANK_IN_NAME.search(path.name)) else None


def _origin_ns(path: Path, recording: Recording) -> int:
    if type(origin_ns := recording.about.get("origin_ns")) is int and abs(origin_ns) < 2**62:
        return origin_ns
    with suppress(KeyError, TypeError, ValueError):
        return round(datetime.fromisoformat(recording.about["started"]).timestamp() * 10**6) * 1000
    raise ValueError(f"{path.name} does not say when it began, so it cannot join the others; load it alone")


def _ran_together(ranks: list[Rank]) -> bool:
    return max(r.origin_ns for r in ranks) < min(r.origin_ns + r.recording.duration_ns for r in ranks)


def _ranks(found: dict[Path, Recording]) -> list[Rank]:
    numbers = {path: _number(path, recording) for path, recording in found.items()}
    several = f"it holds several traces, {_listing(list(found))}, that are not the ranks of one job"
    if any(len(recording.workers) for recording in found.values()):
        raise ValueError(f"{several}; load one of them")
    by_number = defaultdict(list)
    for path, number in numbers.items():
        by_number[number].append(path)
    for number, paths in by_number.items():
        if number is not None and len(paths) > 1:
            raise ValueError(
                f"it holds several traces of rank {number}, {_listing(paths)}; keep one file for each rank "
                "in the folder, or load one of them"
            )
    ranks: list[Rank] = []
    for path in sorted(found, key=lambda one: (numbers[one] is None, numbers[one] or 0)):
        about, number = found[path].about, numbers[path]
        name = _ENDINGS.sub("", path.name) if number is None else f"rank {number}"
        name = unused(encodable(name), [rank.name for rank in ranks])
        machine, devices = about.get("machine") or about.get("host"), about.get("device_identities")
        ranks.append(
            Rank(
                name,
                found[path],
                _origin_ns(path, found[path]),
                machine if isinstance(machine, str) else None,
                {label: str(one) for label, one in devices.items()} if isinstance(devices, dict) else {},
            )
        )
    origins = {rank.origin_ns for rank in ranks}
    if None in by_number and (len(origins) < len(ranks) or not _ran_together(ranks)):
        raise ValueError(
            f"{several}: not all name a rank, and they did not run side by side; load one of them"
        )
    if (apart_ns := max(origins) - min(origins)) > _LONGEST_JOB_NS:
        raise ValueError(f"{several}: they began {format_duration(apart_ns)} apart; load one of them")
    return ranks


def _notes(ranks: list[Rank]) -> Iterator[str]:
    if not _ran_together(ranks):
        yield "At no time were all ranks recording. They may be of different runs, or their clocks differ."
    if any(rank.machine is None or rank.machine != ranks[0].machine for rank in ranks):
        yield "Ranks are placed by their machines' wall clocks, and how well those agree was not measured."
    if rough := [rank.name for rank in ranks if "origin_ns" not in rank.recording.about]:
        yield f"{capital(listed(rough))}: placed too early by the session's start-up, which its file omits."
    if any(not rank.devices and len(rank.recording.commands) for rank in ranks):
        yield "The files do not say which physical device each rank used, so each rank's counts as its own."

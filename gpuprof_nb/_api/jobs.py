"""Telling the files of the latest job from those that an earlier job left."""

from collections.abc import Iterator
from pathlib import Path

from gpuprof_nb._formats.destination import REPLACES_NS, rank_among_several
from gpuprof_nb._formats.neighbours import without_rank
from gpuprof_nb._model.tables import Recording


def stale_files(found: dict[Path, Recording]) -> set[Path]:
    timed = {path: one for path, one in found.items() if _number(one, "origin_ns")}
    stale = set(_superseded(timed))
    ranks = {
        path: one
        for path, one in timed.items()
        if path not in stale and _number(one, "rank") is not None and one.workers.empty
    }
    return stale | set(_of_earlier_jobs(ranks))


def _number(recording: Recording, key: str) -> int | None:
    return value if type(value := recording.about.get(key)) is int else None


def _start_ns(recording: Recording) -> int:
    return _number(recording, "origin_ns") or 0


def _end_ns(recording: Recording) -> int:
    return _start_ns(recording) + recording.duration_ns


def _superseded(found: dict[Path, Recording]) -> Iterator[Path]:
    """Of a path's own file and the rank files that stand for the same work, the earlier."""
    for path, whole in found.items():
        if without_rank(path) == path:
            rank = rank_among_several(whole.about) if whole.workers.empty else None
            rivals = [
                other
                for other, part in found.items()
                if rank in (None, _number(part, "rank")) and other != path and without_rank(other) == path
            ]
            if rivals:
                is_later = _end_ns(whole) >= max(_start_ns(found[other]) for other in rivals)
                yield from rivals if is_later else [path]


def _of_earlier_jobs(ranks: dict[Path, Recording]) -> Iterator[Path]:
    """Those that were over before a job of another size began, or that ran with a run since replaced."""
    if not ranks:
        return
    newest = max(ranks.values(), key=_start_ns)
    rerun = max(ranks.values(), key=lambda one: _number(one, REPLACES_NS) or 0)
    for path, one in ranks.items():
        sizes = {_number(one, "world_size"), _number(newest, "world_size")} - {None}
        is_of_another_size = len(sizes) > 1 and _end_ns(one) < _start_ns(newest)
        is_replaced = _start_ns(one) < (_number(rerun, REPLACES_NS) or 0) and _end_ns(one) < _start_ns(rerun)
        if is_of_another_size or is_replaced:
            yield path

"""What a profile does not know, and so what may be claimed from it.

Whoever finds that work is missing says so twice: in a note, and in a few words that go into
`stats["partial"]` and the heading. Analyses and views ask here, and do not judge for themselves.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpuprof_nb._model.records import LOCKS_CLOCKS
from gpuprof_nb._model.units import format_count
from gpuprof_nb._model.workers import NOTEBOOK

if TYPE_CHECKING:
    from gpuprof_nb._model.tables import Recording

PARTIAL = "partial"  # a key of stats
# Another: when a session within this one started or stopped, or a recorder was off.
OWN_SPANS = "own_spans_ns"
HAS_FAILED = "has_failed"  # a key of about, for a saved run that an exception ended
DROPPED = "records were dropped"
# A journal's. Unlike all other phrases, it leaves the time that is recorded whole.
ENDS_EARLY = "the run's end is missing"
# An importer's note, for a format that has neither copies nor waits.
KERNELS_ALONE = "This file lists only kernels, so time that looks idle may have gone into copies."
_WORK = ("commands", "waits")  # without a sample, all work is still known
_MOST_TOLD = 3


def phrases(missing: Iterable[str], dropped: Mapping[str, int]) -> list[str]:
    return list(dict.fromkeys([*missing, *[DROPPED] * any(dropped.get(what) for what in _WORK)]))


def partial_stats(missing: Iterable[str], dropped: Mapping[str, int]) -> dict[str, Any]:
    """The entry of `stats`, or none."""
    return {PARTIAL: said} if (said := phrases(missing, dropped)) else {}


def missing_from(recording: Recording) -> list[str]:
    """Unless this is empty, a time with no recorded work is not known to be idle."""
    said = recording.stats.get(PARTIAL) or []
    # Early files say only that they are partial.
    return phrases(map(str, said) if isinstance(said, list) else [ENDS_EARLY], recording.dropped)


def own_spans(recording: Recording) -> list[list[int]]:
    found = recording.stats.get(OWN_SPANS)  # a file can hold anything here
    spans = [one for one in found if isinstance(one, list)] if isinstance(found, list) else []
    return [one for one in spans if [*map(type, one)] == [int, int] and 0 <= one[0] <= one[1] < 2**63]


def has_holes(missing: Iterable[str]) -> bool:
    """Whether work is missing from within the recorded time."""
    return any(phrase != ENDS_EARLY for phrase in missing)


def may_have_locked_clocks(notes: Iterable[str]) -> bool:
    return any(LOCKS_CLOCKS in note for note in notes)  # a worker's name may come first


def is_of_ranks(recording: Recording) -> bool:
    """Whether its processes recorded each by itself, with no notebook to watch over them."""
    return len(recording.workers) > 0 and NOTEBOOK not in set(recording.workers["worker"])


def is_our_own(recording: Recording) -> bool:
    return bool(recording.about.get("recorder", "gpuprof_nb") == "gpuprof_nb")


def counts_losses(recording: Recording) -> bool:
    """Another profiler need not say what it lost, and a job of unknown size may lack its last ranks."""
    return is_our_own(recording) and ("world_size" in recording.about or not is_of_ranks(recording))


def lost_counts(dropped: Mapping[str, int]) -> list[str]:
    return [format_count(count, what.removesuffix("s")) for what, count in dropped.items() if count]


def losses_text(dropped: Mapping[str, int], missing: Sequence[str], are_counted: bool = True) -> str:
    """For a heading.

    >>> losses_text({"commands": 2}, [DROPPED, "rank 1 is missing"])
    '2 commands lost · partial: rank 1 is missing'
    """
    lost = ", ".join(lost_counts(dropped))
    parts = [f"{lost} lost"] if lost else []
    if told := [phrase[:200] for phrase in missing if phrase != DROPPED or not lost]:
        parts.append(f"partial: {', '.join(told[:_MOST_TOLD])}{' and more' * (len(told) > _MOST_TOLD)}")
    return " · ".join(parts) or ("nothing lost" if are_counted else "losses unknown")

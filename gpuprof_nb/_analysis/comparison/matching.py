"""Which line of one run is which line of the other, across edits and cells."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from itertools import product

from gpuprof_nb._analysis.call_tree import Place
from gpuprof_nb._model.records import lines_of
from gpuprof_nb._model.tables import Recording

Code = dict[Place, str]
_ALIKE, _MOST_TRIED = 0.6, 10_000


def code_of(recording: Recording) -> Code:
    """Each line that is not blank, without its indentation."""
    return {
        (file, number): text.strip()
        for file, source in recording.sources.items()
        for number, text in enumerate(lines_of(source.text), 1)
        if text.strip()
    }


def _by_home(own: Recording, other: Recording, code: Code) -> defaultdict[str | None, Code]:
    """A file's home is a name that it has in both runs. All other files and cells share None."""
    labels = {source.label for source in other.sources.values() if not source.label.startswith("In[")}
    homes: defaultdict[str | None, Code] = defaultdict(dict)
    for (file, line), text in code.items():
        home = file if file in other.sources else label if (label := own.label_of(file)) in labels else None
        homes[home][file, line] = text
    return homes


def _aligned(old: Code, new: Code) -> Iterator[tuple[list[Place], list[Place], bool]]:
    """Stretches that stand in each other's place, and whether they read the same."""
    olds, news = list(old), list(new)
    matcher = SequenceMatcher(None, list(old.values()), list(new.values()))
    for tag, *ends in matcher.get_opcodes():
        yield olds[ends[0] : ends[1]], news[ends[2] : ends[3]], tag == "equal"


def matched(
    before: Recording, after: Recording, olds: Collection[Place], news: Collection[Place]
) -> dict[Place, Place]:
    """For those of `olds` that have one, the line after the change, which need not be one of `news`."""
    old, new = code_of(before), code_of(after)
    old_homes, new_homes = _by_home(before, after, old), _by_home(after, before, new)
    pairs: dict[Place, Place] = {}
    rewritten = []
    for home, code in old_homes.items():
        for firsts, seconds, are_equal in _aligned(code, new_homes[home]):
            if are_equal:
                pairs.update(zip(firsts, seconds, strict=True))
            else:
                rewritten.append((firsts, seconds))
    taken = set(pairs.values())

    def pair(first: Place, second: Place) -> None:
        if first not in pairs and second not in taken:
            pairs[first] = second
            taken.add(second)

    # Lines that moved, perhaps with a small edit: the most alike first.
    left = (
        [one for one in olds if one in old and one not in pairs],
        [one for one in news if one in new and one not in taken],
    )
    if len(left[0]) * len(left[1]) <= _MOST_TRIED:
        likeness = {(a, b): SequenceMatcher(None, old[a], new[b]).ratio() for a, b in product(*left)}
        for both in sorted(likeness, key=lambda both: -likeness[both]):
            if likeness[both] >= _ALIKE:
                pair(*both)
    for firsts, seconds in rewritten:
        if len(firsts) == len(seconds) == 1:
            pair(firsts[0], seconds[0])
    # With no text to go by, as in a trace, a line is where it was.
    textless = {(after.label_of(file), line): (file, line) for file, line in news if (file, line) not in new}
    for place in olds:
        if place not in old and (twin := textless.get((before.label_of(place[0]), place[1]))):
            pair(place, place if place in news else twin)
    return {place: pairs[place] for place in olds if place in pairs}

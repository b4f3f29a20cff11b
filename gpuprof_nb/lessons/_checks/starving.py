"""The tour: the line that keeps the device waiting."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from gpuprof_nb._api.profile import Profile
from gpuprof_nb.lessons._checks import name_mistake, require
from gpuprof_nb.lessons._checks._made_up import WAIT, launch, made_up, work

# Another line comes first by each column.
_HIDDEN, _STARVED = (launch("draw", 100), work(90), WAIT), (work(40), launch("blur", 60), WAIT)
_MISTAKES = {
    "That line launched the most work, so it kept the device busy. Rank by `idle_ns`.": "device_ns",
    "On that line Python waited for the device. You want the line on which the device waited for Python: "
    "rank by `idle_ns`.": "wait_ns",
    "Python spent longest on that line, but the device had work meanwhile. Rank by `idle_ns`.": "host_ns",
}


def verify(starving_line: Callable[[Profile], Any]) -> str:
    profiles = (
        made_up(*_HIDDEN, *_STARVED, first_line=11),
        made_up(launch("clear", 1), *_STARVED, *_HIDDEN, first_line=21),
    )
    tables, answers = [profile.by_line() for profile in profiles], list(map(starving_line, profiles))
    require(
        all(isinstance(answer, Real) for answer in answers),
        'Return one line\'s number. `lines["idle_ns"].idxmax()` finds its row.',
    )

    def top_lines(column: str) -> list[Any]:
        return [lines.set_index("line")[column].idxmax() for lines in tables]

    name_mistake(_MISTAKES, lambda column: answers == top_lines(column))
    other_parts = {
        "That is the row's index. Return its `line`.": lambda idle: idle.idxmax(),
        "That is how long the device waited. Return the `line` of that row.": lambda idle: idle.max(),
    }
    name_mistake(other_parts, lambda part: answers == [part(lines["idle_ns"]) for lines in tables])
    for answer, right in zip(answers, top_lines("idle_ns"), strict=True):
        require(
            answer == right, f"In a test profile, line {right} has the most `idle_ns`. You said {answer}."
        )
    return "In two test profiles you found the line that starves the device, which was not the slowest line."

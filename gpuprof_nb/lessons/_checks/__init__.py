"""Checking exercises. Each has a module here of its own name.

Its `verify(*answer)` raises `Hint`, or returns a sentence on what it found. Its verdict must not depend on
how fast or how busy the machine is.
"""

import pkgutil
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any

from gpuprof_nb._capture.callsite import is_users_file
from gpuprof_nb._capture.sources import blank_lines_above, label_of
from gpuprof_nb.lessons._checks import _latest
from gpuprof_nb.lessons._compiling import CompileError


class Hint(Exception):
    """What is wrong with an answer, and where to look."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    text: str
    quoted: str = ""  # an error's own words

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self._heading} {self.text}\n{self.quoted}".rstrip()

    def _repr_html_(self) -> str:
        colour = "#2e9e5b" if self.passed else "#e8890c"
        style = f"border-left: 4px solid {colour}; padding: 4px 10px; white-space: pre-wrap; text-align: left"
        parts = escape(self.text).split("`")
        text = "".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts))
        text += f'<pre style="margin: 4px 0 0">{escape(self.quoted)}</pre>' if self.quoted else ""
        return f'<div class="gpuprof-verdict" style="{style}"><b>{self._heading}</b> {text}</div>'

    @property
    def _heading(self) -> str:
        return "Passed." if self.passed else "Not yet."


def require(holds: object, hint: str) -> None:
    if not holds:
        raise Hint(hint)


def name_mistake(mistakes: Mapping[str, Any], explains: Callable[[Any], object]) -> None:
    """Give the hint of the first mistake that would have led to what the answer did."""
    for hint, mistake in mistakes.items():
        require(not explains(mistake), hint)


def check(exercise: str, *answer: Any) -> Verdict:
    """Try an answer to an exercise. A wrong one gets a hint and raises nothing, so Run All goes on."""
    known = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    if exercise not in known:
        raise ValueError(f"unknown exercise {exercise!r}; exercises: {', '.join(known)}")
    verify = import_module(f"{__name__}.{exercise}").verify
    if _latest.cells and (stale := _latest.cells.stale(*answer)):
        name, count = stale
        return Verdict(
            False,
            f"In[{count}] ended in an error, so `{name}` is an old version. Mend that cell, and run it.",
        )
    try:
        return Verdict(True, verify(*answer))
    except Hint as hint:
        return Verdict(False, str(hint))
    except CompileError as error:
        heading, _, faults = str(error).partition("\n")
        return Verdict(False, heading, faults)
    except Exception as error:
        said = "".join(traceback.format_exception_only(error)).strip()
        return Verdict(False, f"Trying your answer raised an error{_place_of(error)}.", said)


def _place_of(error: Exception) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.lineno and is_users_file(frame.filename):
            return f" at {label_of(frame.filename)} line {frame.lineno + blank_lines_above(frame.filename)}"
    return ""

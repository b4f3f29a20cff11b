"""Checking exercises. Each has a module here of its own name.

Its `verify(*answer)` raises `Hint`, or returns a sentence on what it found. It tests results and structure,
never times.
"""

import pkgutil
import traceback
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any


class Hint(Exception):
    """What is wrong with an answer, and where to look."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    text: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self._heading} {self.text}"

    def _repr_html_(self) -> str:
        colour = "#2e9e5b" if self.passed else "#e8890c"
        style = f"border-left: 4px solid {colour}; padding: 4px 10px; white-space: pre-wrap; text-align: left"
        parts = escape(self.text).split("`")
        text = "".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts))
        return f'<div class="gpuprof-verdict" style="{style}"><b>{self._heading}</b> {text}</div>'

    @property
    def _heading(self) -> str:
        return "Passed." if self.passed else "Not yet."


def require(holds: object, hint: str) -> None:
    if not holds:
        raise Hint(hint)


def check(exercise: str, *answer: Any) -> Verdict:
    """Try an answer to an exercise. A wrong one gets a hint and raises nothing, so Run All goes on."""
    known = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    if exercise not in known:
        raise ValueError(f"unknown exercise {exercise!r}; exercises: {', '.join(known)}")
    verify = import_module(f"{__name__}.{exercise}").verify
    try:
        return Verdict(True, verify(*answer))
    except Hint as hint:
        return Verdict(False, str(hint))
    except Exception as error:
        return Verdict(
            False, f"Trying your answer raised {''.join(traceback.format_exception_only(error)).strip()}"
        )

"""What the text behind one instruction says. It does without `ast`, which prints warnings."""

import re
from collections.abc import Sequence
from keyword import iskeyword
from typing import NamedTuple

_LONGEST = 4000
_STRING_OR_COMMENT = re.compile(r"""("{3}|'{3}|"|')(?:\\.|(?!\1)[^\\])*\1|#[^\n]*""", re.DOTALL)
_BRACKETS = re.compile(r"(\()[^][(){}]*\)|[\[{][^][(){}]*[\]}]")
# Stand for a pair of round brackets, and for any other pair or a string.
_ROUND, _OTHER = "\1", "\2"
_WITH = re.compile(r"\s*with +([^\W\d][\w.]*) *:")
_CALL = re.compile(rf"(?:[\w.{_ROUND}{_OTHER}]*[{_ROUND}{_OTHER}]\.)?([^\W\d][\w.]*){_ROUND}")


class Span(NamedTuple):
    line: int
    end_line: int
    column: int  # in bytes, or -1
    end_column: int

    def lower(self, lines: int) -> "Span":
        return Span(self.line + lines, self.end_line + lines, *self[2:])


def _split(lines: Sequence[str], span: Span) -> list[str] | None:
    """Its lines' text before it, in it and after it."""
    if not 0 < span.line <= span.end_line <= len(lines) or min(span[2:]) < 0:
        return None
    own = [line.encode(errors="replace") for line in lines[span.line - 1 : span.end_line]]
    if span.end_column > len(own[-1]):
        return None
    text = b"\n".join(own)
    end = len(text) - len(own[-1]) + span.end_column
    return [
        part.decode(errors="replace") for part in (text[: span.column], text[span.column : end], text[end:])
    ]


def covers_words(lines: Sequence[str], span: Span) -> bool:
    """Whether it could be an instruction of this text: it starts and ends at the edge of a word or sign."""
    if span.column < 0:
        return True
    before, own, after = _split(lines, span) or ("", "", "")
    edges = (before[-1:] + own[:1], own[-1:] + after[:1])
    return bool(own) and own == own.strip() and not any(re.fullmatch(r"\w\w", edge) for edge in edges)


def called(lines: Sequence[str], span: Span) -> str | None:
    """The dotted name that it calls, if it is a call; or `with` and the name, if it enters or leaves that.

    >>> line = ["x = 1 + np.load(f')', g(2)).sum()"]
    >>> [called(line, Span(1, 1, *columns)) for columns in ((8, 27), (8, 33), (4, 33), (8, 15))]
    ['np.load', 'sum', None, None]
    >>> [called(["with self.lock: x"], Span(1, 1, *columns)) for columns in ((0, 17), (5, 14), (16, 17))]
    ['with self.lock', 'with self.lock', None]
    """
    before, text, after = _split(lines, span) or ("", "", "")
    # Up to Python 3.12 that instruction spans the whole statement, and since then only the name.
    if before.split() in ([], ["with"]) and text and (entered := _WITH.match(before + text + after)):
        return f"with {entered[1]}"
    if not text.endswith(")") or len(text) > _LONGEST:
        return None
    text, count = _STRING_OR_COMMENT.sub(lambda found: _OTHER if found[1] else "", text), 1
    while count:
        text, count = _BRACKETS.subn(lambda found: _ROUND if found[1] else _OTHER, text)
    found = _CALL.fullmatch(re.sub(r"\s+(?=\.)", "", text))
    return found[1] if found and not iskeyword(found[1]) else None

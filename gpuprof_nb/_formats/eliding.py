"""Code without its strings, comments and shell commands, line for line.

`tokenize` will not do: it gives up on magics and on broken text, and its f-strings differ between versions.
"""

import re
from collections.abc import Collection
from functools import lru_cache

from gpuprof_nb._model.records import Source

_STRING = '"…"'
_QUOTE = r"""(?P<prefix>(?<!\w)(?i:[ft]r?|r[ft]))?(?P<quote>'{3}|"{3}|['"])"""
_IN_CODE = re.compile(rf"{_QUOTE}|#[^\n]*|\\\n|[\n()\[\]{{}}]")
_IN_FIELD = re.compile(rf"{_QUOTE}|#[^\n]*|[:()\[\]{{}}]")
_IN_STRING = re.compile(r"""\\[^{}]|[\n{}'"]""")
# IPython's escapes take bare words, any of which may be a password. Only these two magics take Python.
_ESCAPE = re.compile(
    r"(?P<kept>[ \t]*(?:[\w.,()\[\]* \t]+=[ \t]*(?=[%!]))?(?:%(?!time(?:it)?\s)%?\w*|!!?|[?,;/]))"
    r"(?P<words>(?:\\\n|[^\n])*)"
)


def _end_of_string(text: str, opening: re.Match[str]) -> int:
    """One that is never closed ends with its line, or with the text if it is triple-quoted."""
    quote, at = opening["quote"], opening.end()
    while found := _IN_STRING.search(text, at):
        at = found.end()
        if text.startswith(quote, found.start()):
            return found.start() + len(quote)
        if found[0] == "\n" and len(quote) == 1:
            return found.start()
        if found[0] == "{" and opening["prefix"]:
            at = at + 1 if text.startswith("{", at) else _end_of_field(text, at)
    return len(text)


def _end_of_field(text: str, at: int) -> int:
    """Past an f-string's expression, which may hold strings in the same quotes."""
    depth = 0
    while found := _IN_FIELD.search(text, at):
        at = _end_of_string(text, found) if found["quote"] else found.end()
        if depth <= 0 and found[0] in (":", "}"):
            return at
        depth += (found[0] in ("(", "[", "{")) - (found[0] in (")", "]", "}"))
    return len(text)


@lru_cache(maxsize=16)  # a journal asks again for each new line
def elided(text: str) -> list[str]:
    r"""
    >>> elided('run(key="abc")  # or def\n!login abc')
    ['run(key="…")', '! …']
    """
    parts, at, depth, begins_statement = [], 0, 0, True
    while True:
        if begins_statement and (escape := _ESCAPE.match(text, at)):
            words = escape["words"]
            parts += [escape["kept"], " …" * bool(words.strip()), "\n…" * words.count("\n")]
            at = escape.end()
        if not (found := _IN_CODE.search(text, at)):
            return [line.rstrip() for line in "".join([*parts, text[at:]]).split("\n")]
        parts.append(text[at : found.start("quote" if found["quote"] else 0)])
        at, token = found.end(), found[0]
        if found["quote"]:
            try:
                at = _end_of_string(text, found)
            except RecursionError:  # nested deeper than Python allows
                at = len(text)
            parts.append(_STRING + f"\n{_STRING}" * text.count("\n", found.start(), at))
        elif not token.startswith("#"):
            parts.append(token)
            depth = max(0, depth + (token in "([{") - (token in ")]}"))
        begins_statement = token == "\n" and not depth


def excerpt(source: Source, numbers: Collection[int]) -> Source:
    """Only those lines, each at its own number."""
    if source.text is None:
        return source
    lines = source.text.split("\n") if source.is_excerpt else elided(source.text)
    kept = (line if number in numbers else "" for number, line in enumerate(lines, 1))
    return Source(source.label, "\n".join(kept).rstrip("\n") or None, is_excerpt=True)

"""The notes under a result. `Profile.notes` has them all, whole."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from gpuprof_nb._model.units import format_count
from gpuprof_nb._views.markup import folded

_MOST_NOTES, _LONGEST_NOTE, _MOST_OPEN = 8, 400, 2
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z`])")
_IN_THE_LEAD = re.compile(r"No \w+ command was seen\.")


def sentences_of(text: str) -> list[str]:
    return _SENTENCE_END.split(text) if text else []


def shown_notes(notes: Sequence[str], said: Iterable[str]) -> list[str]:
    """Without what the result has `said` elsewhere. A cure that several notes share comes with the first."""
    known, found = {one for text in said for one in sentences_of(text)}, []
    for note in notes:
        first, *rest = sentences = _SENTENCE_END.split(note)
        if not known.issuperset(sentences) and not _IN_THE_LEAD.fullmatch(note):
            found.append(" ".join([first, *(one for one in rest if one not in known)]))
        known.update(sentences)
    shown = [one if len(one) <= _LONGEST_NOTE else f"{one[:_LONGEST_NOTE]}…" for one in found[:_MOST_NOTES]]
    more = len(found) - len(shown)
    return [*shown, f"and {format_count(more, 'more note')} in .notes"] if more else shown


def notes_html(notes: Sequence[str]) -> str:
    """The first sentences of the first few, and the rest on demand."""
    rows = []
    for note in notes:
        first, *rest = map(escape, _SENTENCE_END.split(note, 1))
        rows.append(folded(first, rest[0], "gpuprof-cure") if rest else f"<div>{first}</div>")
    if len(more := rows[_MOST_OPEN:]) > 1:
        rows[_MOST_OPEN:] = [folded(format_count(len(more), "more note"), "".join(more), "gpuprof-more")]
    return f'<div class="gpuprof-note gpuprof-notes">{"".join(rows)}</div>' if rows else ""

"""The text of the cells and files that call sites point to."""

import linecache
import re
import sys
from collections.abc import Iterable
from itertools import takewhile, zip_longest
from pathlib import PurePath
from typing import Any

from gpuprof_nb._capture import file_texts
from gpuprof_nb._capture.loaded_code import agreed_text
from gpuprof_nb._model.records import Source

# By file and then by process: the text that ran in each of a cluster's processes.
_reported: dict[str, dict[int, str | None]] = {}
_before_rewording: dict[str, str] = {}  # by file


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _execution_count(file: str) -> int | None:
    shell = running_shell()
    if shell is None:
        return None
    if not hasattr(shell.compile, "format_code_name"):
        return _count_in_history(shell, file)
    named = shell.compile.format_code_name(file)
    return int(named[1].removeprefix("In[").removesuffix("]")) if named else None


def reword(file: str, ours: str, text: str) -> None:
    """Let tracebacks show `text` for a line that we put in a cell."""
    if ours in (lines := linecache.getlines(file)):
        _before_rewording.setdefault(file, _compiled(file))
        lines[lines.index(ours)] = text


def _compiled(file: str) -> str:
    """A cell's text as IPython's history has it."""
    return _before_rewording.get(file) or "".join(linecache.getlines(file)).rstrip("\n")


def _count_in_history(shell: Any, file: str) -> int | None:
    """IPython 7 does not remember which cell it compiled under a name, so find the last with that text."""
    text = _compiled(file)
    cells = shell.history_manager.input_hist_parsed
    return next((n for n in reversed(range(len(cells))) if cells[n] == text), None) if text else None


def cells_newest_first() -> list[str]:
    """The names under which they were compiled."""
    counts = {file: count for file in list(linecache.cache) if (count := _execution_count(file)) is not None}
    return sorted(counts, key=counts.__getitem__, reverse=True)


def label_of(file: str) -> str:
    """`In[3]` for a cell, `cell Hbol` for one of marimo's, and the last part of a path."""
    if (count := _execution_count(file)) is not None:
        return f"In[{count}]"
    return re.sub(r"^__marimo__cell_(\w+)_\.py$", r"cell \1", PurePath(file).name)


def is_cell(file: str) -> bool:
    """Also one that a magic ran, which IPython 7 has only in a cache of its own."""
    return _execution_count(file) is not None or file in getattr(linecache, "_ipython_cache", ())


def _typed(file: str) -> str | None:
    """Python ran the cell with its magics rewritten; the history has it as it was."""
    if (count := _execution_count(file)) is None or (history := running_shell().history_manager) is None:
        return None
    is_same = history.input_hist_parsed[count : count + 1] == [_compiled(file)]
    return history.input_hist_raw[count] if is_same else None


def _text_in_memory(file: str) -> str:
    return _typed(file) or "".join(linecache.getlines(file))


def count_blank(lines: Iterable[str]) -> int:
    """Of those at the top, which IPython does not count in a cell or in a magic's body."""
    return len([*takewhile(lambda line: not line.strip(), lines)])


def blank_lines_above(file: str) -> int:
    """What to add to Python's number for a line, to get the editor's."""
    return count_blank((_typed(file) or "x").splitlines())


def lines_at_hand(file: str) -> list[str]:
    """Quick, and so without `source_of`'s search for which version of a file ran."""
    return _text_in_memory(file).split("\n") if _is_in_memory(file) else file_texts.lines_at_hand(file)


def begin() -> None:
    """Call it before the clock starts, when no other profile is running."""
    forget_reports()
    file_texts.begin()


def report(process: int, texts: dict[str, str | None]) -> None:
    """A worker may have another version of a module than the notebook has, or the only one."""
    for file, text in texts.items():
        _reported.setdefault(file, {})[process] = text


def forget_reports() -> None:
    _reported.clear()


def _is_in_memory(file: str) -> bool:
    """As a cell is, whose text cannot change."""
    entry = linecache.cache.get(file, ())
    return file.startswith("<") or (len(entry) > 1 and entry[1] is None) or is_cell(file)


def _agreed(texts: set[str | None]) -> str | None:
    if len(texts) == 1:
        return texts.pop()
    lines = zip_longest(*((text or "").split("\n") for text in texts), fillvalue="")
    return agreed_text(dict(enumerate(map(set, lines), 1)))


def source_of(file: str, is_final: bool = True) -> Source:
    """With the text that ran, as far as that is known. Unless `is_final`, it is quick to ask again."""
    if reports := _reported.get(file):
        return Source(label_of(file), _agreed(set(reports.copy().values())))
    if not _is_in_memory(file):
        return Source(label_of(file), file_texts.text_of(file, is_final))
    text = _text_in_memory(file)
    return Source(label_of(file), text if 0 < len(text) <= file_texts.LONGEST_TEXT else None)

"""The text of the cells and files that call sites point to."""

import linecache
import sys
from itertools import dropwhile
from pathlib import PurePath
from typing import Any

from gpuprof_nb._model.records import Source

_LONGEST_TEXT = 1_000_000


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _execution_count(file: str) -> int | None:
    shell = _shell()
    if shell is None:
        return None
    if not hasattr(shell.compile, "format_code_name"):
        return _count_in_history(shell, file)
    named = shell.compile.format_code_name(file)
    return int(named[1].removeprefix("In[").removesuffix("]")) if named else None


def _count_in_history(shell: Any, file: str) -> int | None:
    """IPython 7 does not remember which cell it compiled under a name, so find the last with that text."""
    text = "".join(linecache.getlines(file)).rstrip("\n")
    cells = shell.history_manager.input_hist_parsed
    return next((n for n in reversed(range(len(cells))) if cells[n] == text), None) if text else None


def cells_newest_first() -> list[str]:
    """The names under which they were compiled."""
    counts = {file: count for file in list(linecache.cache) if (count := _execution_count(file)) is not None}
    return sorted(counts, key=counts.__getitem__, reverse=True)


def label_of(file: str) -> str:
    """`In[3]` for a cell, and the last part of a path."""
    count = _execution_count(file)
    return PurePath(file).name if count is None else f"In[{count}]"


def _as_typed(count: int, compiled: str) -> str:
    """Python ran the cell with its magics rewritten; the history has it as it was."""
    history = _shell().history_manager
    if history is None or history.input_hist_parsed[count : count + 1] != [compiled.rstrip("\n")]:
        return compiled
    # IPython does not count the blank lines at the top of a cell.
    return "".join(dropwhile(str.isspace, history.input_hist_raw[count].splitlines(keepends=True)))


def source_of(file: str) -> Source:
    text = "".join(linecache.getlines(file))
    if (count := _execution_count(file)) is not None:
        text = _as_typed(count, text)
    return Source(label_of(file), text if 0 < len(text) <= _LONGEST_TEXT else None)

"""A cell without its words: enough for another process to number its lines as the editor does."""

import re
from collections.abc import Mapping

from gpuprof_nb._capture import sources

_SHAPE = re.compile(r"\s*(?:(%%)|(?:async def|def|class) |(\S))")
_CELL = re.compile(r"\d+\.py|<ipython-input-.*")


def outline_of(file: str) -> list[str]:
    """Empty for a file that is not a cell."""
    shapes = map(_SHAPE.match, sources.lines_at_hand(file) if sources.is_cell(file) else ())
    return [(shape[1] or ("x" if shape[2] else "def ?")) if shape else "" for shape in shapes]


class Outlines:
    """Answers for another process's cells what `sources` does for those of this one."""

    def __init__(self, by_file: Mapping[str, list[str]]) -> None:
        self._by_file = by_file

    def lines_at_hand(self, file: str) -> list[str]:
        return self._by_file.get(file, [])

    def blank_lines_above(self, file: str) -> int:
        return sources.count_blank(self.lines_at_hand(file))

    def is_cell(self, file: str) -> bool:
        return bool(_CELL.fullmatch(file))

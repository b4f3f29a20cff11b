"""Finding the cell or script that a pickled function came from, which cloudpickle does not keep."""

import linecache
from collections.abc import Iterator

from gpuprof_nb._capture.callsite import is_users_file, pickled_name
from gpuprof_nb._capture.file_texts import loaded_files
from gpuprof_nb._capture.interpreter import digest_of
from gpuprof_nb._capture.loaded_code import compiled
from gpuprof_nb._capture.sources import blank_lines_above, cells_newest_first


class Origins:
    def __init__(self) -> None:
        self._found: dict[str, str | None] = {}

    def place(self, name: str, line: int | None) -> tuple[str | None, int | None]:
        file = self._file_of(name)
        return file, None if file is None or line is None else line + blank_lines_above(file)

    def _file_of(self, name: str) -> str | None:
        """The newest that defines that function at that line, with the same names and constants."""
        if name not in self._found:
            self._found[name] = next((file for file in _candidates() if _defines(file, name)), None)
        return self._found[name]


def _candidates() -> Iterator[str]:
    yield from cells_newest_first()
    yield from filter(is_users_file, loaded_files())


def _defines(file: str, name: str) -> bool:
    _, line, function, *_ = name.split(" ")
    lines, outermost = linecache.getlines(file), function.partition(".")[0]
    text = "".join(lines)
    if len(lines) < int(line) or not (outermost.startswith("<") or outermost in text):
        return False
    return any(
        pickled_name(code.co_firstlineno, code.co_qualname, digest_of(code)) == name
        for code in compiled(text)[1:]
    )

"""The host lane's words: which line a sampled stack is drawn as, and who called that line."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby, islice

from gpuprof_nb._model.names import place_text, shorten
from gpuprof_nb._model.records import Frame, Source, lines_of
from gpuprof_nb._store.batch import Codes

BEFORE_PLACE = " · "  # in a line's name
_LONGEST_CODE, _MOST_CALLERS = 32, 4


class Code:
    """The text of lines, for a label."""

    def __init__(self, source_of: Callable[[str], Source]) -> None:
        self._source_of = cache(source_of)
        self._lines_of = cache(lambda file: lines_of(self._source_of(file).text))

    def text(self, file: str, line: int | None, longest: int) -> str:
        """Empty where it is not known."""
        lines = self._lines_of(file)
        code = lines[line - 1].strip() if line is not None and 0 < line <= len(lines) else ""
        return code if len(code) <= longest else code[: longest - 1] + "…"

    def place(self, file: str, line: int | None) -> str:
        return place_text(self._source_of(file).label, line)


class HostLines:
    def __init__(self, frames: Sequence[Frame], source_of: Callable[[str], Source]) -> None:
        self._frames, self._code = frames, Code(source_of)
        self._shown: dict[int, int] = {}
        self._firsts: dict[Frame | None, int] = {}
        self.name_of, self.callers = cache(self._name_of), cache(self._callers)
        self.names: Codes[str] = Codes()

    def _users_frames(self, code: int | None) -> Iterator[int]:
        while code is not None:
            if self._frames[code].is_users:
                yield code
            code = self._frames[code].parent

    def frame_of(self, stack: int) -> int:
        """It stands for the user's innermost line under those callers, whatever that line was calling."""
        if stack not in self._shown:
            code = next(self._users_frames(stack), None)
            place = None if code is None else self._frames[code]._replace(call=None)
            self._shown[stack] = self._firsts.setdefault(place, stack if code is None else code)
        return self._shown[stack]

    def _name_of(self, frame: int) -> int:
        """A position in `names`."""
        _, function, file, line, is_users, _ = self._frames[frame]
        if not is_users:
            return self.names.code("outside your code")
        what = self._code.text(file, line, _LONGEST_CODE) or shorten(function)
        return self.names.code(f"{what}{BEFORE_PLACE}{self._code.place(file, line)}")

    def _callers(self, frame: int) -> str:
        frames = (self._frames[code] for code in self._users_frames(frame))
        places = islice(groupby(self._code.place(one.file, one.line) for one in frames), 1, _MOST_CALLERS + 2)
        return "\n".join(
            f"called from {one}" if n < _MOST_CALLERS else "…" for n, (one, _) in enumerate(places)
        )

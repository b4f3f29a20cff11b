"""The Python stacks that the C code has seen: a tree of frames, each stored once and known by its number."""

import struct
from collections.abc import Callable, Iterator

from gpuprof_nb._capture.callsite import PICKLED, Frame, pickled_name

_HEAD = struct.Struct("=4q")


class Stacks:
    def __init__(self, key_of: Callable[[int], bytes | None]) -> None:
        self._key_of = key_of
        self._frames: dict[int, tuple[int, Frame]] = {}

    def __getitem__(self, number: int) -> Iterator[Frame]:
        """Innermost first. 0 is no stack."""
        while number > 0:
            number, frame = self._frames.get(number) or self._frames.setdefault(number, self._read(number))
            yield frame

    def _read(self, number: int) -> tuple[int, Frame]:
        key = self._key_of(number) or b""
        parent, line, first_line, is_in_main = _HEAD.unpack_from(key)
        file, function, *names = key[_HEAD.size : -1].decode(errors="surrogatepass").split("\0")
        if file == PICKLED:
            file = pickled_name(first_line, function, names)
        # A caller is numbered first, so a damaged journal cannot make a loop.
        return min(parent, number - 1), Frame(file, function, line if line > 0 else None, bool(is_in_main))

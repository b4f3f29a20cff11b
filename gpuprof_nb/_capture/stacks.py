"""From the stacks that the C code has numbered to the catalog's frames. See `_native/core/interpreter.h`."""

import ctypes
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from gpuprof_nb._capture import callsite, sources
from gpuprof_nb._capture.interpreter import is_readable
from gpuprof_nb._capture.outlines import Outlines
from gpuprof_nb._capture.spans import Span, called, covers_words
from gpuprof_nb._model.records import Frame, Site
from gpuprof_nb._native import function, keys
from gpuprof_nb._store.batch import Codes

_PARENT, _HEAD = struct.Struct("=q"), struct.Struct("=3q")
# Cell magics compile their body apart, under one of these names or as a cell of its own.
_TIMED = ("<timed exec>", "<timed eval>")
_BODIES = (*_TIMED, "<magic-timeit>", "<string>")
_MAGIC = re.compile(r"\s*(\w[^=]*=\s*)?[%!]")


class Place(NamedTuple):
    """The innermost of the user's lines on a stack, and the code of the stack's innermost frame."""

    file: str | None = None
    line: int | None = None
    stack: int | None = None

    def site(self, thread: int | None, *fields: Any, **named: Any) -> Site:
        return Site(thread, self.file, self.line, *fields, **named)._replace(stack=self.stack)

    def inside(self, frame: Frame, frames: Codes[Frame]) -> "Place":
        """One frame deeper. What only starts the user's code, such as IPython, is cut off."""
        code = frames.code(frame._replace(parent=None if frame.is_users and not self.file else self.stack))
        return Place(frame.file, frame.line, code) if frame.is_users else Place(self.file, self.line, code)


class _Body(NamedTuple):
    """What a cell magic runs."""

    cell: str
    lines_above: int
    is_typed: bool  # whether the cell's text is at hand, to check frames against
    file: str | None = None  # what the magic compiled it as


class _Node(NamedTuple):
    place: Place = Place()
    span: Span | None = None
    bodies: tuple[_Body, ...] = ()
    is_in_magic: bool = False


class Stacks:
    def __init__(
        self,
        frames: Codes[Frame],
        key_of: Callable[[int], bytes | None] | None = None,
        outlines: Outlines | None = None,
    ) -> None:
        """`outlines` are for the stacks of another process."""
        cells = self._cells = outlines or sources
        self._frames, self._key_of = frames, key_of or keys("core_frames")
        self._nodes = {0: _Node()}
        self._places: dict[int, Place] = {}
        self._lines = lru_cache(256)(cells.lines_at_hand)
        self._called = lru_cache(4096)(lambda file, span: called(self._lines(file), span))
        self._inside = lru_cache(4096)(self._read)
        self._blank_lines = lru_cache(None)(cells.blank_lines_above)

    def __getitem__(self, number: int) -> Place:
        """0 is no stack."""
        if number not in self._places:
            place, span, *_ = self._node(number)
            # Only here does a library's frame get its call, so that few of its files need be read.
            if place.stack is not None and not (frame := self._frames.values[place.stack]).is_users:
                frame = frame._replace(call=span and self._called(frame.file, span))
                place = place._replace(stack=self._frames.code(frame))
            self._places[number] = place
        return self._places[number]

    def _node(self, number: int) -> _Node:
        unread = []
        while number not in self._nodes:
            unread.append((number, key := self._key_of(number) or b""))
            # A caller is numbered first, so a damaged journal cannot make a loop.
            number = max(0, min(*_PARENT.unpack_from(key), number - 1))
        node = self._nodes[number]
        for number, key in reversed(unread):
            node = self._nodes[number] = self._inside(node, key[_PARENT.size :])
        return node

    def _read(self, caller: _Node, key: bytes) -> _Node:
        line, first_line, is_in_main = _HEAD.unpack_from(key)
        file, name, numbers, *_ = key[_HEAD.size :].decode(errors="surrogatepass").split("\0")
        if callsite.is_hidden(file):
            return caller
        end_line, column, end_column, digest = map(int, numbers.split() or (line, -1, -1, 0))
        if file == callsite.PICKLED:
            file = callsite.pickled_name(first_line, name, digest)
        place, _, bodies, is_in_magic = caller
        span = Span(line, end_line, column, end_column)
        is_users = callsite.is_users(file, is_in_main and not is_in_magic)
        if body := self._body_with(bodies, file, name, span):
            bodies = (*bodies[:-1], body._replace(file=file)) if body.file is None else bodies
            file, span, is_users = body.cell, span.lower(body.lines_above), True
        elif is_users:
            span = span.lower(self._blank_lines(file))
        elif name.endswith(("run_cell_magic", "run_line_magic")):
            is_in_magic = True
            bodies = tuple(body for body in bodies if body.file)
            bodies += self._body_below(place) if "cell" in name else ()
        if is_users := is_users and line > 0:
            bodies = tuple(body for body in bodies if body.file)
        call = self._called(file, span) if is_users else None
        frame = Frame(None, name, file, span.line if line > 0 else None, is_users, call)
        return _Node(place.inside(frame, self._frames), span, bodies, is_in_magic)

    def _body_below(self, magic: Place) -> tuple[_Body, ...]:
        if magic.file is None or magic.line is None:
            return ()
        own, *below = self._lines(magic.file)[magic.line - 1 :] or [""]
        if not own.lstrip().startswith("%%"):
            return (_Body(magic.file, magic.line, False),)
        return (_Body(magic.file, magic.line + sources.count_blank(below), True),)

    def _body_with(self, bodies: tuple[_Body, ...], file: str, name: str, span: Span) -> _Body | None:
        """An earlier cell's body has the same file name, and so has the loop of `%%timeit`."""
        for body in reversed(bodies):
            is_top = name == "<module>" or (file, name) == ("<magic-timeit>", "inner")
            if not body.is_typed:
                if is_top and file in _TIMED and body.file is None:
                    return body
            elif body.file == file or (
                body.file is None and is_top and (file in _BODIES or self._cells.is_cell(file))
            ):
                lines, own = self._lines(body.cell), span.lower(body.lines_above)
                defined = re.compile(rf"\s*(async def|def|class) ({re.escape(name.rpartition('.')[2])}\b|\?)")
                if (
                    body.lines_above < own.line <= len(lines)
                    and (_MAGIC.match(lines[own.line - 1]) or covers_words(lines, own))
                    and (is_top or name.endswith(">") or any(map(defined.match, lines[: own.line])))
                ):
                    return body
        return None


def current_stack() -> Callable[[], int]:
    """A function that gives the number of its caller's stack, for `Stacks`."""
    return function("core_stack", ctypes.c_int64, is_quick=True)


def calling_file() -> str | None:
    """The innermost of the user's cells and files on this thread's stack."""
    return Stacks(Codes())[current_stack()()].file if is_readable() else None

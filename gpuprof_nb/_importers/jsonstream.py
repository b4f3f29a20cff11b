"""Walking a JSON document once, holding two megabytes of it at a time. msgspec does the parsing."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.json import Decoder

from gpuprof_nb._importers.mending import mended
from gpuprof_nb._importers.text import MOST_RECORD_BYTES, Fault, encoding_of, shown
from gpuprof_nb._model.units import format_value

T = TypeVar("T")
CHUNK = 1 << 21
_MOST_DEPTH = 100  # of what is walked in Python; msgspec has a limit of its own
_RAW, _ANY = Decoder(msgspec.Raw), Decoder(float_hook=Decimal)
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_TO_LAST_OBJECT = re.compile(rb".*\}(?=\s*,\s*\{)", re.DOTALL)
_ERROR = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


class WrongShape(Fault):
    """An item is valid JSON, but not of the type that was asked for."""


def _listed(items: memoryview) -> bytes:
    return b"".join((b"[", items, b"]"))


class JsonStream:
    """`members` and `items` step into a container; the other methods take what the stream stands on."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._data, self._at = file, b"", 0
        self._is_wide = (encoding := encoding_of(file)) == "utf-16"
        self._text = codecs.getincrementaldecoder(encoding)("replace")
        self._line, self._column = 1, 1  # of the data's beginning
        self._passed = 0  # bytes before it

    @property
    def at_array(self) -> bool:
        return self._peek() == b"["

    def members(self) -> Iterator[str]:
        for _ in self._parts(b"{", b"}", "an object"):
            self._expect(b'"')
            key = self.value()
            self._expect(b":")
            self._at += 1
            yield key

    def items(self) -> Iterator[int]:
        """Counts from 1."""
        return self._parts(b"[", b"]", "a list")

    def value(self) -> Any:
        """Numbers with a fraction are Decimals, so that none is rounded."""
        return self._decoded(_ANY.decode, self._raw())

    def batches(self, decode: Callable[[bytes], list[T]]) -> Iterator[list[T]]:
        """A list of objects, many at a time. `decode` takes the text of a list."""
        slow_until = 0
        for _ in self.items():
            if self._passed + self._at >= slow_until:
                if len(self._data) - self._at < CHUNK // 2:
                    self._read_more()
                if (batch := self._many(decode)) is not None:
                    yield batch
                    continue
                slow_until = self._passed + len(self._data)
            yield self._decoded(decode, _listed(self._raw()))

    def skip(self, depth: int = 0) -> None:
        if depth > _MOST_DEPTH:
            raise self._past_limit("nesting this deep")
        first = self._peek()
        if first not in (b"[", b"{") or self._end() is not None:
            self._raw()
            return
        for _ in self.items() if first == b"[" else self.members():  # too large to hold
            self.skip(depth + 1)

    def finish(self) -> None:
        if self._peek():
            raise self._invalid(self._at, "trailing garbage")

    def _parts(self, opening: bytes, closing: bytes, what: str) -> Iterator[int]:
        if self._peek() not in (opening, b""):
            raise Fault(f"expected {what} at {self._place(self._at)}; export the trace again")
        self._expect(opening)
        self._at, number = self._at + 1, 0
        while self._peek() != closing:
            if number:
                self._expect(b",")
                self._at += 1
            yield (number := number + 1)
        self._at += 1

    def _many(self, decode: Callable[[bytes], list[T]]) -> list[T] | None:
        """Guesses where an item ends. Only a right guess gives a valid list."""
        found = _TO_LAST_OBJECT.match(self._data, self._at)
        end = found.end() if found else self._at
        while end > self._at:
            try:
                batch = decode(_listed(memoryview(self._data)[self._at : end]))
            except (msgspec.DecodeError, RecursionError) as error:
                if (said := _ERROR.match(str(error))) is None:
                    break
                if said[1] != "trailing characters":
                    is_inside = self._at + int(said[2]) < end  # and so not the guess's fault
                    return self._many(decode) if is_inside and self._mend() else None
                end = self._data.rfind(b"]", self._at, self._at + int(said[2]) - 2)  # the list's own end
            else:
                self._at = end
                return batch
        return None

    def _raw(self) -> memoryview:
        self._peek()
        while (end := self._end()) is None:
            if len(self._data) - self._at > MOST_RECORD_BYTES:
                raise self._past_limit(f"a record or string over {format_value(MOST_RECORD_BYTES, 'B')}")
            if not self._read_more():
                raise self._cut_off()
        start, self._at = self._at, end
        return memoryview(self._data)[start:end]

    def _end(self) -> int | None:
        """Where the value ends, or None if the data ends first."""
        try:
            _RAW.decode(memoryview(self._data)[self._at :])
        except RecursionError:
            raise self._past_limit("nesting this deep") from None
        except msgspec.DecodeError as error:
            if (said := _ERROR.match(str(error))) is None:
                return None
            cause, offset = said[1], int(said[2])
            if cause == "trailing characters":
                return self._at + offset - 1
            # Mending needs to see the rest of the event.
            if (len(self._data) - self._at - offset < CHUNK // 2 and self._read_more()) or self._mend():
                return self._end()
            if self._at + offset >= len(self._data):
                return None
            raise self._invalid(self._at + offset, cause) from None
        return None  # a number may go on, and a whole document is never taken as one value

    def _decoded(self, decode: Callable[[Any], T], text: bytes | memoryview) -> T:
        try:
            return decode(text)
        except msgspec.ValidationError as error:
            cause = str(error).split(" - at ")[0]
            place = self._place(max(0, self._at - len(text)))
            raise WrongShape(f"a wrong value by {place} ({cause}); export the trace again") from None
        except (msgspec.DecodeError, ArithmeticError, RecursionError):
            raise self._invalid(self._at, "a value that cannot be read") from None

    def _mend(self) -> bool:
        rest = self._data[self._at :]
        self._data = self._data[: self._at] + (better := mended(rest))
        return better != rest

    def _peek(self) -> bytes:
        """Passes white space. Empty at the end of the file."""
        while (found := _NOT_SPACE.search(self._data, self._at)) is None:
            self._at = len(self._data)
            if not self._read_more():
                return b""
        self._at = found.start()
        return found[0]

    def _expect(self, sign: bytes) -> None:
        if (found := self._peek()) != sign:
            raise self._invalid(self._at, f"expected {sign.decode()!r}") if found else self._cut_off()

    def _read_more(self) -> bool:
        if read := self._file.read(CHUNK):
            is_plain = read.isascii() and not self._is_wide and self._text.getstate() == (b"", 0)
            more = read if is_plain else self._text.decode(read).encode()
            self._line, self._column = self._position(self._at)
            self._passed += self._at
            self._data, self._at = self._data[self._at :] + more, 0
        return bool(read)

    def _position(self, at: int) -> tuple[int, int]:
        lines = int(np.count_nonzero(np.frombuffer(self._data, np.uint8)[:at] == ord("\n")))
        start = self._data.rfind(b"\n", 0, at) + 1
        return self._line + lines, (1 if lines else self._column) + len(
            self._data[start:at].decode("utf-8", "ignore")
        )

    def _place(self, at: int) -> str:
        return "line {:,}, column {:,}".format(*self._position(at))

    def _past_limit(self, what: str) -> Fault:
        return Fault(f"{what}, at {self._place(self._at)}, is past the limit; remove it from the trace")

    def _cut_off(self) -> Fault:
        return Fault(
            f"the JSON is cut off at {self._place(len(self._data))}; "
            "let the profiler finish writing, or copy the file again"
        )

    def _invalid(self, at: int, cause: str) -> Fault:
        near = " ".join(self._data[max(0, at - 30) : at + 15].decode(errors="replace").split())
        return Fault(
            f"invalid JSON at {self._place(at)}, near {shown(near)} ({cause}); "
            "mend that place, or export the trace again"
        )

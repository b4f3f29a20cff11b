"""Walking a JSON document once, holding one record at a time."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import ijson

from gpuprof_nb._importers.text import MOST_RECORD_BYTES, Fault, open_text, shown
from gpuprof_nb._model.units import format_value

MOST_DEPTH = 100
# ijson's C back end is not safe with an integer that Python refuses to convert, from 4,301 digits.
# Half of that is caught even if it lies across two chunks.
MOST_DIGITS = 2000
_CHUNK = 1 << 14
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_PARSE_ERRORS = (ijson.JSONError, UnicodeDecodeError, ArithmeticError)
_AGAIN = "mend that place, or export the trace again"

Token = tuple[str, Any]


class JsonStream:
    """`members` and `items` step into a container; `value` or `skip` takes what the stream stands on."""

    def __init__(self, path: Path, text: IO[str]) -> None:
        self._path, self._text = path, text
        self._line, self._column, self._characters = 1, 1, 0
        self._unbroken = 0  # bytes read since all that came before was let go
        self._depth = 0
        self._tokens = chain.from_iterable(self._batches())
        self._kind, self._value = next(self._tokens)

    @property
    def at_array(self) -> bool:
        return self._kind == "start_array"

    def members(self) -> Iterator[str]:
        self._enter("start_map", "an object")
        for kind, key in self._tokens:
            if kind == "end_map":
                break
            self._unbroken = 0
            self._kind, self._value = next(self._tokens)
            yield key
        self._depth -= 1

    def items(self) -> Iterator[int]:
        """Counts from 1."""
        self._enter("start_array", "a list")
        for number, (kind, value) in enumerate(self._tokens, 1):
            if kind == "end_array":
                break
            self._kind, self._value, self._unbroken = kind, value, 0
            yield number
        self._depth -= 1

    def value(self) -> Any:
        """Numbers with a fraction are Decimals, so that none is rounded."""
        return self._build(self._kind, self._depth + 1) if self._value is None else self._value

    def skip(self) -> None:
        depth = self._depth
        for kind, _ in chain([(self._kind, None)], self._tokens):
            self._unbroken = 0
            if kind in ("start_map", "start_array"):
                depth += 1
                if depth > MOST_DEPTH:
                    raise self._too_deep()
            elif kind in ("end_map", "end_array"):
                depth -= 1
            if depth == self._depth:
                return

    def finish(self) -> None:
        """Reads to the end of the file, where anything but white space is a fault."""
        next(self._tokens, None)

    def _enter(self, kind: str, what: str) -> None:
        if self._kind != kind:
            raise Fault(f"expected {what} before line {self._line + 1:,}; export the trace again")
        self._depth += 1

    def _build(self, kind: str, depth: int) -> Any:
        if kind == "null":
            return None
        if depth > MOST_DEPTH:
            raise self._too_deep()
        tokens = self._tokens
        if kind == "start_map":
            record = {}
            for _, key in tokens:
                if key is None:
                    break
                kind, value = next(tokens)
                record[key] = self._build(kind, depth + 1) if value is None else value
            return record
        values = []
        for kind, value in tokens:
            if kind == "end_array":
                break
            values.append(self._build(kind, depth + 1) if value is None else value)
        return values

    def _too_deep(self) -> Fault:
        return self._past_limit(f"nesting deeper than {MOST_DEPTH} levels")

    def _past_limit(self, what: str) -> Fault:
        return Fault(f"{what}, by line {self._line:,}, is past the limit; remove it from the trace")

    def _batches(self) -> Iterator[list[Token]]:
        tokens = ijson.sendable_list()
        parser = ijson.basic_parse_coro(tokens)
        size = _CHUNK
        try:
            while text := self._text.read(size):
                chunk = text.encode()
                self._unbroken += len(chunk)
                if self._unbroken > MOST_RECORD_BYTES:
                    raise self._past_limit(f"a record or string over {format_value(MOST_RECORD_BYTES, 'B')}")
                if b"0" * MOST_DIGITS in chunk.translate(_DIGITS_AS_ZERO):
                    raise self._past_limit(f"a run of {MOST_DIGITS:,} digits")
                try:
                    parser.send(chunk)
                except _PARSE_ERRORS as error:
                    raise self._invalid(text, error) from None
                self._advance(text)
                # The parser scans an unfinished string again with each chunk.
                size = _CHUNK if tokens else min(2 * size, 1 << 20)
                yield tokens
                del tokens[:]
            try:
                parser.close()
            except _PARSE_ERRORS:
                raise Fault(
                    f"the JSON is cut off at line {self._line:,}, column {self._column:,}; "
                    "let the profiler finish writing, or copy the file again"
                ) from None
            yield tokens
        finally:
            with suppress(*_PARSE_ERRORS):
                parser.close()

    def _advance(self, text: str) -> None:
        self._characters += len(text)
        self._line += text.count("\n")
        self._column = len(text) - text.rfind("\n") if "\n" in text else self._column + len(text)

    def _invalid(self, text: str, error: Exception) -> Fault:
        at = self._first_bad(text)
        self._advance(text[:at])
        cause = "a value that cannot be read"
        if isinstance(error, ijson.JSONError):
            said = error.args[0]
            said = said.decode(errors="replace") if isinstance(said, bytes) else said
            cause = said.splitlines()[0].split(": ", 1)[-1].rstrip(".")
        near = " ".join(text[max(0, at - 30) : at + 15].split())
        place = f"line {self._line:,}, column {self._column:,}"
        return Fault(f"invalid JSON at {place}, near {shown(near)} ({cause}); {_AGAIN}")

    def _first_bad(self, text: str) -> int:
        """The parser tells no position, so another one runs up to the bad chunk and then steps through it."""
        tokens = ijson.sendable_list()
        parser = ijson.basic_parse_coro(tokens)
        with open_text(self._path) as again:
            for start in range(0, self._characters, _CHUNK):
                parser.send(again.read(min(_CHUNK, self._characters - start)).encode())
                del tokens[:]
        # Each step scans an unfinished string again, so a huge one gets a rougher place.
        step, at = 1 + len(text) * self._unbroken // 10**9, 0
        with suppress(*_PARSE_ERRORS):
            for at in range(0, len(text), step):
                parser.send(text[at : at + step].encode())
        with suppress(*_PARSE_ERRORS):
            parser.close()
        return at

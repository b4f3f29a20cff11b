"""CSV rows by column name, as rocprofv3 writes them or a spreadsheet saves them again."""

import csv
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, NamedTuple

from gpuprof_nb._importers.text import MOST_RECORD_BYTES, Fault, shown
from gpuprof_nb._importers.trace import LARGEST
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_value

ORIGINAL = "load the file as rocprofv3 wrote it"
_HEADER_WITHIN = 20  # lines, to allow for a title
_KNOWN_COLUMNS = {"start_timestamp", "counter_value", "agent_type", "totaldurationns", "kernel_name"}
_SPACES = " \u00a0\u202f'\u2019"
_GROUPED = re.compile(rf"\d{{1,3}}([,.{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)[.,]\d+)?", re.ASCII)
_NUMBER = re.compile(r"-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d{1,3})?", re.ASCII)


class Header(NamedTuple):
    columns: list[str]  # in lower case
    delimiter: str
    line: int
    resaved: bool  # rocprofv3 quotes every name, and spreadsheets do not


def find_header(text: IO[str]) -> Header | None:
    """Reads up to the header's end."""
    for number in range(1, _HEADER_WITHIN + 1):
        line = text.readline(1 << 14)
        for delimiter in ",;\t":
            cells = (cell.strip().strip('"').strip() for cell in line.split(delimiter))
            columns = [cell.lower().replace(" ", "_") for cell in cells]
            if len(columns) > 2 and not _KNOWN_COLUMNS.isdisjoint(columns):
                return Header(columns, delimiter, number, not line.startswith('"') or delimiter != ",")
    return None


class CsvTable:
    """Iterating moves from row to row; the other methods read a cell of the current one."""

    def __init__(self, text: IO[str], header: Header) -> None:
        self._text, self._header = text, header
        self._positions = {name: position for position, name in enumerate(header.columns) if name}
        self._reader = csv.reader(
            self._lines(), delimiter=header.delimiter, skipinitialspace=True, strict=True
        )
        self._row: list[str] = []
        self._long_times = 0
        self._any_exact = False
        if twice := [name for name in self._positions if header.columns.count(name) > 1]:
            raise Fault(f"the header on line {header.line} has {twice[0].title()} twice; {ORIGINAL}")

    def __contains__(self, column: str) -> bool:
        return column in self._positions

    def __iter__(self) -> Iterator[None]:
        width = max(self._positions.values()) + 1
        try:
            for row in self._reader:
                self._row = row
                if not "".join(row).strip():
                    continue
                if len(row) < width or any(row[len(self._header.columns) :]):
                    raise self._fault(f"has {len(row)} fields for {width} columns: it is cut off or edited")
                yield
        except csv.Error as error:
            raise self._fault(f"is not valid CSV ({error})") from None

    def _lines(self) -> Iterator[str]:
        while line := self._text.readline(MOST_RECORD_BYTES):
            if len(line) == MOST_RECORD_BYTES:
                limit = format_value(MOST_RECORD_BYTES, "B")
                raise Fault(f"line {self._line + 1:,} is past the limit of {limit}; {ORIGINAL}")
            yield line

    @property
    def _line(self) -> int:
        return self._header.line + self._reader.line_num

    def _fault(self, what: str) -> Fault:
        return Fault(f"line {self._line:,} {what}; {ORIGINAL}")

    def bad(self, column: str, why: str) -> Fault:
        return self._fault(f"has {shown(self._row[self._positions[column]])} as {column.title()}, {why}")

    def text(self, column: str) -> str:
        if column not in self._positions:
            raise Fault(f"the header on line {self._header.line} has no {column.title()}; {ORIGINAL}")
        if cell := self._row[self._positions[column]].strip():
            return cell
        raise self._fault(f"has no {column.title()}")

    def text_or_none(self, column: str) -> str | None:
        return self._row[self._positions[column]].strip() or None if column in self._positions else None

    def whole(self, column: str) -> int:
        cell = self.text(column)
        if len(cell) < 19 and cell.isascii() and cell.isdigit():
            return int(cell)
        value = self._decimal(column, whole=True)
        if not 0 <= value < LARGEST or value != int(value):
            raise self.bad(column, "where a whole number belongs")
        return int(value)

    def optional(self, column: str) -> int:
        return self.whole(column) if column in self._positions else MISSING

    def real(self, column: str) -> float:
        if self.text(column).lower().lstrip("-") in ("nan", "inf"):  # a derived counter that divided by 0
            return float("nan")
        return float(self._decimal(column, whole=False))

    def _decimal(self, column: str, whole: bool) -> Decimal:
        cell = self.text(column)
        if grouped := _GROUPED.fullmatch(cell):
            mark = grouped[1]
            lone = mark in ",." and len(cell) - cell.index(mark) == 4
            if lone and (cell[0] == "0" or (mark == "." and self._header.delimiter == "," and not whole)):
                pass  # a fraction
            elif (
                lone and (not whole or cell.endswith("000")) and (mark, self._header.delimiter) != (",", ",")
            ):
                raise self.bad(column, f"in which {mark!r} may mark thousands or a fraction")
            else:
                cell = cell.replace(mark, "")
        if not _NUMBER.fullmatch(cell):
            raise self.bad(column, "which is not a number")
        value = Decimal(cell.replace(",", "."))
        # rocprofv3 itself writes some counters with a small `e`.
        if int(value.as_tuple().exponent) > 0 and (whole or "E" in cell):
            raise self.bad(column, "which a spreadsheet has rounded")
        return value

    def span(self) -> tuple[int, int]:
        start, end = self.whole("start_timestamp"), self.whole("end_timestamp")
        if 0 < end < start:
            raise self.bad("end_timestamp", "which is before the start: it is cut off or edited")
        if start >= 10**15:
            self._long_times += 2
            self._any_exact = self._any_exact or bool(start % 10 or end % 10)
        return start, end

    def doubt_about_times(self) -> str | None:
        """Spreadsheets keep 15 digits. But a 100 MHz clock, too, can end every timestamp in 0."""
        if not self._long_times or self._any_exact:
            return None
        sign = f"all {self._long_times:,} timestamps have only zeros after the 15th digit"
        if self._header.resaved:
            raise Fault(f"{sign}: a spreadsheet has rounded them; {ORIGINAL}")
        return f"In a CSV file, {sign}. If a spreadsheet saved it, they were rounded; {ORIGINAL}."

"""CSV rows by column name, as a profiler writes them or a spreadsheet saves them again."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import IO, NamedTuple

from gpuprof_nb._importers.text import MOST_RECORD_BYTES, Fault, shown
from gpuprof_nb._importers.trace import LARGEST
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.units import format_value

ORIGINAL = "load the file as the profiler wrote it"
_HEADER_WITHIN = 1 << 20  # characters, to allow for a title or for what the profiled program printed
_KNOWN_COLUMN = re.compile("timestamp|counter|agent|duration|kernel|avg|average", re.IGNORECASE)
_UNIT = re.compile(r"(.+?) ?\(([^()]{1,9})\)")
# The first kind whose columns are all there.
_KINDS = (
    ("ncu", "id process_id kernel_name"),
    ("ncu summary", "invocations metric_name"),
    ("rocprof v1", "kernelname gpu-id"),
    ("rocprof v1", "kernel_name gpu_id arch_vgpr pid"),
    ("counters", "counter_name counter_value"),
    ("kernels", "correlation_id kernel_name"),
    ("kernels", "correlation_id queue_id"),
    ("copies", "direction start_timestamp"),
    ("calls", "domain function"),
    ("agents", "node_id agent_type"),
    ("stats", "calls totaldurationns"),
    ("nsys commands", "start duration grdx strm"),
    ("nsys calls", "start duration corrid tid"),
    ("nsys ranges", "start duration lvl tid"),
    ("nsys launches", "api_start kernel_start"),
    ("nsys projected ranges", "orig_start projected_start"),
    ("nsys summary", "avg min max stddev"),
    ("nsys summary", "total_time average minimum maximum"),
    ("nsys summary", "total average minimum maximum"),
    ("nsys summary", "kavg kmin kmax"),
    ("nvprof", "type time calls avg"),
    ("nvprof", "start duration grid_x registers_per_thread"),
)
_SPACES = " \u00a0\u202f'\u2019"
_GROUPED = re.compile(rf"\d{{1,3}}([,.{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)[.,]\d+)?", re.ASCII)
_NUMBER = re.compile(r"-?\d+(?:[.,]\d*)?(?:[eE][-+]?\d{1,3})?", re.ASCII)


class Header(NamedTuple):
    kind: str
    names: list[str]  # as written
    columns: list[str]  # in lower case, and without a unit
    units: dict[str, str]  # as in `Start (ns)`
    delimiter: str
    line: int
    resaved: bool  # for a profiler that quotes every name, since spreadsheets do not


def find_header(text: IO[str]) -> Header | None:
    """Reads up to the header's end."""
    left, number = _HEADER_WITHIN, 0
    while left > 0 and (line := text.readline(left)):
        left, number = left - len(line), number + 1
        for delimiter in ",;\t" if _KNOWN_COLUMN.search(line) else "":
            with suppress(csv.Error):
                if line.count(delimiter) > 1 and (header := _as_header(line, delimiter, number)):
                    return header
    return None


def _as_header(line: str, delimiter: str, number: int) -> Header | None:
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    split = [found.groups() if (found := _UNIT.fullmatch(name[:200])) else (name, "") for name in names]
    columns = [name.lower().replace(" ", "_") for name, _ in split]
    units = {column: unit for column, (_, unit) in zip(columns, split, strict=True)}
    kind = next((kind for kind, needed in _KINDS if units.keys() >= set(needed.split())), None)
    resaved = not line.startswith('"') or delimiter != ","
    return Header(kind, names, columns, units, delimiter, number, resaved) if kind else None


class CsvTable:
    """Iterating moves from row to row; the other methods read a cell of the current one."""

    def __init__(self, text: IO[str], header: Header) -> None:
        self._text, self.header = text, header
        self._positions = {name: position for position, name in enumerate(header.columns) if name}
        self._reader = csv.reader(
            self._lines(), delimiter=header.delimiter, skipinitialspace=True, strict=True
        )
        self._row: list[str] = []
        self._long_times = 0
        self._any_exact = False
        self._point = ""  # the decimal mark, once a number has shown it
        if twice := [name for at, name in enumerate(header.columns) if self._positions.get(name, at) != at]:
            raise Fault(f"the header on line {header.line} has {twice[0].title()} twice; {ORIGINAL}")

    def __contains__(self, column: str) -> bool:
        return column in self._positions

    def __iter__(self) -> Iterator[None]:
        return self.rows()

    def rows(self, last: str | None = None) -> Iterator[None]:
        """For ncu, whose rows may end after the column `last`."""
        width = self._positions.get(last or "", max(self._positions.values())) + 1
        try:
            for row in self._reader:
                self._row = row
                if not "".join(row).strip() or (last and self._is_aside(width)):
                    continue
                if len(row) < width or any(row[len(self.header.columns) :]):
                    raise self._fault(f"has {len(row)} fields for {width} columns: it is cut off or edited")
                row += [""] * (len(self.header.columns) - len(row))
                yield
        except csv.Error as error:
            raise self._fault(f"is not valid CSV ({error})") from None

    def _is_aside(self, width: int) -> bool:
        """ncu puts messages and small tables among its rows."""
        process = "".join(self._row[self._positions["process_id"] :][:1]).strip()
        return not process[:1].isdigit() and not "".join(self._row[width // 2 :]).strip()

    def _lines(self) -> Iterator[str]:
        while line := self._text.readline(MOST_RECORD_BYTES):
            if len(line) == MOST_RECORD_BYTES:
                limit = format_value(MOST_RECORD_BYTES, "B")
                raise Fault(f"line {self._line + 1:,} is past the limit of {limit}; {ORIGINAL}")
            yield line

    @property
    def _line(self) -> int:
        return self.header.line + self._reader.line_num

    def _fault(self, what: str) -> Fault:
        return Fault(f"line {self._line:,} {what}; {ORIGINAL}")

    def bad(self, column: str, why: str) -> Fault:
        return self._fault(f"has {shown(self._row[self._positions[column]])} as {self._name(column)}, {why}")

    def _name(self, column: str) -> str:
        return self.header.names[self._positions[column]]

    def text(self, column: str) -> str:
        if column not in self._positions:
            raise Fault(f"the header on line {self.header.line} has no {column.title()}; {ORIGINAL}")
        if cell := self._row[self._positions[column]].strip():
            return cell
        raise self._fault(f"has no {self._name(column)}")

    def text_or_none(self, column: str) -> str | None:
        return self._row[self._positions[column]].strip() or None if column in self._positions else None

    def whole(self, column: str) -> int:
        cell = self.text(column)
        if len(cell) < 19 and cell.isascii() and cell.isdigit():
            return int(cell)
        value = self.decimal(column, whole=True)
        if not 0 <= value < LARGEST or value != int(value):
            raise self.bad(column, "where a whole number belongs")
        return int(value)

    def optional(self, column: str) -> int:
        return self.whole(column) if column in self._positions else MISSING

    def whole_if_given(self, column: str) -> int:
        return self.whole(column) if self.text_or_none(column) else MISSING

    def is_number(self, column: str) -> bool:
        cell = (self.text_or_none(column) or "").removeprefix("-")
        return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell))

    def real(self, column: str) -> float:
        if self.text(column).lower().lstrip("-") in ("nan", "inf"):  # a derived counter that divided by 0
            return float("nan")
        return float(self.decimal(column))

    def decimal(self, column: str, whole: bool = False) -> Decimal:
        cell = self.text(column)
        if grouped := _GROUPED.fullmatch(cell.removeprefix("-")):
            if self._marks_thousands(column, grouped[0], grouped[1], whole):
                cell = cell.replace(grouped[1], "")
        elif not (whole or self._point):
            self._point = next((mark for mark in ",." if mark in cell), "")
        if not _NUMBER.fullmatch(cell):
            raise self.bad(column, "which is not a number")
        value = Decimal(cell.replace(",", "."))
        # rocprofv3 itself writes some counters with a small `e`.
        if int(value.as_tuple().exponent) > 0 and (whole or "E" in cell):
            raise self.bad(column, "which a spreadsheet has rounded")
        return value

    def _marks_thousands(self, column: str, digits: str, mark: str, whole: bool) -> bool:
        if mark not in ",.":
            return True
        if len(digits) - digits.index(mark) > 4:
            if mark == self._point:
                raise self.bad(column, f"although {mark!r} marks a fraction in other numbers")
            self._point = {",": ".", ".": ","}[mark]
            return True
        if digits[0] == "0":
            return False
        if self._point and not whole:
            return mark != self._point
        if (mark, self.header.delimiter) == (",", ",") or (whole and not digits.endswith("000")):
            return True
        # nsys gives each figure that it scales with three decimals.
        if not whole and (self.header.delimiter == "," or self.header.kind.startswith("nsys")):
            return False
        raise self.bad(column, f"in which {mark!r} may mark thousands or a fraction")

    def span(self, first: str = "start_timestamp", last: str = "end_timestamp") -> tuple[int, int]:
        start, end = self.whole(first), self.whole(last)
        if 0 < end < start:
            raise self.bad(last, "which is before the start: it is cut off or edited")
        if start >= 10**15:
            self._long_times += 2
            self._any_exact = self._any_exact or bool(start % 10 or end % 10)
        return start, end

    def doubt_about_times(self) -> str | None:
        """Spreadsheets keep 15 digits. But a 100 MHz clock, too, can end every timestamp in 0."""
        if not self._long_times or self._any_exact:
            return None
        sign = f"all {self._long_times:,} timestamps have only zeros after the 15th digit"
        if self.header.resaved:
            raise Fault(f"{sign}: a spreadsheet has rounded them; {ORIGINAL}")
        return f"In a CSV file, {sign}. If a spreadsheet saved it, they were rounded; {ORIGINAL}."

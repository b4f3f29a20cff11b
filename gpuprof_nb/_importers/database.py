"""Columns from an SQLite file that is not trusted. Nothing is written to it, or beside it."""

import shutil
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuprof_nb._importers.progress import progress
from gpuprof_nb._importers.text import MOST_RECORD_BYTES, SHORTER, Fault, open_bytes
from gpuprof_nb._importers.trace import LARGEST, Columns
from gpuprof_nb._model.records import MISSING

MAGIC = b"SQLite format 3\0"
MOST_ROWS = 50_000_000
# The processor time that one query may take. A real view needs under a tenth of it.
QUERY_S, QUERY_S_PER_BYTE = 2.0, 2e-7
TIMED = "start IS NOT NULL AND end IS NOT NULL"
AGAIN = "copy or export the file again"
_ROWS_AT_ONCE = 1 << 16
# These read as NULL, even through a view.
_PRIVATE = ("environment", "command", "hostname", "machine_id")


@contextmanager
def open_database(path: Path) -> Iterator["Database"]:
    path = path.resolve()
    beside = [Path(f"{path}{ending}") for ending in ("-wal", "-journal")]
    logs = [log for log in beside if log.is_file() and log.stat().st_size]
    with ExitStack() as stack:
        with path.open("rb") as file:
            is_plain = file.read(len(MAGIC)) == MAGIC
        # Read-only mode would still write an index beside a log, and immutable mode ignores the log's rows.
        uri = f"{path.as_uri()}?immutable=1"
        if logs or not is_plain:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            with open_bytes(path) as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            for log in logs:
                shutil.copyfile(log, f"{copy}{str(log).removeprefix(str(path))}")
            uri, path = copy.as_uri(), copy
        size = sum(one.stat().st_size for one in (path, *logs))
        yield Database(stack.enter_context(closing(sqlite3.connect(uri, uri=True))), size)


class Database:
    """Names of tables and columns, and SQL, come from the caller's own code and never from the file."""

    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self._connection, self._size = connection, size
        self._deadline, self._is_recursive = 0.0, False
        self._numbers = defaultdict[bytes | None, int](count().__next__)
        connection.text_factory = lambda text: text.decode(errors="replace")
        longest = min(MOST_RECORD_BYTES + size, connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH))
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
        connection.set_authorizer(self._allows)
        connection.set_progress_handler(lambda: time.thread_time() > self._deadline, 5000)
        connection.create_function("numbered", 1, self._numbers.__getitem__)
        has_rowid = "type = 'table' AND sql NOT LIKE '%WITHOUT%ROWID%' AND sql NOT LIKE 'CREATE VIRTUAL%'"
        listing = f"SELECT name, {has_rowid} FROM sqlite_master WHERE type IN ('table', 'view')"
        self._has_rowid: dict[str, int] = dict(self._run("the list of tables", listing))

    def _allows(self, action: int, _table: str | None, column: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_RECURSIVE:
            self._is_recursive = True
            return sqlite3.SQLITE_DENY
        is_private = action == sqlite3.SQLITE_READ and column in _PRIVATE
        return sqlite3.SQLITE_IGNORE if is_private else sqlite3.SQLITE_OK

    def _run(self, what: str, query: str) -> list[Any]:
        allowed_s = QUERY_S + QUERY_S_PER_BYTE * self._size
        self._deadline = time.thread_time() + allowed_s
        try:
            return self._connection.execute(query).fetchall()
        except (sqlite3.Error, MemoryError, UnicodeDecodeError) as error:
            if self._is_recursive:
                raise Fault(f"{what} is a recursive view, which may never end; {AGAIN}") from None
            if time.thread_time() > self._deadline:
                limit = f"the limit of {allowed_s:.0f} s for a file of this size"
                raise Fault(f"reading {what} takes more than {limit}; {AGAIN}") from None
            if str(error) in ("interrupted", "user-defined function raised exception"):
                raise KeyboardInterrupt from None  # sqlite3 swallows it in a callback
            cause = " ".join(str(error).split())[:100]
            raise Fault(f"the database is cut off or damaged: in {what}, {cause}; {AGAIN}") from None

    def __contains__(self, table: str) -> bool:
        return table in self._has_rowid

    def has(self, table: str, *columns: str) -> bool:
        found = self._run(table, f"PRAGMA table_info({table})") if table in self else []
        return bool(found) and {*map(str.lower, columns)} <= {str(row[1]).lower() for row in found}

    def either(self, table: str, *columns: str) -> str:
        """The first of the columns that this release writes, or NULL."""
        return next((column for column in columns if self.has(table, column)), "NULL")

    def size(self, table: str) -> int:
        if table not in self:
            return 0
        most = min(MOST_ROWS, self._size)  # a view with more rows than the file has bytes makes them up
        source = table if self._has_rowid[table] else f"(SELECT 1 FROM {table} LIMIT {most + 1})"
        if (rows := int(self._run(table, f"SELECT count(*) FROM {source}")[0][0])) > most:
            reason = f"the limit of {MOST_ROWS:,} rows; {SHORTER}"
            raise Fault(
                f"{table} has more than " + (reason if rows > MOST_ROWS else f"the file can hold; {AGAIN}")
            )
        return rows

    def read(self, table: str, where: str = "1", /, **columns: str) -> Columns:
        """The value of each SQL expression in each row, with MISSING for NULL or -1.

        Values are whole numbers, unless wrapped by `text` or `real`. An absent table has no rows.
        """
        # One string for a column is several times faster than a Python object for each cell.
        joined = ", ".join(f"group_concat(ifnull({one}, -1))" for one in columns.values())
        parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, np.int64)] for name in columns}
        for stretch in self._stretches(table):
            query = f"SELECT count(*), {joined} FROM {table} WHERE {stretch} AND ({where})"
            ((rows, *cells),) = self._run(table, query)
            for (name, expression), listed in zip(columns.items(), cells if rows else (), strict=False):
                parts[name].append(_numbers(listed, rows, table, expression))
        found = {name: np.concatenate(parts.pop(name)) for name in columns}
        if coded := [name for name, expression in columns.items() if expression.startswith("numbered(")]:
            texts = [None if one is None else one.decode(errors="replace") for one in self._numbers]
            found |= {name: np.array(texts, object)[found[name]] for name in coded}
            self._numbers.clear()
            self._numbers.default_factory = count().__next__
        return found

    def rows(self, table: str, *columns: str, where: str = "1") -> list[tuple[Any, ...]]:
        """`read`, for a small table."""
        found = self.read(table, where, **{str(number): one for number, one in enumerate(columns)})
        return list(zip(*(column.tolist() for column in found.values()), strict=True))

    def _stretches(self, table: str) -> Iterator[str]:
        """Conditions that divide the table, to bound the memory and to show progress."""
        size, since = self.size(table), "1"
        with progress(size, " rows") as reach:
            for done in range(_ROWS_AT_ONCE, size if self._has_rowid.get(table) else 0, _ROWS_AT_ONCE):
                query = f"SELECT _rowid_ + 0 FROM {table} WHERE {since} ORDER BY _rowid_"
                for (first,) in self._run(table, f"{query} LIMIT 1 OFFSET {_ROWS_AT_ONCE}"):
                    yield f"{since} AND _rowid_ < {first or 0}"
                    since = f"_rowid_ >= {first or 0}"
                reach(done)
            if size:
                yield since


def text(expression: str) -> str:
    return f"numbered(CAST({expression} AS BLOB))"


def real(expression: str) -> str:
    return f"printf('%!.17g', {expression})"


def _numbers(listed: str, rows: int, table: str, expression: str) -> np.ndarray:
    is_real = expression.startswith("printf(")
    try:
        cells = pc.split_pattern(pa.array([listed], pa.large_string()), ",").flatten()
        values: np.ndarray = cells.cast(pa.float64() if is_real else pa.int64()).to_numpy()
        if len(values) == rows and (is_real or (values.min() > -LARGEST and values.max() < LARGEST)):
            return values if is_real else np.where(values == -1, MISSING, values)
    except pa.ArrowInvalid:
        pass
    raise Fault(f"{table} has a value of {expression} that is no whole number, or is too large; {AGAIN}")

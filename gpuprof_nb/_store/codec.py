"""Stored rows as bytes: for the store's own blocks, for the journal, and for another process."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuprof_nb._model.migrations import FORMAT_VERSION, earlier_unpack
from gpuprof_nb._model.schema import LAYOUT
from gpuprof_nb._store.batch import Columns, size_of

Part = tuple[str, Columns]  # a table's name, and some of its rows
# Unpacking costs 0.2 ms and gives up the GIL however few the rows, and a cluster sends many such parts.
_MOST_UNPACKED_ROWS = 4096
_MOST_ROWS = 2**24  # far more than we pack at once, so that a few bytes cannot ask for all memory


def _as_arrow(column: np.ndarray) -> Any:
    """`pa.array` and `to_numpy` would import pandas, in the middle of the user's cell."""
    buffer = pa.py_buffer(np.ascontiguousarray(column))
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [None, buffer])


def pack(rows: Columns) -> bytes:
    """As Parquet, which keeps an int64 as the step from the row before. For times and ids that is small."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_arrays(list(map(_as_arrow, rows.values())), list(rows)),
        sink,
        compression="zstd",
        store_schema=False,
        write_statistics=False,
        use_dictionary=False,
        column_encoding={name: "DELTA_BINARY_PACKED" for name, own in rows.items() if own.dtype == np.int64},
    )
    return bytes(sink.getvalue())


def unpack(packed: bytes | memoryview, names: list[str] | None = None) -> Columns:
    """Those columns, or all."""
    file = pq.ParquetFile(pa.BufferReader(packed))
    if file.metadata.num_rows > _MOST_ROWS:
        raise ValueError(f"a block of it has more than the limit of {_MOST_ROWS:,} rows")
    rows = file.read(names, use_threads=False)
    return {name: np.from_dlpack(rows[name].combine_chunks()) for name in rows.column_names}


def encode(facts: dict[str, Any], parts: Iterable[Part], packs_all: bool = False) -> bytes:
    """A line of JSON with the facts and each part's name and size, and then the parts.

    A small part is its columns as they are in memory, and has its count of rows in that line too.
    """
    heads: list[tuple[object, ...]] = []
    bodies = []
    for name, rows in parts:
        if packs_all or size_of(rows) > _MOST_UNPACKED_ROWS:
            bodies.append(pack(rows))
            heads.append((name, len(bodies[-1])))
        else:
            layout = LAYOUT[name].items()
            bodies.append(
                b"".join(rows[field].astype(dtype, copy=False).tobytes() for field, dtype in layout)
            )
            heads.append((name, len(bodies[-1]), size_of(rows)))
    return b"".join([json.dumps([facts, heads], default=np.generic.item).encode(), b"\n", *bodies])


def facts_of(encoded: bytes) -> dict[str, Any]:
    return dict(json.loads(encoded[: encoded.index(b"\n")])[0])


def decode(encoded: bytes, version: int = FORMAT_VERSION) -> tuple[dict[str, Any], list[Part]]:
    offset = encoded.index(b"\n") + 1
    (facts, heads), parts = json.loads(encoded[:offset]), []
    for name, size, *count in heads:
        body = memoryview(encoded)[offset : (offset := offset + size)]
        rows = {} if count else (earlier_unpack(version) or unpack)(body)
        for field, dtype in LAYOUT[name].items() if count else ():
            rows[field] = np.frombuffer(body, dtype, count[0])
            body = body[rows[field].nbytes :]
        parts.append((name, rows))
    return facts, parts

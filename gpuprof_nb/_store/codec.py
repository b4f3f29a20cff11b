"""Columns as a compressed Arrow file."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from gpuprof_nb._store.batch import Columns

_WRITING = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_ZERO = np.zeros(1, np.int64)


def pack(columns: Columns) -> bytes:
    """An int64 column holds the step from the row before, which for times and ids is small."""
    batch = pa.RecordBatch.from_pydict(
        {
            name: np.diff(column, prepend=_ZERO) if column.dtype == np.int64 else column
            for name, column in columns.items()
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema, options=_WRITING) as writer:
        writer.write(batch)
    return bytes(sink.getvalue())


def unpack(packed: bytes | memoryview, positions: Collection[int] = ()) -> Columns:
    """The columns at those positions, or all."""
    options = pa.ipc.IpcReadOptions(included_fields=list(positions), use_threads=False)
    batch = pa.ipc.open_file(pa.py_buffer(packed), options=options).get_batch(0)
    batch.validate()
    columns = {name: batch[name].to_numpy() for name in batch.schema.names}
    return {
        name: np.cumsum(column) if column.dtype == np.int64 else column for name, column in columns.items()
    }

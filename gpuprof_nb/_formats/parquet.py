"""One table as Parquet, typed by our own schema and not by pandas' metadata."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuprof_nb._formats.sizes import sizes_as_text, sizes_from_text
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._model.schema import OF_WORKERS
from gpuprof_nb._model.tables import table

_TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {
    **dict.fromkeys(("int64", "Int64", "Int32"), pa.int64()),
    **dict.fromkeys(("float64", "Float64"), pa.float64()),
    **dict.fromkeys(("string", "category", "object"), _TEXT),
    "bool": pa.bool_(),
}
_NEVER_NULL = ("int64", "float64", "bool")


def _to_arrow(column: "pd.Series[Any]", dtype: str) -> Any:
    if dtype == "object":
        return sizes_as_text(column)
    if dtype == "category":
        codes = column.cat.codes.to_numpy(np.int32)
        names = pa.array(column.cat.categories.tolist(), pa.string())
        return pa.DictionaryArray.from_arrays(codes, names, mask=codes < 0)
    if dtype == "string":
        return pa.array(column.tolist(), pa.string(), from_pandas=True)
    return pa.array(column, _TYPES[dtype], from_pandas=False)  # so that NaN stays NaN


def _schema(name: str, with_workers: bool) -> dict[str, str]:
    return SCHEMAS[name] | ({"worker": "category"} if with_workers and name in OF_WORKERS else {})


def encode(name: str, frame: pd.DataFrame) -> memoryview:
    schema, sink = _schema(name, "worker" in frame), pa.BufferOutputStream()
    pq.write_table(
        pa.table({column: _to_arrow(frame[column], dtype) for column, dtype in schema.items()}),
        sink,
        compression="zstd",
        store_schema=False,
        use_dictionary=[column for column, dtype in schema.items() if _TYPES[dtype] == _TEXT],
        dictionary_pagesize_limit=2**30,  # past it, a long name would be written once for each row
        column_encoding={
            c: "DELTA_BINARY_PACKED" for c, dtype in schema.items() if _TYPES[dtype] == pa.int64()
        },
    )
    return memoryview(sink.getvalue()).cast("B")


def categories_of(name: str, frame: pd.DataFrame) -> dict[str, list[str]]:
    """Parquet keeps neither the order of categories nor those that no row uses."""
    schema = _schema(name, "worker" in frame)
    return {c: frame[c].cat.categories.tolist() for c, dtype in schema.items() if dtype == "category"}


def unpacked_size(data: bytes) -> int:
    """About the memory that `decode` needs, from the footer alone."""
    footer = pq.read_metadata(pa.BufferReader(data))
    groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
    return sum(max(group.total_byte_size, 8 * group.num_rows * group.num_columns) for group in groups)


def _categorical(values: Any, categories: list[str]) -> pd.Categorical:
    positions = pc.index_in(values.dictionary, pa.array(categories, pa.string()))
    codes = positions.take(values.indices)
    if codes.null_count > values.null_count:
        raise ValueError("it has a value that is not among its categories")
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype="string"))
    return pd.Categorical.from_codes(codes.fill_null(-1).to_numpy().copy(), dtype=dtype)


def _from_arrow(values: Any, dtype: str, categories: list[str]) -> Any:
    if values.type != _TYPES[dtype]:
        found, wanted = ("text" if kind == _TEXT else kind for kind in (values.type, _TYPES[dtype]))
        raise ValueError(f"it holds {found}, not {wanted}")
    if dtype in _NEVER_NULL:
        if values.null_count:
            raise ValueError("it has missing values")
        return values.to_numpy(zero_copy_only=False, writable=True)
    if dtype == "category":
        return _categorical(values, categories)
    if dtype == "object":
        return pd.Series(sizes_from_text(values), dtype=object, copy=False)
    if dtype == "string":
        return _categorical(values, values.dictionary.to_pylist()).astype("string")
    masked: Any = pd.arrays.FloatingArray if dtype == "Float64" else pd.arrays.IntegerArray
    return masked(values.fill_null(0).to_numpy().copy(), values.is_null().to_numpy(zero_copy_only=False))


def decode(
    name: str, data: bytes, categories: Mapping[str, list[str]], with_workers: bool, later: Container[str]
) -> pd.DataFrame:
    """The columns in `later`, which the file's version did not have, are NA."""
    schema, footer = _schema(name, with_workers), pq.read_metadata(pa.BufferReader(data))
    schema = {column: dtype for column, dtype in schema.items() if f"{name}.{column}" not in later}
    stored = footer.schema.to_arrow_schema().names
    if missing := [column for column in schema if stored.count(column) != 1]:
        raise ValueError(f"it needs one column {missing[0]!r}")
    reader = pq.ParquetFile(pa.BufferReader(data), metadata=footer, read_dictionary=list(schema))
    columns = {}
    for column, dtype in schema.items():
        values = reader.read([column], use_threads=False)[column].combine_chunks()
        try:
            columns[column] = _from_arrow(values, dtype, categories.get(column, []))
        except ValueError as error:
            raise ValueError(f"column {column!r}: {error}") from None
    rows = table(name, columns)
    return rows.assign(worker=columns["worker"]) if with_workers and name in OF_WORKERS else rows

"""The public tables, and a finished recording of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpuprof_nb._model.records import MISSING

SCHEMAS: dict[str, dict[str, str]] = {
    "samples": {"time_ns": "int64", "device": "category", "metric": "category", "value": "float64"},
    "metrics": {
        "device": "string",
        "metric": "string",
        "unit": "string",
        "description": "string",
        "resolution_ns": "Int64",
        "available": "bool",
        "reason": "string",
    },
    "commands": {
        "id": "int64",
        "name": "category",
        "kind": "category",
        "backend": "category",
        "device": "category",
        "queue": "Int64",
        "thread": "Int64",
        "region": "Int64",
        "enqueued_ns": "Int64",
        "start_ns": "Int64",
        "end_ns": "Int64",
        "duration_ns": "Int64",
        "bytes": "Int64",
        "global_size": "object",
        "local_size": "object",
        "file": "category",
        "line": "Int64",
    },
    "waits": {
        "id": "int64",
        "thread": "Int64",
        "start_ns": "int64",
        "end_ns": "int64",
        "file": "category",
        "line": "Int64",
    },
    "dependencies": {"id": "int64", "after": "int64"},
    "summary": {
        "name": "string",
        "kind": "string",
        "device": "string",
        "calls": "int64",
        **dict.fromkeys(("total_ns", "mean_ns", "min_ns", "p50_ns", "p99_ns", "max_ns"), "Int64"),
        "share": "Float64",
    },
    "utilization": {
        "device": "string",
        **dict.fromkeys(("span_ns", "busy_ns", "idle_ns", "kernel_ns", "copy_ns"), "Int64"),
    },
    "devices": {
        "backend": "string",
        "device": "string",
        "name": "string",
        "available": "bool",
        "reason": "string",
    },
}


def table(name: str, columns: Mapping[str, Any]) -> pd.DataFrame:
    """The table `name`, with its columns in their order and dtypes."""
    typed = {column: pd.Series(columns[column], dtype=dtype) for column, dtype in SCHEMAS[name].items()}
    return pd.DataFrame(typed, copy=False)


def table_of_rows(name: str, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
    return table(name, {column: [row[i] for row in rows] for i, column in enumerate(SCHEMAS[name])})


def nullable(values: np.ndarray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(values, values == MISSING)


def plain(column: "pd.Series[Any]") -> np.ndarray:
    """The reverse of `nullable`."""
    return column.to_numpy(dtype=np.int64, na_value=MISSING)


@dataclass(frozen=True)
class Recording:
    """Plain data: all that analyses and views may know of a run."""

    samples: pd.DataFrame
    metrics: pd.DataFrame
    commands: pd.DataFrame
    waits: pd.DataFrame
    dependencies: pd.DataFrame
    duration_ns: int
    device_names: dict[str, str]
    dropped: dict[str, int]
    notes: list[str]
    stats: dict[str, Any]

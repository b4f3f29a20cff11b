"""A table as CSV that is safe to open in a spreadsheet."""

import codecs
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuprof_nb._formats.sizes import size_as_text
from gpuprof_nb._formats.writing import atomically

# Spreadsheets skip blanks and NUL before a formula, and East Asian ones take the full-width signs too.
_FORMULA = re.compile(r"[\s\x00]*[-=+@\t\r\n\uff0d\uff1d\uff0b\uff20]")


def _text(value: object) -> str:
    text = size_as_text(value) if isinstance(value, tuple) else str(value)
    return "'" + text if _FORMULA.match(text) else text


def _cells(column: "pd.Series[Any]") -> Any:
    if pd.api.types.is_numeric_dtype(column):
        return pa.array(column, from_pandas=True)
    codes, distinct = pd.factorize(column)
    texts = pa.array(map(_text, distinct), pa.large_string())
    return pa.DictionaryArray.from_arrays(codes, texts, mask=codes < 0)


def write(table: pd.DataFrame, path: Path) -> None:
    if table.index.name is not None:
        table = table.reset_index(allow_duplicates=True)
    cells = pa.table([_cells(column) for _, column in table.items()], names=list(map(_text, table.columns)))
    with atomically(path) as file:
        file.write(codecs.BOM_UTF8)  # without it, Excel assumes a legacy code page
        pyarrow.csv.write_csv(cells, file)

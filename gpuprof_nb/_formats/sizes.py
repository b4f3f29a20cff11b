"""Launch sizes as text: `(1024, 8)` is `1024x8`. Each distinct size is converted once."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def size_as_text(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


def sizes_as_text(column: "pd.Series[Any]") -> Any:
    """An Arrow dictionary array, null for None."""
    codes, distinct = pd.factorize(column.to_numpy())
    texts = pa.array(map(size_as_text, distinct), pa.string())
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), texts, mask=codes < 0)


def sizes_from_text(values: Any) -> np.ndarray:
    sizes = [tuple(map(int, text.split("x"))) if text else () for text in values.dictionary.to_pylist()]
    return np.asarray(np.fromiter([*sizes, None], object)[values.indices.fill_null(-1).to_numpy()])

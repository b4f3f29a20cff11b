"""JSON text made a column at a time, in Arrow arrays, where null stands for a value to leave out."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Texts = Any  # an Arrow array of large strings
_TEXT = pa.large_string()


def as_json(value: object) -> str:
    """In plain UTF-8: Perfetto shows a `\\u` escape as typed."""
    return json.dumps(value, ensure_ascii=False)


def joined(*parts: str | Texts) -> Texts:
    """The parts side by side, row by row; null where any of them is."""
    return pc.binary_join_element_wise(
        *(pa.scalar(part, _TEXT) if isinstance(part, str) else part.cast(_TEXT) for part in (*parts, ""))
    )


def numbers(values: "np.ndarray | pd.Series[Any]") -> Texts:
    array = pa.array(values)
    if pa.types.is_floating(array.type):  # JSON has neither NaN nor infinity
        array = pc.if_else(pc.is_finite(array), array, None)
    return array.cast(_TEXT)


def microseconds(nanoseconds: np.ndarray) -> Texts:
    """With three decimals, and never by way of a float. The times must not be negative."""
    whole, fraction = np.divmod(nanoseconds, 1000)
    return joined(numbers(whole), ".", pc.utf8_lpad(numbers(fraction), 3, "0"))


def quoted(column: "pd.Series[Any]", form: Callable[[Any], object] = str) -> Texts:
    """`form(value)` as JSON. A dictionary array, so that a long name is held once until it is joined."""
    codes, distinct = pd.factorize(column)
    texts = pa.array([as_json(form(value)) for value in distinct], _TEXT)
    return pa.DictionaryArray.from_arrays(codes, texts, mask=codes < 0)


def objects(members: Mapping[str, Texts]) -> Texts:
    """A JSON object for each row, of the members that are not null there."""
    parts = [joined(f',"{key}":', values).fill_null("") for key, values in members.items()]
    return joined("{", pc.ascii_ltrim(joined(*parts), ","), "}")


def concatenated(texts: Texts, separator: str, offsets: np.ndarray) -> Texts:
    """One text for each run of rows between `offsets`."""
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), pa.scalar(separator, _TEXT))

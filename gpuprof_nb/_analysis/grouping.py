"""Numbering the distinct rows of some columns."""

from typing import Any

import numpy as np
import pandas as pd


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, given codes that were handed out in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def codes_of(*columns: "pd.Series[Any]") -> tuple[np.ndarray, np.ndarray]:
    """A code for each row's combination of values, in order of appearance, and each code's first row."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own, distinct = pd.factorize(column)
        codes = pd.factorize(codes * (len(distinct) + 1) + own + 1)[0]
    return codes, first_rows(codes)

"""Changing the text in plain data."""

from collections.abc import Callable
from typing import Any


def changed(value: Any, change: Callable[[str], str]) -> Any:
    """With each string changed, in dicts, lists and tuples at any depth."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {changed(key, change): changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(changed(item, change) for item in value)
    return value


def _escaped(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encodable(value: Any) -> Any:
    """A path that is not UTF-8 holds lone surrogates, which no table or export can.

    All text passes through here as it enters a recording, so nothing that reads one need look for them.
    """
    return changed(value, _escaped)

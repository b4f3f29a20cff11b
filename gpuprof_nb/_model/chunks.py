"""Long columns in pieces, so that temporary arrays stay small and in the processor's cache."""

from collections.abc import Iterator

ROWS = 65_536


def chunks(count: int, least_rows: int = 0) -> Iterator[slice]:
    step = max(ROWS, least_rows)
    return (slice(first, first + step) for first in range(0, count, step))

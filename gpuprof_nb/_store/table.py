"""An append-only table: packed blocks of older rows, and the newest rows as they are."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gpuprof_nb._store.batch import Columns, size_of, take
from gpuprof_nb._store.codec import pack, unpack
from gpuprof_nb._store.spill import BlockStore, Fetch

BLOCK_ROWS = 65_536


class _Block(NamedTuple):
    start: int
    end: int
    fetch: Fetch


class Frozen(Mapping[str, np.ndarray]):
    """A table's columns at one instant. Each look at a column unpacks it anew."""

    def __init__(self, blocks: list[_Block], newest: Columns) -> None:
        self._blocks, self._count = blocks, len(blocks)  # the list may grow
        self._newest = newest
        self._packed_rows = blocks[-1].end if blocks else 0
        self.size = self._packed_rows + size_of(newest)

    def __iter__(self) -> Iterator[str]:
        return iter(self._newest)

    def __len__(self) -> int:
        return len(self._newest)

    def __getitem__(self, name: str) -> np.ndarray:
        column = np.empty(self.size, self._newest[name].dtype)
        for start, end, fetch in self._blocks[: self._count]:
            column[start:end] = unpack(fetch(), [name])[name]
        column[self._packed_rows :] = self._newest[name]
        return column

    def parts(self, row: int = 0) -> Iterator[Columns]:
        """The rows from that one on, a block at a time. There is always a part, if only an empty one."""
        first = bisect_right(self._blocks, row, hi=self._count, key=attrgetter("end"))
        for start, _, fetch in self._blocks[first : self._count]:
            yield _from(unpack(fetch()), row - start)
        yield _from(self._newest, row - self._packed_rows)

    def since(self, row: int) -> Columns:
        if not self.size:
            return self._newest
        *older, newest = self.parts(row)
        if not older:
            return newest
        return {name: np.concatenate([*(part[name] for part in older), newest[name]]) for name in newest}


def _from(columns: Columns, row: int) -> Columns:
    return take(columns, slice(max(0, row), None))


class Table:
    def __init__(self, dtypes: Mapping[str, type], block_store: BlockStore) -> None:
        self._block_store = block_store
        self._blocks: list[_Block] = []
        self._newest: Columns = {name: np.empty(0, dtype) for name, dtype in dtypes.items()}
        self._filled = 0
        self._frozen: Frozen | None = None
        self.size = 0

    def append(self, new: Columns) -> None:
        count = size_of(new)
        while count:
            taken = min(count, BLOCK_ROWS - self._filled)
            self._fill(new, taken)
            if self._filled == BLOCK_ROWS:
                self._seal()
            if count := count - taken:
                new = _from(new, taken)

    def frozen(self) -> Frozen:
        if self._frozen is None:
            self._frozen = Frozen(self._blocks, {n: c[: self._filled] for n, c in self._newest.items()})
        return self._frozen

    def _fill(self, new: Columns, count: int) -> None:
        end = self._filled + count
        for name, column in self._newest.items():
            if end > len(column):
                grown = np.empty(min(max(2 * end, 1024), BLOCK_ROWS), column.dtype)
                grown[: self._filled] = column[: self._filled]
                column = self._newest[name] = grown
            column[self._filled : end] = new[name][:count]
        self._filled, self.size, self._frozen = end, self.size + count, None

    def _seal(self) -> None:
        block = _Block(self.size - self._filled, self.size, self._block_store.put(pack(self._newest)))
        # New arrays, since snapshots may still be reading the old ones.
        fresh = {name: np.empty_like(column) for name, column in self._newest.items()}
        self._blocks.append(block)
        self._newest, self._filled = fresh, 0

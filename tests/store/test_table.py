import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._model.records import MISSING
from gpuprof_nb._store import spill, table
from gpuprof_nb._store.spill import BlockStore, memory_budget, off_heap
from gpuprof_nb._store.table import Table

DTYPES = {"time_ns": np.int64, "series": np.uint16, "value": np.float64}
ROW = st.tuples(
    st.sampled_from([MISSING, 2**63 - 1]) | st.integers(0, 10**15), st.integers(0, 9), st.floats()
)


def columns(rows):
    return {name: np.array([row[i] for row in rows], kind) for i, (name, kind) in enumerate(DTYPES.items())}


def as_bytes(found):
    return {name: (found[name].dtype, found[name].tobytes()) for name in found}


@given(st.lists(st.lists(ROW, max_size=12), max_size=8), st.sampled_from(["0B", "2kB", "1GB"]), st.data())
def test_every_instant_reads_back_exactly_from_memory_or_disk(batches, budget, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "BLOCK_ROWS", 5)
        patch.setenv("GPUPROF_MEMORY", budget)
        filled, rows, instants = Table(DTYPES, block_store := BlockStore()), [], []
        for batch in batches:
            filled.append(columns(batch))
            instants.append((filled.frozen(), rows := rows + batch))
        assert block_store.in_memory <= memory_budget()
    assert bool(block_store.on_disk + block_store.in_memory) == (len(rows) >= 5)
    for frozen, rows in instants:
        first = data.draw(st.integers(0, len(rows)))
        assert frozen.size == len(rows)
        assert as_bytes(frozen) == as_bytes(columns(rows))
        assert as_bytes(frozen.since(first)) == as_bytes(columns(rows[first:]))


@pytest.mark.parametrize(
    ("text", "size"),
    [("", 256 * 10**6), ("500MB", 5 * 10**8), (" 1.5 gb ", 15 * 10**8), ("2G", 2 * 10**9), ("1MiB", 2**20)],
)
def test_a_budget_as_people_type_it(monkeypatch, text, size):
    monkeypatch.setenv("GPUPROF_MEMORY", text)
    assert memory_budget() == size


@pytest.mark.parametrize("text", ["500", "-1GB", "lots", "1,5GB", "1e9B"])
def test_an_ambiguous_budget_is_refused(monkeypatch, text):
    monkeypatch.setenv("GPUPROF_MEMORY", text)
    with pytest.raises(ValueError, match="GPUPROF_MEMORY must be a size with its unit"):
        memory_budget()


def test_arrays_move_to_a_file_only_past_the_budget_and_if_it_has_room(monkeypatch):
    arrays = [np.arange(7, dtype=np.int8), np.empty(0), np.arange(6.0).reshape(3, 2), np.arange(9)[::2]]
    assert off_heap(arrays) is arrays
    monkeypatch.setenv("GPUPROF_MEMORY", "10B")
    for moved, original in zip(off_heap(arrays), arrays, strict=True):
        np.testing.assert_array_equal(moved, original, strict=True)
        assert moved.flags.writeable and not moved.flags.owndata and not np.shares_memory(moved, original)
    monkeypatch.setattr(spill, "_temporary_file", lambda: spill.FileIO("/dev/full", "w"))
    assert off_heap(arrays) is arrays

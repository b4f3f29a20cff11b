"""The merge follows the schema: whatever tables and columns there are, it carries them."""

from dataclasses import replace

import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._model.schema import OF_WORKERS, RECORDED, Role
from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._processes.ranks.joining import Rank, joined
from tests.formats.test_released import DATA

LATER_NS = 10**9
# The whole has its own of these. Series have tests of their own.
NOT_CARRIED = ("workers", "tasks", "cells", "samples", "metrics")


@pytest.fixture(scope="module")
def one():
    return replace(gp.load(DATA / "version1-every-table.gpuprof")._recording, notes=[])


@pytest.fixture(scope="module")
def both(one):
    return joined([Rank("a", one, 0, None, {}), Rank("b", one, LATER_NS, None, {})], [], [])


@pytest.mark.parametrize("name", [name for name in OF_WORKERS if name not in NOT_CARRIED])
def test_each_column_moves_as_its_role_says(one, both, name):
    own, merged = one.tables[name], both.tables[name]
    first, second = (merged[merged["worker"] == rank].reset_index(drop=True) for rank in "ab")
    assert len(first) == len(second) == len(own)
    for field, column in RECORDED[name].public.items():
        given, a, b = (rows[field] for rows in (own, first, second))
        if column.role is Role.TIME:
            pd.testing.assert_series_equal(a, given)
            pd.testing.assert_series_equal(b, given + LATER_NS)
        elif column.role in (Role.ID, Role.THREAD, Role.QUEUE, Role.DEVICE):
            assert set(a.dropna()).isdisjoint(b.dropna()), field
            assert [*pd.factorize(a)[0]] == [*pd.factorize(b)[0]] == [*pd.factorize(given)[0]], field
        else:
            assert rows_of(a.to_frame()) == rows_of(b.to_frame()) == rows_of(given.to_frame()), field


def test_no_table_is_left_behind(one, both):
    for name in RECORDED.keys() - NOT_CARRIED - {"stacks"}:  # processes share their frames
        assert len(both.tables[name]) == 2 * len(one.tables[name]), name
        assert RECORDED[name].stored or name == "regions", f"{name} needs a stored form, to travel in batches"

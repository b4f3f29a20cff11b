"""`gp.benchmark` on real work. Every effect that a verdict hangs on is fivefold or more."""

import copy
import ctypes
import itertools
import random
import sys
import types

import numpy as np
import pandas as pd
import pytest

import gpuprof_nb as gp
from gpuprof_nb._api.benchmark import trial
from gpuprof_nb._api.benchmark.results import copy_of, difference
from gpuprof_nb._native import library
from tests.helpers import eventually, our_threads
from tests.views.test_views import NASTY, picture_of

MS = 1_000_000


@pytest.fixture
def spend(monkeypatch):
    """A clock that moves only when a variant says so."""
    now = [0]
    for module in (trial, sys.modules["gpuprof_nb._api.benchmark"]):
        monkeypatch.setattr(module, "perf_counter_ns", lambda: now[0])

    monkeypatch.setattr(trial, "crowded_share", lambda *_: None)

    def spend(ms):
        now[0] += round(ms * MS)

    spend.total_ms = lambda: now[0] / MS
    return spend


def test_the_table_has_exact_ratios_against_the_first(spend):
    table = gp.benchmark({"old": lambda: spend(3), "new": lambda: spend(2), "twin": lambda: spend(3)})
    assert list(table.columns[:8]) == [
        *("name", "rounds", "elapsed_ns", "device_ns", "ratio", "ratio_low", "ratio_high", "within_noise")
    ]
    assert table["elapsed_ns"].tolist() == [3 * MS, 2 * MS, 3 * MS]
    assert table["ratio"].tolist() == pytest.approx([1, 2 / 3, 1])
    assert table["within_noise"].tolist() == [True, False, True]
    assert table["device_ns"].isna().all()
    assert repr(table).startswith("new, against old: faster, 33% less time")
    assert spend.total_ms() < 2000  # it was tight long before the budget's end
    assert our_threads() == []


def test_noise_spends_the_budget_and_no_more(spend):
    noise = random.Random(0)
    gp.benchmark(dict.fromkeys("ab", lambda: spend(noise.uniform(1, 20))), budget="2s")
    assert 1950 < spend.total_ms() < 2100


def test_compiling_and_a_slow_start_are_left_out_and_cost_no_rounds(spend):
    times = itertools.chain([60_000, 50, 40, 30, 20, 10, 5], itertools.repeat(2))
    table = gp.benchmark({"plain": lambda: spend(4), "compiled": lambda: spend(next(times))}, budget=1)
    assert (table["ratio_high"][1], table["rounds"][1] >= 20) == (pytest.approx(0.5), True)


def test_variants_slower_than_the_budget_still_get_a_verdict(spend):
    table = gp.benchmark({"a": lambda: spend(9000), "b": lambda: spend(3000)}, budget=1)
    assert (table["rounds"][1], table["verdict"][1]) == (1, "faster")


def test_the_order_is_random_without_the_users_generator_and_no_profile_is_left(spend):
    order, state, last = [], random.getstate(), gp.last()
    gp.benchmark({name: lambda name=name: order.append(name) or spend(1) for name in "ab"}, budget=2)
    assert set(zip(order[::2], order[1::2], strict=True)) == {("a", "b"), ("b", "a")}
    assert (random.getstate(), gp.last()) == (state, last)


def test_a_sweep_has_a_row_for_each_setting_and_a_plot(spend):
    variants = {NASTY: lambda n, dtype: spend(n), "flat": lambda n, dtype: spend(10)}
    table = gp.benchmark(variants, budget=2, over={"n": [1, 10, 100], "dtype": [np.float32]})
    assert table["n"].tolist() == [1, 1, 10, 10, 100, 100]
    assert table["verdict"].dropna().tolist() == ["slower", "same", "faster"]
    html = table._repr_html_()
    assert {"n", "100", "flat, dtype=float32"} <= set(picture_of(html).itertext())
    assert (html.count("<img"), "\x1b" in repr(table)) == (1, False)
    for derived in (table.head(3), table[["name", "ratio"]], table.set_index("name"), copy.deepcopy(table)):
        assert "flat" in repr(derived)


@pytest.mark.parametrize("kind", [MemoryError, KeyboardInterrupt])
def test_an_exception_passes_on_with_what_was_measured(spend, capsys, kind):
    calls = itertools.count()

    def fails(n):
        if n == 2 and next(calls) == 25:
            raise kind
        spend(n)

    with pytest.raises(kind) as caught:
        gp.benchmark({"a": lambda n: spend(1), "b": fails}, budget=3, over={"n": [1, 2, 3]})
    table = caught.value.benchmark
    assert (table["n"].tolist(), table["ratio"].tolist()) == ([1, 1, 2, 2], pytest.approx([1, 1, 1, 2]))
    assert f"ended early, with {kind.__name__} in 'b' at n=2." in capsys.readouterr().out
    assert our_threads() == []


def test_a_failure_in_the_first_call_is_just_raised(capsys):
    with pytest.raises(ZeroDivisionError, match="in 'b'"):
        gp.benchmark({"a": list, "b": lambda: 1 / 0})
    assert (capsys.readouterr().out, our_threads()) == ("", [])


def test_results_are_compared_as_they_were_returned(spend):
    shared = np.zeros(3)

    def into_shared(value):
        return lambda: (spend(1), shared.fill(value), shared)[-1]

    variants = {"a": into_shared(1), "close": into_shared(1 + 1e-12), "wrong": into_shared(3)}
    table = gp.benchmark(variants | {"silent": lambda: spend(1)}, budget=0.1)
    assert table["same_result"].tolist() == [pd.NA, True, False, pd.NA]
    assert table.notes == ["'wrong' gives another result than 'a': it is off by up to 2."]
    counter = itertools.count()
    table = gp.benchmark(dict.fromkeys("ab", lambda: spend(1) or next(counter)), budget=0.1)
    assert table["same_result"].isna().all()
    assert "changes with each call" in table.notes[0]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (np.float32([1, 1e-9, np.nan, np.inf]), np.array([1.00001, 0, np.nan, np.inf]), None),
        (np.array([1e9, 1, 1]), np.array([1e9, 1, 1.5]), "it is off by up to 0.5"),
        (np.array([1.0, np.inf]), np.array([1.0, 5]), "it is off by NaN or infinity"),
        ([1.0], [np.nan], "it is off by NaN or infinity"),
        (np.uint8([0]), np.uint8([1]), "it is off by up to 1"),
        (2**62, 2**62 + 1, "it is off by up to 1"),
        ({"x": (np.ones(2), "a")}, {"x": (np.ones(3), "a")}, "['x'][0] has shape (3,), not (2,)"),
        ("a", "b", "it has other values"),
        ({"x": 1}, {"y": 1}, "it has other parts"),
    ],
)
def test_what_counts_as_another_result(first, second, words):
    assert difference(copy_of(first), copy_of(second)) == words


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((3,), TypeError, "lambda: f"),
        (({"a": None},), TypeError, "'a' must be a function"),
        (({},), ValueError, "at least one"),
        ((list, "soon"), ValueError, "cannot read the budget"),
        ((list, 1, [1]), TypeError, "`over` is a dict"),
        ((list, 1, {"n": 5}), TypeError, "must be a list"),
        ((list, 1, {"n": []}), ValueError, "no values"),
        ((list, 1, {"ratio": [1]}), ValueError, "cannot be called 'ratio'"),
        ((lambda: (yield),), TypeError, "generator, so its work has not run"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        gp.benchmark(*arguments)


def test_a_profile_around_it_is_told(spend):
    with gp.Session(metrics="none"):
        assert "include its cost" in gp.benchmark(lambda: spend(1), budget=0.05).notes[0]


@pytest.mark.parametrize("drops_queue", [False, True])
def test_opencl_work_ends_within_its_call_and_timed_calls_are_not_traced(device, drops_queue):
    import pyopencl as cl

    context, epoch = cl.Context([device]), ctypes.c_int64.in_dll(library(), "opencl_epoch")
    kept, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 24)
    events, traced = [], []

    def fill():
        assert all(event.command_execution_status == cl.command_execution_status.COMPLETE for event in events)
        events[:] = [
            cl.enqueue_fill_buffer(
                cl.CommandQueue(context) if drops_queue else kept, buffer, b"x", 0, 1 << 24
            )
        ]
        traced.append(epoch.value % 2)

    references = kept.reference_count
    table = gp.benchmark({"fill": fill, "idle": lambda: None}, budget=0.1)
    assert (table["device_ns"][0] > 10_000, table["device_ns"][1]) == (True, 0)
    assert (traced[0], any(traced[-table["rounds"][0] :])) == (1, False)
    events.clear()
    buffer.release()  # PoCL keeps its last event, and so the queue
    assert eventually(lambda: kept.reference_count == references)


@pytest.mark.parametrize("returns", [True, False])
def test_jaxs_arrays_are_awaited_whether_or_not_they_are_returned(spend, monkeypatch, returns):
    class Array:
        def is_deleted(self):
            return False

        def block_until_ready(self):
            spend(5)

    array = Array()
    tree_util = types.SimpleNamespace(tree_leaves=lambda result: [] if result is None else [result])
    jax = types.SimpleNamespace(
        Array=Array, live_arrays=lambda: [] if returns else [array], tree_util=tree_util
    )
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(
        sys.modules, "jax._src.xla_bridge", types.SimpleNamespace(backends_are_initialized=lambda: True)
    )
    assert gp.benchmark(lambda: array if returns else None, budget=0.2)["elapsed_ns"].item() == 5 * MS

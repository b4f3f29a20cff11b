"""Progress points, regions and counters, in real sessions."""

import asyncio
import inspect
import math
import pickle
import threading
import time
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gpuprof_nb as gp
from gpuprof_nb._capture.points import calls
from gpuprof_nb._capture.points.reader import MOST_COUNTERS
from gpuprof_nb._model.columns import SCHEMAS
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.reduce import BAR
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.scene import HOST
from tests.analysis.replay.simulated import MS, run
from tests.analysis.replay.test_cases import requests
from tests.formats.example import recording
from tests.helpers import race


def session(**options):
    return gp.Session(backends="host", metrics="none", **options)


def counts(table):
    return {name: tuple(rest) for name, *rest in table[["name", "delta", "arrival", "departure"]].to_numpy()}


def parents(profile):
    regions = profile.regions
    names = dict(zip(regions["id"], regions["name"], strict=True))
    return Counter((name, names.get(parent)) for name, parent in regions[["name", "parent"]].to_numpy())


def test_with_no_session_nothing_is_kept():
    with gp.region("before"):
        gp.progress("before")
        gp.counter("before", 1)
        with session() as own, gp.region("during"):
            pass
    gp.progress("after")
    assert calls.inbox is None
    assert counts(own.profile.progress()) == {"during": (0, 1, 1)}
    assert parents(own.profile) == {("during", None): 1}


def test_counts_are_exact_under_threads():
    shared = gp.region("shared")

    def work():
        for _ in range(2000):
            with shared, gp.region("inner"):
                gp.progress("items", 3)
                gp.counter("value", 1)

    with session() as own:
        race(*[work] * 8)
    profile = own.profile
    each = (0, 16_000, 16_000)
    assert counts(profile.progress()) == {"items": (48_000, 0, 0), "shared": each, "inner": each}
    assert parents(profile) == {("shared", None): 16_000, ("inner", "shared"): 16_000}
    assert (profile.samples["metric"] == "value").sum() == 16_000
    pairs = profile.regions.merge(profile.regions, left_on="parent", right_on="id")
    assert pairs.eval("thread_x == thread_y and start_ns_y <= start_ns_x and end_ns_x <= end_ns_y").all()


def test_each_asyncio_task_has_its_own_nesting():
    @gp.region("request")
    async def request(number):
        await asyncio.sleep(0.02)
        with gp.region("reply"):
            await asyncio.sleep(0.001 * (number % 7))
        return number

    async def serve():
        with gp.region("batch"):
            return await asyncio.gather(*map(request, range(200)))

    assert inspect.iscoroutinefunction(request)
    with session() as own:
        assert asyncio.run(serve()) == list(range(200))
    assert parents(own.profile) == {("batch", None): 1, ("request", "batch"): 200, ("reply", "request"): 200}
    regions = own.profile.regions
    assert (regions["end_ns"] - regions["start_ns"])[regions["name"] == "request"].min() >= 19 * MS


def test_a_task_may_outlive_the_region_that_made_it():
    async def later():
        with gp.region("later"):
            pass

    async def main():
        with gp.region("outer"):
            with gp.region("spawner"):
                task = asyncio.create_task(later())
            await task

    with session() as own:
        asyncio.run(main())
    assert parents(own.profile)["later", "outer"] == 1


def test_a_decorated_function_is_still_itself():
    @gp.region("fib", flops=2.5, bytes=4e9)
    def fib(n: int, *, fail=False):
        """Slowly."""
        if fail:
            raise KeyError(n)
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    assert (fib(5), fib.__name__, fib.__doc__) == (5, "fib", "Slowly.")
    assert list(inspect.signature(fib).parameters) == ["n", "fail"]
    with session() as own:
        fib(4)
        with pytest.raises(KeyError):
            fib(0, fail=True)
    assert parents(own.profile) == {("fib", None): 2, ("fib", "fib"): 8}
    assert own.profile.regions["end_ns"].notna().all()
    assert own.profile.regions[["flops", "bytes"]].drop_duplicates().to_numpy().tolist() == [[2.5, 4 * 10**9]]


def test_generators_leave_regions_in_any_order():
    def stream(name):
        with gp.region(name):
            yield

    with session() as own:
        first, second = stream("first"), stream("second")
        next(first), next(second)
        first.close()
        with gp.region("between"):
            pass
        second.close()
        with gp.region("afterwards"):
            pass
    assert own.profile.regions["end_ns"].notna().all()
    assert {("between", "second"), ("afterwards", None)} <= set(parents(own.profile))


def test_a_region_that_is_open_at_the_stop_has_arrived_and_not_departed():
    own = session().start()
    with gp.region("open"):
        profile = own.stop()
    row = profile.progress().iloc[0]
    assert (row["arrival"], row["departure"], row["latency_mean_ns"]) == (1, 0, pd.NA)
    assert profile.regions["end_ns"].isna().all()
    assert "0 (1 begun)" in repr(profile)


def test_nested_sessions_each_get_their_own_time():
    with session() as outer:
        gp.progress("items")
        with session() as inner:
            gp.progress("items", 10)
        gp.progress("items", 100)
    assert [s.profile.marks["count"].tolist() for s in (outer, inner)] == [[1, 10, 100], [10]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gp.progress(3), TypeError, "name must be text"),
        (lambda: gp.progress("a", 1.5), TypeError, "whole number"),
        (lambda: gp.progress("a", -1), ValueError, "from 0 to"),
        (lambda: gp.progress("a", 10**30), ValueError, "from 0 to"),
        (lambda: gp.counter("a", "1.5"), TypeError, "must be a number"),
        (lambda: gp.counter("a", 1, unit=None), TypeError, "unit must be text"),
        (lambda: gp.region("a", flops=math.nan), ValueError, "flops"),
        (lambda: gp.region(len), TypeError, 'write @gp.region("name")'),
        (lambda: gp.region("a")(lambda: (yield)), TypeError, "inside it"),
        (lambda: gp.region("a")(dict), TypeError, "decorates a function"),
    ],
)
def test_a_bad_argument_fails_alike_with_and_without_a_session(call, error, message):
    with pytest.raises(error) as without:
        call()
    with session() as own, pytest.raises(error) as within:
        call()
    assert message in str(without.value) == str(within.value)
    assert own.profile.progress().empty


def test_counters_are_series_like_any_other():
    with session() as own:
        for value in (np.float32(2), 1, math.nan, -math.inf, np.array(-3.0)):
            gp.counter("train loss [a,b]", value, unit="nats")
        gp.counter("train loss [a,b]", np.ones(2), unit="nats")
        gp.progress("items", np.int64(2))
    profile = own.profile
    values = profile.samples.query("device == 'user'")["value"].tolist()
    assert values == approx([2, 1, math.nan, -math.inf, -3], nan_ok=True)
    assert profile.metrics.query("device == 'user'")["unit"].tolist() == ["nats"]
    assert list(profile.timeseries("train loss [a,b]")) == ["train loss [a,b]"]
    assert "were left out (TypeError" in profile.notes[0]
    assert Explorer(profile._recording).tracks[-1].points[:, 1].tolist() == [2, 1, -3]
    assert "train loss [a,b]" in repr(profile)
    assert "<img" in profile._repr_html_()


def test_too_many_names_are_counted_and_explained():
    with session() as own:
        for number in range(MOST_COUNTERS + 5):
            gp.counter(f"loss {number}", 1.0)
            gp.progress(f"step {number}")
    assert own.profile.dropped["samples"] == 5
    assert len(own.profile.progress()) == MOST_COUNTERS + 5
    assert [note.split(".")[0] for note in own.profile.notes] == [
        "Only the first 256 counters are kept",
        "Only the first 12 progress points are plotted",
    ]


def test_the_figures_of_a_known_run():
    table = run(requests).progress()
    assert table.dtypes.astype(str).to_dict() == SCHEMAS["progress"]
    rows = table.set_index("name")
    assert rows.loc["served"].tolist() == [88, 0, 0, approx(88 / 1.05), pd.NA, pd.NA, pd.NA, pd.NA]
    assert rows.loc["request"].tolist() == approx([0, 11, 11, 11 / 1.05, *[40 * MS] * 3, 440 / 1050])
    assert gp.Profile(recording()).progress().dtypes.equals(table.dtypes)


def test_percentiles():
    regions = [{"id": n, "name": "a", "thread": 1, "start_ns": 0, "end_ns": 1 + n} for n in range(101)]
    row = gp.Profile(recording(regions=regions, duration_ns=200)).progress().iloc[0]
    assert (row["latency_mean_ns"], row["latency_p50_ns"], row["latency_p99_ns"]) == (51, 51, 100)


def test_the_mean_in_flight_obeys_littles_law_and_its_plot_agrees():
    def client():
        for _ in range(10):
            with gp.region("request"):
                time.sleep(0.01)

    with session(interval="100us") as own:
        race(*[client] * 4)
    row, samples = own.profile.progress().iloc[0], own.profile.samples
    assert row["in_flight_mean"] == approx(row["per_second"] * row["latency_mean_ns"] / 1e9)
    plotted = samples.loc[samples["metric"] == "request.in_flight", "value"]
    assert plotted.mean() == approx(row["in_flight_mean"], rel=0.01)
    assert 1 < plotted.max() <= 4


@pytest.mark.parametrize("seed", range(5))
def test_intervals_add_and_subtract(seed):
    profile = run(requests)
    cuts = [0, *sorted(np.random.default_rng(seed).integers(560 * MS, 1050 * MS, 3).tolist()), None]
    parts = [profile.progress(start, end) for start, end in pairwise(cuts)]
    assert sum(parts).equals(profile.progress())
    assert (profile.progress(end_ns=cuts[2]) - profile.progress(end_ns=cuts[1])).equals(parts[1])
    total = parts[0]
    total += parts[1]
    total += parts[2]
    assert total.equals(profile.progress(0, cuts[3]))
    assert parts[0].equals(profile.progress(0, cuts[1]))
    with pytest.raises(ValueError, match="only an earlier snapshot"):
        parts[0] - profile.progress()
    with pytest.raises(ValueError, match="is after"):
        profile.progress(2, 1)


def test_snapshots_of_a_running_session_subtract_also_after_save_and_load(tmp_path):
    with session() as own:
        gp.progress("items", 5)
        with gp.region("long"):
            own.profile.save(tmp_path / "early.gpuprof")
        gp.progress("items", 2)
    own.profile.save(tmp_path / "late.gpuprof")
    early, late = (gp.load(tmp_path / f"{name}.gpuprof").progress() for name in ("early", "late"))
    assert late.equals(own.profile.progress())
    assert counts(late - early) == {"items": (2, 0, 0), "long": (0, 0, 1)}
    assert (pickle.loads(pickle.dumps(late)) - early).equals(late - early)


def test_a_snapshot_never_has_a_departure_without_its_arrival():
    stopping = threading.Event()

    def work():
        while not stopping.is_set():
            with gp.region("pass"):
                time.sleep(0)

    def look():
        try:
            for _ in range(10):
                for _, arrived, departed in counts(own.profile.progress()).values():
                    assert departed <= arrived
        finally:
            stopping.set()

    with session() as own:
        race(work, work, look)
    assert own.profile.regions["end_ns"].notna().all()


def test_the_live_view_gets_lanes_and_series_that_the_result_keeps():
    def update():
        running = own._running
        content, buffers = feed.update(running._snapshot(), running._elapsed_ns())
        bars = np.frombuffer(buffers[0], BAR)
        return content, bars[bars["lane"] != HOST]

    feed = Feed([], 10 * MS)
    with session() as own, gp.region("epoch"):
        for _ in range(3):
            with gp.region("step"):
                time.sleep(0.02)
            gp.progress("images", 32)
            gp.counter("loss", 0.5)
        content, bars = update()
        assert len(update()[1]) == 0
    assert [label for _, label in content["lanes"]] == ["host", "host waits", "regions", ""]
    assert [content["names"][name][0] for name in bars["name"]] == ["step"] * 3
    assert [item["name"] for item in content["unfinished"] if item["lane"] != HOST] == ["epoch"]
    assert {track["label"]: track["shown"] for track in content["tracks"]} == {
        "epoch.in_flight": True,
        "step.departures": False,
        "step.latency": True,
        "step.in_flight": False,
        "images.rate": True,
        "loss": True,
    }
    final, _ = Explorer(own.profile._recording).message()
    assert {content["names"][name] for name in bars["name"]} < {*final["names"].values()}
    assert {track["key"] for track in content["tracks"]} < {track["key"] for track in final["tracks"]}

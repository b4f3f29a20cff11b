import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._analysis.activity import peak_levels
from gpuprof_nb._analysis.intervals import spread, union
from tests.helpers import values
from tests.made_up import MS, MadeUp

intervals = st.lists(st.tuples(st.integers(-10, 110), st.integers(0, 50), st.integers(1, 5)), max_size=20)


@pytest.fixture(scope="module")
def profile():
    made = MadeUp()
    made.command("big", 0, 10 * MS)
    made.command("big", 20 * MS, 50 * MS, enqueued=0)
    made.command("copy", 45 * MS, 65 * MS, kind="copy", size=2000, queue=1)
    made.command("big", 0, 40 * MS, device="b")
    made.command("stuck", 70 * MS, None)
    made.samples("host.memory", [5 * MS, 10 * MS, 35 * MS], [1.0, 3.0, 8.0])
    return made.profile(80 * MS)


def test_summary(profile):
    rows = profile.summary().astype(object).to_numpy().tolist()
    assert rows == [
        ["big", "kernel", "a", 2, 40 * MS, 20 * MS, 10 * MS, 20 * MS, 29_800_000, 30 * MS, 0.4],
        ["big", "kernel", "b", 1, *[40 * MS] * 6, 0.4],
        ["copy", "copy", "a", 1, *[20 * MS] * 6, 0.2],
        ["stuck", "kernel", "a", 1, *[pd.NA] * 7],
    ]


def test_utilization_counts_overlap_once(profile):
    assert profile.utilization().to_numpy().tolist() == [
        ["a", 65 * MS, 55 * MS, 10 * MS, 40 * MS, 20 * MS],
        ["b", 40 * MS, 40 * MS, 0, 40 * MS, 0],
    ]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("device.busy", [100, 0, 100, 100, 100, 100, 50, 0]),
        ("device.launches", [200, 0, 0, 0, 0, 0, 0, 100]),
        ("device.copy_bandwidth", [0, 0, 0, 0, 5e4, 1e5, 5e4, 0]),
        ("device.queue_depth", [2, 1, 1, 1, 1.5, 1, 0.5, 1]),
    ],
)
def test_counters_from_commands(profile, metric, expected):
    assert profile.timeseries()[f"{metric}@a"].tolist() == pytest.approx(expected)


def test_timeseries_averages_and_leaves_holes_where_nothing_was_sampled(profile):
    series = profile.timeseries("host.memory", interval="10ms")
    assert list(series.columns) == ["host.memory"]
    assert series["host.memory"].dropna().to_dict() == {10 * MS: 2.0, 40 * MS: 8.0}
    assert profile.timeseries("device.busy", "40ms")["device.busy@a"].tolist() == [75, 62.5]
    with pytest.raises(ValueError, match="unknown metric 'nope'"):
        profile.timeseries("nope")
    assert MadeUp().profile(MS).timeseries().empty


def test_samples_are_in_time_order(profile):
    assert profile.samples["time_ns"].is_monotonic_increasing
    assert values(profile, "host.memory").tolist() == [1, 3, 8]


@given(intervals, st.integers(1, 30))
def test_spread_and_union_agree_with_counting_each_instant(triples, step):
    starts, lengths, rates = np.array(triples, np.int64).reshape(-1, 3).T
    edges = np.append(np.arange(0, 100, step), 100)
    covers = (starts[:, None] <= np.arange(100)) & (np.arange(100) < (starts + lengths)[:, None])
    expected = np.add.reduceat((covers * rates[:, None]).sum(axis=0), edges[:-1])
    assert spread(starts, starts + lengths, edges, rates.astype(float)).tolist() == expected.tolist()
    busy = np.add.reduceat(covers.any(axis=0).astype(int), edges[:-1])
    assert spread(*union(starts, starts + lengths), edges).tolist() == busy.tolist()


def test_a_short_lived_buffer_shows_in_its_windows_peak():
    peaks = peak_levels(np.array([12, 14, 16]), np.array([5.0, 90.0, 7.0]), np.array([0, 10, 20, 30]))
    assert peaks.tolist() == [0, 90, 7]

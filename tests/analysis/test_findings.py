"""Findings and line totals, with exact answers."""

import pickle
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuprof_nb as gp
from gpuprof_nb._model.records import MISSING, Source
from gpuprof_nb._model.tables import rows_of, table_of_rows
from tests.made_up import MS, MadeUp

US = 1000


def stakes(profile):
    return rows_of(profile.findings()[["kind", "at_stake_ns", "line"]])


def everything_wrong():
    made = MadeUp()
    made.build(0, 100 * MS, line=1)
    for i in range(1000):  # 100 to 300 ms
        made.command("tiny", 100 * MS + i * 200 * US, 100 * MS + i * 200 * US + 10 * US, line=2)
    made.command("late", 600 * MS, 601 * MS, line=5)
    for i in range(50):  # 601 to 901 ms: 3 ms of kernel, waited for, then 3 ms of host work
        start = (601 + 6 * i) * MS
        made.command("step", start, start + 3 * MS, line=7)
        made.wait(start, start + 3 * MS, line=8)
    return made


def test_each_idle_stretch_is_counted_once_and_the_largest_comes_first():
    assert stakes(everything_wrong().profile(898 * MS)) == [
        ("idle device", 300 * MS + 190 * US, 5),
        ("launch-bound", 999 * 190 * US, 2),
        ("wait in a loop", 49 * 3 * MS, 8),
        ("compilation", 100 * MS, 1),
    ]


def test_the_top_three_are_in_the_summary_and_all_in_the_table():
    profile = everything_wrong().profile(898 * MS)
    for shown in (repr(profile), profile._repr_html_()):
        assert "33% of the time at stake (300 ms)" in shown and "190 ms at stake · cell.py line 2" in shown
        assert ("Compilation" in shown, "1 more finding in findings()" in shown) == (False, True)
    table = profile.findings()
    assert table["advice"][3] in table._repr_html_().replace("&#x27;", "'")
    assert "cell.py line 1" in repr(table)
    assert type(table.head(1)) is pd.DataFrame
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)), table)
    table["mine"] = 1
    assert "mine" in repr(table)


def test_idle_time_is_not_claimed_where_a_command_has_no_times():
    made = everything_wrong()
    made.command("unknown", MISSING, MISSING, enqueued=300 * MS)
    assert stakes(made.profile(898 * MS)) == [("compilation", 100 * MS, 1)]


def test_a_delay_after_the_enqueue_is_not_blamed_on_the_host():
    made = MadeUp()
    made.command("k", 900 * MS, 1000 * MS, enqueued=0)
    assert stakes(made.profile(1000 * MS)) == []


def test_the_time_between_monitored_cells_is_not_idle_time():
    made = MadeUp()
    made.command("k", 0, 100 * MS)
    made.command("k", 9000 * MS, 9100 * MS)
    recording = made.profile(9200 * MS)._recording
    cells = table_of_rows("cells", [(1, 0, 100 * MS), (2, 9000 * MS, 9200 * MS)])
    assert stakes(gp.Profile(recording.with_tables(cells=cells))) == [("idle device", 100 * MS, 2)]


@pytest.mark.parametrize(("ending", "cure"), [("", "second queue"), (" (migration)", "cudaMemPrefetchAsync")])
def test_migrations_are_overlapped_by_prefetching(ending, cure):
    made = MadeUp()
    for start in range(0, 100 * MS, 10 * MS):
        made.command(f"copy to device{ending}", start, start + 4 * MS, kind="copy")
        made.command("k", start + 4 * MS, start + 10 * MS)
    assert cure in made.profile(100 * MS).findings()["advice"].item()


@pytest.mark.parametrize(
    ("name", "lag", "expected"),
    [
        ("copy to device", 6, [("transfer-bound", 60 * MS, 4), ("copies could overlap", 36 * MS, 4)]),
        ("Memcpy HtoD (Pageable -> Device)", 0, [("transfer-bound", 20 * MS, 4)]),
        ("Memcpy DtoD (Device -> Device)", 6, []),
    ],
)
def test_transfers(name, lag, expected):
    made, period = MadeUp(), (10 if lag else 6) * MS
    for start in range(0, 10 * period, period):
        made.command(name, start, start + 6 * MS, kind="copy", size=1000, line=4)
        made.command("k", start + lag * MS, start + (lag + 4) * MS, queue=1)
    assert stakes(made.profile(10 * period)) == expected


def test_a_phase_of_copies_cannot_overlap_the_kernels_of_another_phase():
    made = MadeUp()
    for start in range(0, 1000 * MS, 50 * MS):
        made.command("k", start, start + 49 * MS)
        made.command("copy to host", start + 49 * MS, start + 50 * MS, kind="copy")
    made.command("copy to device", 1000 * MS, 1900 * MS, kind="copy")
    made.command("k", 1900 * MS, 2000 * MS)
    assert stakes(made.profile(2000 * MS)) == []


@given(st.lists(st.tuples(st.integers(0, 10**8), st.integers(0, 10**6), st.integers(0, 3)), max_size=120))
def test_no_more_idle_time_is_at_stake_than_there_was(events):
    made = MadeUp()
    for start, duration, kind in sorted(events):
        record = {0: made.wait, 1: made.build}.get(kind, lambda *span: made.command("k", *span))
        record(start, start + duration)
    profile = made.profile(2 * 10**8)
    idle = profile.findings().query("kind != 'compilation'")["at_stake_ns"].sum()
    assert idle <= 2 * 10**8 - profile.utilization()["busy_ns"].sum()


def test_by_line_adds_up_each_line_and_keeps_na_apart_from_zero():
    made = MadeUp()
    made.command("a", 0, 5, line=2)
    made.command("b", 5, 12, line=2)
    made.command("up", 12, 13, kind="copy", size=64, line=3)
    made.command("zero", 13, 14, kind="fill", size=99, line=3)
    made.command("lost", MISSING, MISSING, enqueued=14, kind="copy", line=9)
    made.wait(0, 14, line=3)
    made.build(20, 50, line=1)
    recording = made.profile(MS)._recording
    profile = gp.Profile(replace(recording, sources={"cell.py": Source("In[4]", "one\x0c\n  two\nthree\n")}))
    assert rows_of(profile.by_line().drop(columns=["file", "host_ns", "idle_ns"])) == [
        ("In[4]", 2, "two", 12, 2, 0, 0, 0, 0, 0),
        ("In[4]", 3, "three", 2, 0, 1, 64, 1, 14, 0),
        ("In[4]", 1, "one", 0, 0, 0, 0, 0, 0, 30),
        ("In[4]", 9, None, None, 0, 1, None, 0, 0, 0),
    ]


def test_an_empty_profile_has_typed_empty_tables():
    empty, full = MadeUp().profile(MS), everything_wrong().profile(898 * MS)
    for method in (gp.Profile.by_line, gp.Profile.findings):
        assert (len(method(empty)), method(empty).dtypes.to_dict()) == (0, method(full).dtypes.to_dict())
    assert repr(empty.findings()).startswith("No findings")


@pytest.mark.traces
def test_the_h100_trace_is_launch_bound(traces):
    profile = gp.load(traces / "tracelens/h100.json.gz")
    assert profile.findings()["kind"].tolist() == ["launch-bound steps"]
    assert profile.by_line()["launches"].sum() == 60

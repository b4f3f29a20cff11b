"""Commands get their own times, in the live view and in the finished table alike."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._analysis.activity import NOT_YET, Work, activity
from gpuprof_nb._analysis.timings import times_of
from gpuprof_nb._model import chunks
from gpuprof_nb._model.records import KINDS, MISSING
from gpuprof_nb._store.batch import Batch
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.result.explorer import Explorer
from tests.formats.example import assert_same
from tests.helpers import values
from tests.made_up import METRICS, MS, MadeUp


def live_and_final(made, now):
    content, _ = Feed(METRICS, 10 * MS).update(made.snapshot(now), now)
    profile = made.profile(now)
    final = [row for _, row in Explorer(profile._recording).top]
    return json.loads(json.dumps(content["top"])), json.loads(json.dumps(final)), profile


def test_a_kernel_on_two_devices_has_the_same_rows_live_and_at_the_end():
    made = MadeUp()
    made.command("k", 0, 30 * MS, device="a")
    made.command("k", 0, 10 * MS, device="b")
    made.command("k", 20 * MS, None, device="b")
    made.command("untimed", MISSING, MISSING, enqueued=0, device="b")
    live, final, _ = live_and_final(made, 100 * MS)
    assert live == final
    assert [row[1:] for row in live] == [
        ["k", "kernel, a", "1", "30 ms", "30 ms", "75.0%"],
        ["k", "kernel, b", "2", "10 ms", "10 ms", "25.0%"],
        ["untimed", "kernel, b", "1", "NA", "NA", "NA"],
    ]


def test_two_tracers_deliver_interleaved_ids_one_after_the_other():
    made, batches = MadeUp(), {"a": Batch(), "b": Batch()}
    for number, device in enumerate("abab"):
        made.batch = batches[device]
        made.command(f"k{number}", number * 10 * MS, (number * 11 + 1) * MS, device=device)
        made.wait(number * 10 * MS, number * 10 * MS + 1)
    for device, batch in batches.items():
        made.store.add_batch(device, batch, batch.columns())
    made.batch = Batch()
    live, final, profile = live_and_final(made, 100 * MS)
    assert (profile.commands["id"].tolist(), profile.waits["id"].tolist()) == ([0, 2, 4, 6], [1, 3, 5, 7])
    assert profile.commands["name"].tolist() == ["k0", "k1", "k2", "k3"]
    assert profile.commands["duration_ns"].tolist() == [MS, 2 * MS, 3 * MS, 4 * MS]
    assert [row[1:] for row in live] == [row[1:] for row in final]
    assert values(profile, "device.busy").sum() == pytest.approx(100)


@given(st.permutations(range(12)), st.lists(st.integers(-2, 14), unique=True), st.booleans())
def test_any_order_of_commands_and_timings(ids, timed, is_sorted):
    ids, timed = np.array(sorted(ids) if is_sorted else ids), np.array(timed, np.int64)
    parts = [{"id": own, "start_ns": own * 10, "end_ns": own * 11} for own in np.array_split(timed, 3)]
    starts, ends, in_flight = times_of(ids, parts)
    assert np.array_equal(in_flight, ~np.isin(ids, timed))
    assert np.array_equal([starts, ends], np.where(in_flight, MISSING, [ids * 10, ids * 11]))


@given(st.integers(0, 999))
def test_counters_made_in_chunks_equal_those_counted_by_the_nanosecond(seed):
    random, edges, instants = np.random.default_rng(seed), np.arange(20, 101, 10), np.arange(20, 100)[:, None]
    enqueued = random.integers(0, 110, 30)
    enqueued = np.sort(enqueued) if seed % 2 else enqueued
    starts = enqueued + random.integers(0, 3, 30)
    ends = starts + random.integers(1, 12, 30)
    untimed = random.random(30) < 0.1 * (seed % 3)
    starts[untimed], ends[untimed] = MISSING, random.choice([MISSING, NOT_YET], untimed.sum())
    kinds, sizes = random.integers(0, 2, 30), np.where(untimed, 0, ends - starts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "ROWS", 4)
        found = activity(Work(kinds, enqueued, starts, ends, sizes), edges)
    running = (starts <= instants) & (instants < ends) & ~untimed
    expected = {
        "device.busy": 100 * running.any(axis=1),
        "device.launches": 1e9 * (enqueued[kinds == KINDS.index("kernel")] == instants).sum(axis=1),
        "device.copy_bandwidth": 1e9 * running[:, kinds == KINDS.index("copy")].sum(axis=1),
        "device.queue_depth": ((enqueued <= instants) & (instants < ends)).sum(axis=1),
    }
    for metric, each in expected.items():
        assert found[metric] == pytest.approx(each.reshape(-1, 10).mean(axis=1)), metric


def test_the_result_is_shown_without_a_pandas_table_of_commands(monkeypatch):
    monkeypatch.setattr("gpuprof_nb._views.result.what_if.MOST_ROWS_UNASKED", 10)
    made = MadeUp()
    for step in range(50):
        made.command("k", step * MS // 4, step * MS // 4 + 1000)
        made.command("copy to host", step * MS // 4 + 1000, step * MS // 4 + 50_000, kind="copy", size=8)
    profile = made.profile(13 * MS)
    explorer = Explorer(profile._recording)
    assert {one.title for one in explorer.lead.findings} >= {"Launch-bound", "Transfer-bound"}
    assert explorer.message() and explorer.answer({"ask": "select", "range": (0, MS)})
    assert "100 commands" in repr(profile) and "100 commands" in profile._repr_html_()
    assert "commands" not in profile._recording.tables.frames
    assert_same(pickle.loads(pickle.dumps(profile))._recording, profile._recording)

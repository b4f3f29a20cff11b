"""What the views compute, without a browser."""

import base64
import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb._model.records import Site, Unfinished
from gpuprof_nb._views.live import widget
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.live.widget import Channel
from gpuprof_nb._views.reduce import BAR, make_bars, merge_bars, thin_points
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.scene import MOST_BARS, MOST_POINTS
from tests.helpers import values
from tests.made_up import METRICS, MS, MadeUp

NASTY = "<img src=x onerror=alert(1)> & $x$ \x1b[2J"


class Page:
    """Applies the feed's messages as the browser does."""

    def __init__(self):
        self.bars, self.points = np.empty(0, BAR), {}

    def receive(self, content, buffers):
        self.content = json.loads(json.dumps(content, allow_nan=False))
        if content["replace"]:
            self.__init__()
        self.bars = np.append(self.bars, np.frombuffer(buffers[0], BAR))
        counts = [track["count"] for track in content["tracks"]]
        parts = np.split(np.frombuffer(buffers[1]).reshape(-1, 2), np.cumsum(counts))
        for track, part in zip(content["tracks"], parts, strict=False):
            self.points[track["label"]] = np.vstack([self.points.get(track["label"], part[:0]), part])


@given(st.integers(0, 999), st.integers(12, 200))
def test_merging_keeps_every_command_and_all_its_time(seed, budget):
    random = np.random.default_rng(seed)
    start = np.sort(random.integers(0, 10**9, 2000))
    end = start + (10 ** random.uniform(0, 8, 2000)).astype(int)
    lane, name = random.integers(0, 3, 2000), random.integers(0, 4, 2000)
    bars = make_bars(lane, name, name, start, end, end - start)
    merged = merge_bars(merge_bars(bars, 600), budget)
    assert len(merged) <= budget
    assert (merged["start"].min(), merged["end"].max()) == (start.min(), end.max())
    assert ((merged["low"] >= 0) & (merged["low"] < merged["high"]) & (merged["high"] < 1.0001)).all()
    for field in ("count", "busy", "bytes"):
        totals = (np.bincount((b["lane"] * 4 + b["name"]).astype(int), b[field]) for b in (bars, merged))
        assert np.array_equal(*totals)


@given(st.integers(0, 999), st.integers(6, 300))
def test_thinning_keeps_real_points_the_extremes_and_the_ends(seed, budget):
    random = np.random.default_rng(seed)
    points = np.column_stack([np.cumsum(random.integers(1, 999, 3000)), random.normal(size=3000)])
    thinned = thin_points(points, budget)
    assert len(thinned) <= budget
    wanted = points[[0, -1, points[:, 1].argmin(), points[:, 1].argmax()]]
    assert set(map(tuple, wanted)) <= set(map(tuple, thinned)) <= set(map(tuple, points))


def test_the_live_counters_table_and_colours_agree_with_the_final_ones():
    made, feed, page = MadeUp(), Feed(METRICS, 10 * MS), Page()
    for tick in range(30):
        now = tick * 100 * MS
        made.command("long", now + 3 * MS, now + 71 * MS, enqueued=now)
        made.command("copy", now + 60 * MS, now + 95 * MS, kind="copy", size=999, queue=1)
        page.receive(*feed.update(made.snapshot(now + 100 * MS), now + 100 * MS))
    profile = made.profile(3000 * MS)
    for metric in ("device.busy", "device.launches", "device.copy_bandwidth", "device.queue_depth"):
        assert page.points[metric][:, 1] == pytest.approx(values(profile, metric)[:298].to_numpy())
    final = Explorer(profile._recording).overview
    assert page.content["top"][0] == [final.look_of(0)[1], "long", "kernel", "30", "2.04 s", "68 ms", "66.0%"]
    assert page.bars["count"].sum() == final.bars["count"].sum() == 60


def test_a_running_command_holds_the_live_counters_back_until_it_ends():
    made, feed, page = MadeUp(), Feed(METRICS, 10 * MS), Page()
    made.command("first", 0, 10 * MS)
    running = made.command("second", 10 * MS, None)
    made.batch.unfinished.append(Unfinished(Site(1, None, None, "second", device="a", queue=0), 10 * MS))
    page.receive(*feed.update(made.snapshot(500 * MS), 500 * MS))
    assert page.points["device.busy"][:, 1].tolist() == [100]
    assert [item["name"] for item in page.content["unfinished"]] == ["second"]
    made.batch.timings.add(running, 10 * MS, 600 * MS)
    page.receive(*feed.update(made.snapshot(620 * MS), 620 * MS))
    assert page.points["device.busy"][:, 1].tolist() == [100] * 60


def test_the_browser_holds_a_bounded_amount_however_long_the_run():
    made, feed, page = MadeUp(MS), Feed(METRICS, MS), Page()
    for tick in range(200):
        now = tick * 100 * MS
        for launch in range(100):
            made.command(f"k{launch % 3}", now + launch * MS, now + launch * MS + 1000)
        made.samples("host.memory", now + np.arange(100) * MS, np.full(100, 9.0 if tick == 3 else 1.0))
        page.receive(*feed.update(made.snapshot(now + 100 * MS), now + 100 * MS))
        assert len(page.bars) <= MOST_BARS
        assert max(map(len, page.points.values())) <= MOST_POINTS
    assert page.bars["count"].sum() == 20_000
    assert page.points["host.memory"][:, 1].max() == 9
    assert len(feed._activity["a"]._ended.kind) < 100


def test_a_sleeping_process_is_drawn_less_often_until_something_happens(monkeypatch):
    made, channel, cpu_ns, sent = MadeUp(), Channel(live=False), [0], []
    monkeypatch.setattr(widget, "time", SimpleNamespace(process_time_ns=lambda: cpu_ns[0]))
    monkeypatch.setattr(channel, "send", lambda content, _: sent.append(content["elapsed"] // (100 * MS)))
    send = channel.follow(METRICS, 10 * MS)
    for tick in range(1, 17):
        made.samples("host.memory", [tick * 100 * MS], [1.0])
        if tick == 8:
            made.command("k", 700 * MS, 750 * MS)
        cpu_ns[0] += 100 * MS if tick > 14 else MS
        send(made.snapshot(tick * 100 * MS), tick * 100 * MS)
    channel.dispose()
    assert sent == [1, 6, 8, 13, 15, 16]


def picture_of(html):
    return ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^\"]+)", html)[1]))


def test_names_and_notes_stay_text():
    made = MadeUp()
    made.command(NASTY, 0, MS, device="<b>")
    made.command("other", 0, MS)
    made.batch.device_names["<b>"] = NASTY
    made.store.note(NASTY)
    profile = made.profile(MS)
    html = profile._repr_html_()
    assert (html.count("<img"), html.count("&lt;img src=x onerror=alert(1)&gt; &amp; $x$")) == (2, 4)
    assert "<b> q0" in picture_of(html).itertext()
    assert "\x1b" not in repr(profile)


@pytest.mark.parametrize(("count", "are_folded"), [(2, False), (3, True)])
def test_the_saved_result_folds_its_counters_as_the_view_does(count, are_folded):
    made, names = MadeUp(), [metric.name for metric in METRICS if metric.name.startswith("host.")][:count]
    for name in names:
        made.samples(name, [0, MS], [1.0, 2.0])
    in_sight, _, folded = made.profile(MS)._repr_html_().partition(">Counters</summary>")
    labels = [{*names} & {*picture_of(html).itertext()} for html in (in_sight, folded) if html]
    assert (len(names), labels) == (count, [set(), {*names}] if are_folded else [{*names}])


def test_the_saved_result_is_under_100_kb_whatever_was_recorded():
    made, random = MadeUp(MS), np.random.default_rng(0)
    for i, start in enumerate(range(0, 20_000 * MS, MS)):
        made.command(
            f"{i % 900}" + "k" * 300,
            start,
            start + int(random.integers(MS)),
            device=f"d{i % 7}",
            queue=i % 40,
        )
    for i in range(50):
        made.store.note(f"{i}" + "n" * 5000)
    profile = made.profile(20_000 * MS)
    html = profile._repr_html_()
    assert len(json.dumps([html, repr(profile)])) < 90_000
    assert picture_of(html).tag.endswith("svg")

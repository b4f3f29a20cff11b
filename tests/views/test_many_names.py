"""Thousands of kernel names cost each live update no more than a few do."""

import numpy as np
from pytest import approx

from benchmarks import varied
from gpuprof_nb._model.tables import plain
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.scene import MOST_BARS
from tests.made_up import METRICS, MS, MadeUp
from tests.views.test_views import Page


def test_the_live_view_keeps_to_its_budget_and_keeps_all_the_time():
    made, feed, page, count, replaced = MadeUp(), Feed(METRICS, 10 * MS), Page(), 2 * MOST_BARS, 0
    for i in range(count):
        made.command(f"kernel{i}" if i % 10 else "long", i * MS, i * MS + (MS // 2 if i % 10 else MS))
        if i % 200 == 199:
            page.receive(*feed.update(made.snapshot((i + 1) * MS), (i + 1) * MS))
            replaced += page.content["replace"]
    assert len(page.bars) <= MOST_BARS
    assert replaced < 10
    assert (page.bars["count"].sum(), page.bars["busy"].sum()) == (count, 0.55 * count * MS)
    feed.replace_next = True
    content, _ = feed.update(made.snapshot(count * MS), count * MS)
    assert {"long", "other commands"} <= {text for text, _ in content["names"].values()}
    assert content["top"][0][1] == "long"


def test_each_kernels_mean_is_of_the_samples_that_it_filled():
    profile = varied.profile(varied.SHAPES["kernel names"], 5)
    times, values = plain(profile.samples["time_ns"]), profile.samples["value"].to_numpy()
    table, step = profile.by_kernel().set_index("name"), profile.stats["interval_ns"]
    for name, own in profile.commands.groupby("name", observed=True):
        starts, ends = plain(own["start_ns"])[:, None], plain(own["end_ns"])[:, None]
        cover = np.maximum(np.minimum(ends, times) - np.maximum(starts, times - step), 0).sum(axis=0)
        filled = cover >= 0.9 * step
        expected = [values[filled].mean(), filled.sum(), cover[filled].sum() / (ends - starts).sum()]
        assert table.loc[name, ["mean", "samples", "share"]].tolist() == approx(expected)


def test_each_of_many_series_has_its_own_samples():
    profile = varied.profile(varied.SHAPES["metrics"], 150)
    samples = profile._recording.samples
    samples["value"] = samples["metric"].str.removeprefix("counter").astype(float)
    found = {one.metric.name: set(one.values) for one in profile._recording.series(devices=[varied.DEVICE])}
    assert all(found[f"counter{i}"] == {i} for i in range(150))
    assert profile.timeseries()["counter149"].mean() == 149

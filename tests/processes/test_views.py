"""Lanes by worker and the heat map, live and at the end."""

import json
from base64 import b64decode

import numpy as np
import pytest

from gpuprof_nb._views.heat import UNKNOWN
from gpuprof_nb._views.live.cluster_feed import ClusterFeed
from gpuprof_nb._views.reduce import BAR
from gpuprof_nb._views.result.explorer import Explorer
from tests.processes.paper import INTERVAL_NS, METRICS, MS, PaperCluster


def whole(feed, cluster, now):
    feed.replace_next = True
    return feed.update(cluster.snapshot(now), now * MS)


def bars_by_worker(content, buffers):
    bars = np.frombuffer(buffers[0], BAR)
    return sorted(
        (content["workers"][int(b["lane"])], content["names"][int(b["name"])][0], b["busy"] / MS)
        for b in bars
    )


def cells_of(heat):
    return np.frombuffer(b64decode(heat["cells"]), np.uint8).reshape(len(heat["workers"]), -1)


def test_few_workers_have_the_same_groups_of_lanes_live_and_at_the_end():
    cluster, feed = PaperCluster(["0", "idle", "tcp://10.0.0.7:40001"]), ClusterFeed(METRICS, INTERVAL_NS)
    for number, worker in enumerate(cluster.workers[::-2]):
        worker.task("fit", 0, 20 + number, kernel=5 + number)
        worker.send(30)
    for content, buffers in (whole(feed, cluster, 30), Explorer(cluster.profile(30)._recording).message()):
        labels = [label for _, label in content["lanes"]]
        assert labels == ["worker 0", "queue 0", "idle", "….0.0.7:40001", "queue 0"]
        far = "worker tcp://10.0.0.7:40001"
        assert bars_by_worker(content, buffers) == [
            *(("worker 0", "fit", 21), ("worker 0", "work", 6), (far, "fit", 20), (far, "work", 5)),
        ]
        assert ("heat" in content, "3 workers" in content["headline"]) == (False, True)


def test_a_live_rate_waits_for_the_slowest_worker_and_then_adds_all_up():
    cluster, feed = PaperCluster("ab"), ClusterFeed([], INTERVAL_NS)

    def rates():
        content, buffers = whole(feed, cluster, 200)
        assert [track["label"] for track in content["tracks"]] in ([], ["done.rate"])
        return np.frombuffer(buffers[1]).reshape(-1, 2)[:, 1].tolist()

    for worker, expected in zip(cluster.workers, ([], [200] * 10), strict=True):
        for time in range(10, 101, 10):
            worker.mark("done", time)
        worker.send(200)
        assert rates() == expected


def test_a_counter_adds_up_each_workers_latest_value_live_and_at_the_end():
    cluster, feed = PaperCluster("ab"), ClusterFeed([], INTERVAL_NS)
    rounds = {
        200: ([(5, 1e20), (25, 2), (26, 3)], [(15, np.inf), (21, 10)]),
        400: ([], [(250, 20)]),
    }
    for now, given in rounds.items():
        for worker, values in zip(cluster.workers, given, strict=True):
            for time, value in values:
                worker.counter(time, value)
            worker.send(now)
        content, buffers = whole(feed, cluster, now)
    assert [track["label"] for track in content["tracks"]] == ["queued", "queued.sum"]
    assert np.frombuffer(buffers[1])[-3::2].tolist() == [13, 23]
    profile = cluster.profile(400)
    sums = profile.samples.query("metric == 'queued.sum'")
    assert (list(sums["time_ns"] // MS), list(sums["value"])) == ([5, 15, 26, 250], [1e20, np.inf, 13, 23])
    assert (sums["worker"].count(), "queued.sum" in profile.timeseries()) == (0, True)


def test_one_workers_counter_has_no_sum():
    cluster = PaperCluster("ab")
    cluster.workers[0].counter(5, 1)
    assert list(cluster.profile(10).metrics.query("device == 'user'")["metric"]) == ["queued"]


def crowd(count, feed=None, seconds=5):
    """Worker n is busy for n % 10 tenths of every 10 ms, on two kernels at once. The last dies half way."""
    cluster = PaperCluster(range(count))
    for second in range(seconds):
        for number, worker in enumerate(cluster.workers[: count - (second > seconds // 2)]):
            for start in range(1000 * second, 1000 * second + 1000, 10):
                worker.task("fit", start, start + 9, kernel=number % 10)
                worker.kernel(start, start + number % 10)
            worker.send(1000 * second + 1000)
        if second == seconds // 2:
            cluster.lose(str(count - 1), 1000 * second + 1000)
        if feed is not None:
            whole(feed, cluster, 1000 * second + 1000)
    return cluster


def test_many_workers_become_a_heat_map_of_their_busy_share():
    feed = ClusterFeed(METRICS, INTERVAL_NS)
    cluster = crowd(12, feed)
    explorer = Explorer(cluster.profile(5000)._recording)
    live, final = whole(feed, cluster, 5000)[0], explorer.message()[0]
    for heat in (live["heat"], final["heat"]):
        cells = cells_of(heat)
        assert (heat["what"], heat["workers"][11][1]) == ("device busy", "worker 11")
        assert cells[:11].mean(axis=1) == pytest.approx([*range(0, 100, 10), 0], abs=1)
        assert (cells[11] == UNKNOWN).mean() == pytest.approx(0.4, abs=0.02)
    assert (live["tracks"][-1]["reported"], live["top"][0].calls) == (True, "11,600")
    assert set(final["workers"].values()) == {"worker 0", "worker 8", "worker 9"}
    close = cells_of(explorer.answer({"ask": "zoom", "range": [0, 10 * MS]})[0]["heat"])
    assert (set(close[3, :76]), set(close[3, 78:])) == ({100}, {0})


def test_without_commands_the_heat_map_shows_tasks_and_one_under_way():
    cluster, feed = PaperCluster(range(9)), ClusterFeed(METRICS, INTERVAL_NS)
    cluster.workers[0].task("long", 0, None)
    profile = cluster.profile(100)
    for content in (whole(feed, cluster, 100)[0], Explorer(profile._recording).message()[0]):
        cells = cells_of(content["heat"])
        assert (content["heat"]["what"], set(cells[0]), set(cells[1])) == ("in a task or region", {100}, {0})


def test_the_saved_result_of_256_workers_is_small_and_a_live_message_too():
    feed = ClusterFeed(METRICS, INTERVAL_NS)
    cluster = crowd(256, feed, seconds=1)
    content, buffers = whole(feed, cluster, 1000)
    assert len(json.dumps(content)) + sum(map(len, buffers)) < 150_000
    html = cluster.profile(1000)._repr_html_()
    assert (len(html) < 100_000, "248 more workers in by_worker()" in html) == (True, True)

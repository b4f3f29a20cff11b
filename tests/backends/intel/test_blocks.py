"""What the store, the live view and `by_kernel` make of a fast stream's blocks."""

from dataclasses import replace

import numpy as np

from gpuprof_nb import Profile
from gpuprof_nb._analysis.assemble import assemble
from gpuprof_nb._model.metrics import Metric, Series
from gpuprof_nb._model.records import MISSING
from gpuprof_nb._model.run import Run
from gpuprof_nb._views.live.feed import Feed
from tests.made_up import MS, MadeUp

COUNTERS = [Metric(f"C{number}", "%", "") for number in range(40)]
PERIOD_NS = 100_000


def streamed(values, device="b"):
    made = MadeUp()
    made.batch.device_uuids["a"] = "01"
    made.store.identify("b", ["01"])
    made.store.identify("c", ["02"])
    for metric in COUNTERS:
        made.store.describe(Series(device, metric, PERIOD_NS))
    times = PERIOD_NS * np.arange(1, values.shape[1] + 1)
    for half in np.array_split(np.arange(len(times)), 2):
        made.store.add_block([(device, metric.name) for metric in COUNTERS], times[half], values[:, half])
    return made


def test_the_live_view_thins_a_flood_but_keeps_each_series_peak_and_dip():
    values, rows = np.full((40, 1000), 50.0), np.arange(40)
    values[rows, 20 * rows + 3], values[rows, 999 - 7 * rows] = 60 + rows, rows
    values[0, 500] = np.nan
    snapshot = streamed(values).snapshot(100 * MS)
    assert len(snapshot.tables["samples"]["value"]) == values.size - 1
    content, (_, packed) = Feed(COUNTERS, 10 * MS, "a").update(snapshot, 100 * MS)
    counts = [track["count"] for track in content["tracks"]]
    assert (len(counts), max(counts) <= 24, sum(track["shown"] for track in content["tracks"])) == (
        40,
        True,
        7,
    )
    for number, points in enumerate(np.split(np.frombuffer(packed).reshape(-1, 2), np.cumsum(counts)[:-1])):
        assert (np.diff(points[:, 0]) > 0).all()
        assert points[points[:, 1].argmax()].tolist() == [PERIOD_NS * (20 * number + 4), 60 + number]
        assert points[:, 1].min() == number


def test_the_view_of_one_device_leaves_out_other_hardware():
    snapshot = streamed(np.ones((40, 10)), device="c").snapshot(MS)
    assert Feed(COUNTERS, 10 * MS, "a").update(snapshot, MS)[0]["tracks"] == []


def test_a_kernels_mean_is_of_the_samples_that_it_fills_or_missing_with_a_reason():
    made = streamed(np.tile(np.arange(1.0, 101), (40, 1)))
    made.command("long", 1_050_000, 1_550_000)  # it fills the samples that end at 1.2 to 1.5 ms
    made.command("short", 2_010_000, 2_060_000)
    made.command("untimed", MISSING, MISSING, enqueued=3 * MS)
    made.command("copy", 4 * MS, 5 * MS, kind="copy")
    snapshot = made.snapshot(10 * MS)
    recording = assemble(snapshot, Run(10 * MS, 10 * MS, COUNTERS, {one.name: "" for one in COUNTERS}, {}))
    table = Profile(replace(recording, about={"counter_devices": snapshot.counter_devices})).by_kernel("C7")
    assert table.iloc[0, :7].tolist() == ["long", "b", "C7", "%", 13.5, 4, 0.8]
    assert (list(table["name"]), list(table["mean"].isna())) == (
        ["long", "short", "untimed"],
        [False, True, True],
    )
    assert ["100 µs sample" in table["reason"][1], "no device times" in table["reason"][2]] == [True, True]
    assert Profile(recording).by_kernel().dtypes.equals(table.dtypes)

"""The answers that a finished view gets when the user zooms, selects or picks."""

import json

import numpy as np
import pytest

import gpuprof_nb as gp
from benchmarks import million
from gpuprof_nb._model.names import ShortNames, shorten
from gpuprof_nb._views.labels import MINOR_COLOUR
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.reduce import BAR
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.scene import MOST_BARS
from tests.made_up import METRICS, MS, MadeUp


def ask(explorer, what, **details):
    content, buffers = explorer.answer({"ask": what, **details})
    content = json.loads(json.dumps(content, allow_nan=False))
    return (content, np.frombuffer(buffers[0], BAR)) if buffers else content


@pytest.fixture(scope="module")
def large():
    return Explorer(million.profile()._recording)


def test_zooming_reaches_one_launch_among_a_million(large):
    one = large.recording.commands.iloc[654_321]
    content, bars = ask(large, "zoom", range=[one.start_ns - 1, one.end_ns + 1])
    (bar,) = bars[(bars["lane"] >= 0) & (bars["start"] == one.start_ns)]
    assert (bar["end"], bar["count"]) == (one.end_ns, 1)
    assert content["names"][str(int(bar["name"]))][0] == shorten(one["name"])
    assert content["sites"][str(int(bar["site"]))].endswith(f"In[1] line {one.line}")


@pytest.mark.parametrize("share", [1, 0.3, 0.02, 0.006, 0.001])
def test_every_zoom_keeps_each_command_and_all_its_time(large, share):
    commands, duration = large.recording.commands, large.recording.duration_ns
    start, end = int(duration * (1 - share) / 2), int(duration * (1 + share) / 2)
    _, bars = ask(large, "zoom", range=[start, end])
    inside = commands["duration_ns"][(commands["end_ns"] >= start) & (commands["start_ns"] <= end)]
    on_queues = bars[bars["lane"] >= 0]
    assert len(bars) <= MOST_BARS
    assert (on_queues["count"].sum(), on_queues["busy"].sum()) == (len(inside), inside.sum())


def test_a_lesser_kernel_stands_out_of_the_merged_ones_once_it_is_picked():
    made = MadeUp()
    for i in range(12_000):
        made.command(f"k{i % 30}", i * 1000, i * 1000 + 100 + i % 30)
    explorer = Explorer(made.profile(12 * MS)._recording)
    colours = [row.colour for _, row in explorer.top]
    assert (len(set(colours[:10])), set(colours[10:])) == (10, {MINOR_COLOUR})
    for picked, count in ((None, 0), (3, 400)):
        _, bars = ask(explorer, "zoom", range=[0, 12 * MS], picked=picked)
        assert (bars["count"][bars["name"] == 3].sum(), bars["count"].sum()) == (count, 12_000)


def test_hundreds_of_queues_share_a_lane():
    made = MadeUp()
    for queue in range(300):
        made.command("k", queue * MS, queue * MS + queue, queue=queue)
    live, _ = Feed(METRICS, 10 * MS).update(made.snapshot(300 * MS), 300 * MS)
    final = Explorer(made.profile(300 * MS)._recording).overview
    for lanes, first in ((live["lanes"], 0), (final.lanes, 292)):
        own = [f"queue {queue}" for queue in range(first, first + 8)]
        assert [label for _, label in lanes] == [*own, "other queues", "host waits"]
    assert final.bars["count"].sum() == 300


def long_and_short():
    made = MadeUp()
    made.command("long", 0, 40 * MS, line=2, items=(64,))
    made.command("short", 42 * MS, 44 * MS, line=3)
    made.command("long", 60 * MS, 80 * MS, line=2, items=(32,))
    made.wait(0, 80 * MS, line=4)
    made.samples("host.memory", np.arange(1, 11) * 10 * MS, [1, 1, 1, 1, 50, 50, 4, 4, 50, 50])
    return Explorer(made.profile(100 * MS)._recording)


def test_a_selected_range_has_its_own_tables():
    tables = ask(long_and_short(), "tables", range=[41 * MS, 61 * MS])
    assert tables["scope"] == "20 ms from 41 ms: 2 commands, busy 15%"
    assert [row[1:5] for _, row in tables["top"]] == [
        ["long", "kernel", "1", "20 ms"],
        ["short", "kernel", "1", "2 ms"],
    ]
    assert tables["sources"]["headings"] == ["device time", "launches", "host waiting"]
    rows = tables["sources"]["files"][0]["rows"]
    assert [(line, *(text for text, _ in cells)) for line, _, cells, _ in rows] == [
        (2, "20 ms", "1", ""),
        (3, "2 ms", "1", ""),
        (4, "", "", "20 ms"),
    ]
    assert ask(long_and_short(), "tables", range=[90 * MS, 95 * MS])["top"] == []


def test_a_kernels_counters_come_only_from_samples_that_it_fills():
    long, short = (ask(long_and_short(), "kernel", picked=code) for code in (0, 1))
    assert ["host.memory", "2 B", "6 samples, over 100% of its time"] in long["counters"]
    assert {mean for _, mean, _ in short["counters"]} == {"NA"}
    assert long["sizes"] == [["64 work items", "1", "40 ms"], ["32 work items", "1", "20 ms"]]
    assert (long["bins"][0][:2], long["bins"][-1][::2]) == ([1, "20 ms"], [1, "40 ms"])
    assert ask(long_and_short(), "kernel", picked=1, range=[0, MS])["figures"] == "0 calls"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void ns::apply<4, ns::Add<float>, std::array<char*, 3ul> >(int, ns::Add<float>)", "apply<Add>"),
        ("void ns::(anonymous namespace)::norm<float, false>(int, float const*)", "norm"),
        ("void ns::map<ns::gelu(ns::It&)::{lambda(float)#1}>(int)", "map<gelu>"),
        ("void cutlass::Kernel2<gemm_64x64>(gemm_64x64::Params)", "gemm_64x64"),
        ("scale(float*, int) [clone .kd]", "scale"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
        ("a<b>>c", "a<b>>c"),
        ("x" * 500 + "end", "x" * 32 + "…" + "x" * 28 + "end"),
        ("copy[v1,cw51cX+/=](Array<int, 1>)", "copy"),
    ],
)
def test_short_names(name, short):
    assert shorten(name) == short


@pytest.mark.parametrize(
    "labels",
    [
        {"f<float>(int)": "f [float]", "f<double>(int)": "f [double]", "g<float>(int)": "g"},
        {"f<1, int>()": "f [int, 1]", "f<2, int>()": "f [2]", "f<1, long>()": "f [long]"},
        {"f<1, 2>()": "f", "f<2, 1>()": "f #2"},
    ],
)
def test_kernels_that_shorten_alike_are_told_apart_by_what_differs_in_any_order(labels):
    for names in (ShortNames(labels), ShortNames(reversed(labels))):
        assert {name: names[name] for name in labels} == labels


@pytest.mark.traces
def test_every_real_trace_can_be_shown_explored_compared_and_exported(traces, tmp_path):
    for path in [*traces.glob("*/*.json.gz"), *traces.glob("rocprofv3/*_trace.csv")]:
        profile = gp.load(path)
        explorer = Explorer(profile._recording)
        json.dumps(explorer.message()[0], allow_nan=False)
        ask(explorer, "tables", range=[0, profile.stats["duration_ns"] // 2])
        assert not (gp.compare(profile, profile).kernels["ratio"].dropna() != 1).any()
        assert profile.by_line()["device_ns"].sum() == profile.summary()["total_ns"].sum()
        assert repr(profile).startswith("gpuprof:")
        profile.export(tmp_path / "page.html")


@pytest.mark.traces
def test_a_kernels_own_hardware_counters_are_in_its_details(traces):
    explorer = Explorer(gp.load(traces / "hta/cupti_counters.json.gz")._recording)
    counters = ask(explorer, "kernel", picked=0)["counters"]
    assert any("fadd" in metric and basis.startswith("read for") for metric, _, basis in counters)

"""Steps, modules and operators in the live view, the result, the roofline and the Chrome trace."""

import json

import pytest

from gpuprof_nb._model.tables import rows_of
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.result.explorer import Explorer
from tests.analysis.framework.loops import ms, profile_of, training
from tests.made_up import METRICS, MS, MadeUp

TRAIN = ["50", "20 ms", "10%", "30%", "40%", "15%", "5%"]


def test_the_live_view_has_the_rate_and_the_split_of_the_latest_steps():
    made, end = training(steps=130, warm_up_ms=500, device=False)
    feed = Feed(METRICS, 10 * MS)
    content, _ = feed.update(made.snapshot(end), end)
    assert content["headline"] == "3.1 s · 130 steps · 50 steps/s · nothing lost"
    assert content["steps"]["rows"][1] == ["train", "120", *TRAIN]
    assert content["steps"]["chart"]["columns"][0] == ("step 10: 20 ms", [10, 30, 40, 15, 5])
    assert "phases" in dict(content["lanes"]).values()
    assert {name for name, _ in content["names"].values()} == {"data", "forward", "backward", "optimizer"}

    closure = made.step(end, end + 10 * MS, "eval", optimizer=(end, end + 8 * MS))["optimizer"]
    made.span("phase", "forward", end, end + 6 * MS, closure)
    content, _ = feed.update(made.snapshot(end + 10 * MS), end + 10 * MS)
    assert content["steps"]["rows"][1:] == [
        ["train", "119", *TRAIN],
        ["eval", "1", "100", "10 ms", "", "60%", "", "20%", "20%"],
    ]


def test_a_loop_on_the_cpu_reads_without_commands():
    text = repr(profile_of(warm_up_ms=30, device=False))
    assert (
        text.startswith("gpuprof: 150 ms · 6 steps · 50 steps/s · nothing lost") and "0 commands" not in text
    )
    rows = [line.split() for line in text.splitlines()]
    assert " ".join(["train", "5", *TRAIN]).split() in rows and "train warm-up" in text
    assert ["body", "Linear", "1", "4", "ms", "4", "ms"] in rows
    assert "Means for one train step, from a sample of 1 of 6." in text


def test_the_tabs_are_for_one_step_of_the_main_kind_in_the_selected_time():
    made, end = training(sampled=(1, 4))
    made.span("operator", "aten::softmax", *ms(121, 122), made.step(*ms(120, 125), "eval")["step"])
    explorer = Explorer((profile := made.profile(end + 5 * MS))._recording)
    assert explorer.sheets["Operators"]["rows"][1][:5] == ("aten::mm", "4", "10 ms", "9 ms", "100.0%")
    assert "aten::softmax" not in str(explorer.sheets)
    assert explorer.sheets["Steps"]["rows"][1] == ["train", "6", *TRAIN, "45%"]
    selected = explorer.answer({"ask": "tables", "range": ms(120.5, 125)})[0]["sheets"]
    assert list(selected) == ["Steps", "Operators"] and selected["Operators"]["rows"][1][0] == "aten::softmax"
    assert profile.by_operator(kind="eval")["operator"].tolist() == ["aten::softmax"]
    with pytest.raises(ValueError, match="'generate'; this profile's kinds: 'train', 'eval'"):
        profile.by_module("generate")
    json.dumps(explorer.message()[0])


def test_names_stay_text_in_html():
    made = MadeUp()
    made.step(0, MS, "<i>")
    made.span("module", "<script>", 0, MS, type="<b>")
    page = made.profile(MS)._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "&lt;i&gt;" in page


@pytest.mark.parametrize(("device", "on", "times"), [(True, "a", ms(6, 3)), (False, "host", ms(7.25, 2.75))])
def test_the_roofline_places_operators(device, on, times):
    table = profile_of(device=device).roofline(peak_flops=1e7, peak_bandwidth=1e6)
    assert rows_of(table[["name", "device", "passes", "flops", "device_ns", "bound"]]) == [
        ("aten::mm 11×4, 4×4 float32", on, 2, 22_000, times[0], "compute"),
        ("aten::mm 12×4, 4×4 float32", on, 2, 24_000, times[1], "compute"),
    ]
    assert table["share"][0] == pytest.approx(22_000 / times[0] * 100)


def test_the_chrome_trace_carries_spans_outermost_first(tmp_path):
    profile_of().export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [one for one in events if one.get("cat") in ("step", "phase", "module", "operator")]
    assert len(spans) == len(profile_of().spans)
    assert [one["name"] for one in spans if one["ts"] == 42_000] == [
        "forward",
        "(model)",
        "body",
        "aten::linear",
    ]
    product = next(one for one in spans if one["name"] == "aten::mm")
    assert (product["dur"], product["args"]["flops"], product["args"]["shapes"]) == (
        3500,
        11_000,
        "[[11, 4], [4, 4]]",
    )

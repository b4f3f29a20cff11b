import csv as reader
import gzip
import json
import re
from collections import defaultdict
from decimal import Decimal
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import million
from gpuprof_nb import Profile
from gpuprof_nb._formats import chrome, csv
from gpuprof_nb._model.schema import RECORDED
from tests.formats.example import command, full, recording


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


def exported(original, folder):
    """The events, with `track` as (process, thread) names and `span` in nanoseconds."""
    chrome.write(original, folder / "trace.json")
    trace = json.loads((folder / "trace.json").read_bytes(), parse_float=Decimal, parse_constant=pytest.fail)
    events = trace["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M" and e["name"].endswith("_name")}
    events = [event for event in events if event["ph"] != "M"]
    for event in events:
        event["track"] = (names[event["pid"]], names.get(event.get("tid")))
        event["span"] = (int(event["ts"] * 1000), int((event["ts"] + event.get("dur", 0)) * 1000))
    return events


def of(events, *phases):
    return [event for event in events if event["ph"] in phases]


def test_everything_is_on_its_track(folder):
    events = exported(full(), folder)
    thread, queue, cells = ("host", "thread[7]"), ("gpu: Example GPU", "queue[0]"), ("host", "cells")
    assert [(e["track"], e["name"], e["span"]) for e in of(events, "X")] == [
        (cells, "In[3]", (0, 9500)),
        (cells, "cell", (9600, 10_000)),
        (thread, "compile", (100, 700)),
        (thread, "step", (1400, 5200)),
        (thread, "wait", (1600, 5100)),
        (thread, "images", (5300, 5300)),
        (thread, "launch", (900, 900)),
        (thread, "launch", (1500, 1500)),
        (thread, "unfinished", (9000, 9000)),
        (queue, "upload", (1001, 2002)),
        (queue, "größe<float>", (2500, 4999)),
    ]
    assert [(e["name"], e["span"][0]) for e in of(events, "B", "E")] == [("epoch", 800)]
    assert [(e["ph"], e["id"], e["track"], e["span"][0]) for e in of(events, "s", "f")] == [
        ("s", 0, thread, 900),
        ("s", 1, thread, 1500),
        ("f", 0, queue, 1001),
        ("f", 1, queue, 2500),
    ]
    assert [(e["track"][0], e["name"], e["span"][0], e["args"]) for e in of(events, "C")] == [
        (queue[0], "device.busy", 5000, {"%": Decimal("40.5")}),
        (queue[0], "device.busy", 10_000, {"%": Decimal("0.1")}),
    ]


def test_arguments_leave_out_what_is_unknown(folder):
    arguments = {event["name"]: event.get("args") for event in of(exported(full(), folder), "X")}
    assert arguments["upload"] == {"id": 0, "bytes": 4096, "file": "In[3]", "line": 2}
    assert arguments["größe<float>"] == {
        "id": 1,
        "region": 1,
        "global_size": [1024, 8],
        "local_size": [64, 1],
        "file": "In[3]",
        "line": 3,
        "counters": {"SQ_WAVES": 128},
    }
    assert arguments["step"] == {"id": 1, "parent": 0, "flops": 2_500_000_000, "bytes": 8192}


def test_gzip_holds_the_same_trace(folder):
    chrome.write(recording(), folder / "a.json")
    chrome.write(recording(), folder / "a.JSON.GZ")
    text = gzip.decompress((folder / "a.JSON.GZ").read_bytes())
    assert text == (folder / "a.json").read_bytes()
    assert json.loads(text)["otherData"] == {"recorder": "gpuprof_nb"}


def test_late_times_keep_their_nanoseconds(folder):
    (event,) = exported(recording(commands=[command(0, 2**60 + 1, 2**60 + 8)]), folder)
    assert event["span"] == (2**60 + 1, 2**60 + 8)


def test_times_before_zero_move_the_whole_trace(folder):
    events = exported(recording(commands=[command(0, 5, 9, enqueued_ns=-1500)]), folder)
    assert [event["span"] for event in of(events, "X")] == [(0, 0), (1505, 1509)]
    assert json.loads((folder / "trace.json").read_bytes())["otherData"]["shift_ns"] == 1500


def test_no_arrow_points_back_in_time(folder):
    events = exported(recording(commands=[command(0, 5, 9, enqueued_ns=6)]), folder)
    assert [event["ph"] for event in events] == ["X", "X"]


def test_numbers_that_json_lacks_are_left_out(folder):
    odd = [{"id": 0, "time_ns": 1, "metric": "m", "value": v} for v in (np.nan, np.inf, -np.inf, 1e300)]
    region = {"id": 0, "start_ns": 0, "end_ns": 1, "flops": np.inf}
    original = recording(samples=odd, command_counters=odd, regions=[region], commands=[command(0, 1, 2)])
    assert [event["args"] for event in exported(original, folder)] == [
        {"id": 0},
        {"id": 0, "counters": {"m": Decimal("1e300")}},
        {"value": Decimal("1e300")},
    ]


def test_names_stay_text_in_plain_utf_8(folder):
    name = '"},\\ \n</script> é😀'
    original = recording(
        commands=[command(0, 1, 2, name=name, file=name)],
        samples=[{"time_ns": 1, "device": "gpu", "metric": name, "value": 1}],
        device_names={"gpu": name + "\udc80"},
    )
    events = exported(original, folder)
    assert [(event["name"], event["track"][0]) for event in events] == [(name, f"gpu: {name}\\udc80")] * 2
    assert not re.search(
        rb"(?<!\\)\\u", (folder / "trace.json").read_bytes()
    )  # Perfetto refuses escaped surrogates


spans = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8)).map(lambda s: (s[0], sum(s))), max_size=12)


@given(commands=spans, regions=spans, waits=spans)
def test_no_span_is_lost_or_crosses_another_on_its_track(folder, commands, regions, waits):
    def host(given):
        return [{"id": i, "thread": 1, "start_ns": a, "end_ns": b} for i, (a, b) in enumerate(given)]

    queued = [command(i, *span) for i, span in enumerate(commands)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chrome, "_ROWS_AT_ONCE", 5)
        events = exported(recording(commands=queued, regions=host(regions), waits=host(waits)), folder)
    for category, expected in {"kernel": commands, "region": regions, "wait": waits}.items():
        found = sorted((e["args"]["id"], e["span"]) for e in events if e["cat"] == category)
        assert found == list(enumerate(expected))
    tracks = defaultdict(list)
    for event in events:
        tracks[event["track"]].append(event["span"])
    for (process, _), own in tracks.items():
        for (start, end), (later_start, later_end) in combinations(own, 2):
            assert later_start >= end or (process == "host" and start <= later_start and later_end <= end)


def test_an_ordinary_queue_has_one_track(folder):
    events = exported(million.profile(1000)._recording, folder)
    tracks = {event["track"][1] for event in of(events, "X")}
    assert tracks == {"thread[4242]", "queue[0]", "queue[1]"}
    assert len(of(events, "s")) == len(of(events, "f")) == 1000


def cells(table, folder):
    csv.write(table, folder / "table.csv")
    with (folder / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(reader.reader(file))


@pytest.mark.parametrize("dtype", ["category", "string", "object"])
def test_formulas_stay_text_and_numbers_stay_numbers(folder, dtype):
    risky = ["=cmd()", "+1", "-1", "@SUM(A1)", "\tx", "\rx", "  =1", "\n=1", "\u00a0=1", "\uff1d1"]
    harmless = ["a=b", " x", 'say "a",\nb', "größe 核", "'quoted"]
    names = pd.Series([*risky, *harmless, None], dtype=dtype)
    header, *rows = cells(pd.DataFrame({"=name": names, "count": -(2**62) - 1, "share": -0.1}), folder)
    assert header == ["'=name", "count", "share"]
    assert [row[0] for row in rows] == [*("'" + name for name in risky), *harmless, ""]
    assert {tuple(row[1:]) for row in rows} == {("-4611686018427387905", "-0.1")}


def test_a_table_of_commands(folder):
    header, *rows = cells(full().commands, folder)
    assert (folder / "table.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # Excel's sign of UTF-8
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert columns["name"] == ("upload", "größe<float>", "unfinished")
    assert columns["start_ns"] == ("1001", "2500", "")
    assert columns["global_size"] == ("", "1024x8", "16")


@pytest.mark.parametrize("make", [full, recording])
def test_every_table_keeps_its_header_and_rows(folder, make):
    original = make()
    profile = Profile(original)
    for table in (*(getattr(original, name) for name in RECORDED), profile.summary(), profile.utilization()):
        header, *rows = cells(table, folder)
        assert (header, len(rows)) == (list(table.columns), len(table))


def test_a_time_series_keeps_its_times(folder):
    series = pd.DataFrame({"busy": [1.5, np.nan]}, pd.Index([10, 20], name="time_ns"))
    assert cells(series, folder) == [["time_ns", "busy"], ["10", "1.5"], ["20", ""]]
    assert cells(Profile(recording()).timeseries(), folder) == [["time_ns"]]

"""Stacks in the exports for Perfetto and speedscope."""

import json

import pytest

from gpuprof_nb import Profile
from tests.formats.test_export import exported, of
from tests.made_up import MS, MadeUp
from tests.stacked import recording_of, ticks, two_callers

SLEEP = ["<module> (In[1] line 3)", "time.sleep"]
CALLERS = [[f"<module> (In[1] line {line})", "work (In[1] line 2)"] for line in (4, 5)]
DRIVER = ["enqueue (driver.py line 5)", "_send (driver.py line 8)"]


def test_a_trace_has_each_commands_stack_and_a_flame_chart_of_the_samples(tmp_path):
    events = of(exported(recording_of(two_callers()), tmp_path), "X")
    assert [event["args"]["stack"] for event in events if event["name"] == "scale"] == CALLERS
    sampled = [event for event in events if event["track"] == ("host", "thread[1] Python")]
    for span, names in (((0, 60), SLEEP), ((60, 90), CALLERS[0] + DRIVER), ((90, 100), CALLERS[1] + DRIVER)):
        assert [e["name"] for e in sampled if e["span"] == (span[0] * MS, span[1] * MS)] == names
    assert len(sampled) == 10


def test_a_callers_slice_spans_its_callees_and_stops_where_samples_do(tmp_path):
    made = MadeUp()
    for start, end, line in ((0, 10, 7), (10, 20, 8), (80, 100, 8)):
        made.host_samples(ticks(start, end), made.stack(("f", "cell.py", 1), ("g", "cell.py", line)))
    events = of(exported(recording_of(made), tmp_path), "X")
    assert [(e["name"][0], e["span"][0] // MS, e["span"][1] // MS) for e in events] == [
        *(("f", 0, 30), ("f", 70, 100), ("g", 0, 10), ("g", 10, 30), ("g", 70, 100)),
    ]


def speedscope(recording, path):
    """By the name of each profile: its stacks as names, with their milliseconds."""
    Profile(recording).export(path)
    content, found = json.loads(path.read_bytes()), {}
    assert content["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    names = [frame["name"] for frame in content["shared"]["frames"]]
    for one in content["profiles"]:
        scale = [one[key] for key in ("type", "unit", "startValue", "endValue")]
        assert scale == ["sampled", "nanoseconds", 0, sum(one["weights"])]
        pairs = zip(one["samples"], one["weights"], strict=True)
        found[one["name"]] = [([names[frame] for frame in stack], ns / MS) for stack, ns in pairs]
    return found


def test_speedscope_gets_the_three_sums_and_each_thread_over_time(tmp_path):
    kernels = [([*CALLERS[0], *DRIVER, "scale"], 30), ([*CALLERS[1], *DRIVER, "scale"], 10)]
    host = [(SLEEP, 60), (CALLERS[0] + DRIVER, 30), (CALLERS[1] + DRIVER, 10)]
    found = speedscope(recording_of(two_callers()), tmp_path / "a.speedscope.json")
    assert found.pop("host thread[1] over time") == host
    assert {name: sorted(rows) for name, rows in found.items()} == {
        "Wall time": [(SLEEP, 60), *kernels],
        "Device time": kernels,
        "Host time": host,
    }


@pytest.mark.parametrize("name", ["a.speedscope.json", "a.json"])
def test_stacks_carry_no_folder_and_no_code(tmp_path, name):
    made = two_callers()
    made.host_samples(ticks(100, 110), made.stack(('say "hi"', "/scratch/trial/train.py", 3)))
    Profile(recording_of(made, 110)).export(tmp_path / name)
    text = json.dumps(json.loads((tmp_path / name).read_bytes()))
    assert [word in text for word in (r"say \"hi\" (train.py line 3)", "trial", "secret")] == [
        True,
        False,
        False,
    ]


def test_a_speedscope_file_and_a_trace_do_not_replace_each_other(tmp_path):
    profile, stacks, trace = (
        Profile(recording_of(two_callers())),
        tmp_path / "a.speedscope.json",
        tmp_path / "a.json",
    )
    for path in (stacks, stacks, trace):
        profile.export(path)
    contents = stacks.read_bytes(), trace.read_bytes()
    for path, other in zip((trace, stacks), contents, strict=True):
        path.write_bytes(other)
        with pytest.raises(FileExistsError, match="that gpuprof exported"):
            profile.export(path)
        assert path.read_bytes() == other

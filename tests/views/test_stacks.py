"""The flame graph, the Source tab and the host lane, without a browser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof_nb import Profile
from gpuprof_nb._views.live.feed import Feed
from gpuprof_nb._views.result import flame, source
from gpuprof_nb._views.result.explorer import Explorer
from gpuprof_nb._views.scene import HOST, MOST_BARS
from tests.made_up import METRICS, MS, MadeUp
from tests.stacked import recording_of, ticks, two_callers
from tests.views.test_explore import ask
from tests.views.test_views import Page, picture_of


def outline(recording, measure, **details):
    boxes = ask(Explorer(recording), "flame", measure=measure, **details)["boxes"]
    return [f"{'  ' * box['depth']}{box['name']} {box['time']}" for box in boxes]


def test_each_caller_of_a_helper_has_its_own_kernels():
    assert outline(recording_of(two_callers()), "Device time") == [
        *("work() 30 ms", "  kernel(queue).wait() 30 ms", "    scale 30 ms"),
        *("work() 10 ms", "  kernel(queue).wait() 10 ms", "    scale 10 ms"),
    ]


def test_wall_time_has_the_hosts_lines_beside_the_kernels_and_follows_the_selection():
    recording = recording_of(two_callers())
    assert outline(recording, "Wall time", range=[40 * MS, 70 * MS]) == [
        *("time.sleep(0.06)  # a secret 20 ms", "  time.sleep 20 ms"),
        *("work() 10 ms", "  kernel(queue).wait() 10 ms", "    scale 10 ms"),
    ]
    boxes = ask(Explorer(recording), "flame", measure="Wall time")["boxes"]
    assert [(box["left"], box["width"], box["opens"][1]) for box in boxes] == [
        *[(0, 0.6, 3)] * 2,
        *((0.6, 0.3, line) for line in (4, 2, 2)),
        *((0.9, 0.1, line) for line in (5, 2, 2)),
    ]


def test_a_run_of_library_frames_is_one_box_named_as_the_user_called_it():
    assert outline(recording_of(two_callers()), "Host time")[2:5] == [
        *("work() 30 ms", "  kernel(queue).wait() 30 ms", "    kernel 30 ms"),
    ]


def test_a_profile_without_stacks_has_its_lines_and_calls_the_rest_unknown():
    made = MadeUp()
    made.command("scale", 0, 30 * MS)
    recording = recording_of(made)
    assert outline(recording, "Wall time") == ["unknown 70 ms", "kernel(queue).wait() 30 ms", "  scale 30 ms"]
    content, _ = Explorer(recording).message()
    assert (content["measures"], content["lanes"][0][1]) == (["Wall time", "Device time"], "queue 0")


@pytest.mark.parametrize(("lines", "depth"), [([2], 2), ([2, 3], 26)])
def test_a_kernel_stays_in_sight_under_deep_recursion(lines, depth):
    made = MadeUp()
    made.command("deep", 0, MS, stack=made.stack(*(("f", "cell.py", line) for line in lines * 1500)))
    rows = outline(recording_of(made), "Device time")
    assert (len(rows), rows[-1].strip()) == (depth, "deep 1 ms")


def test_the_graph_is_bounded_and_keeps_all_the_time():
    made = MadeUp()
    for i in range(5000):
        stack = made.stack(("f", "cell.py", 1 + i % 70), ("g", "cell.py", 100 + i % 71))
        made.command(f"k{i % 9}", i * 10_000, i * 10_000 + 1 + i, stack=stack)
    boxes = ask(Explorer(recording_of(made)), "flame", measure="Device time")["boxes"]
    assert flame.MOST_BOXES < len(boxes) <= 2 * flame.MOST_BOXES + 1
    assert [sum(box["width"] for box in boxes if box["depth"] == d) for d in (0, 1)] == pytest.approx([1, 1])


def listings(recording):
    return Explorer(recording).message()[0]["tables"]["sources"]


def test_source_has_host_and_idle_time_and_opens_at_the_costliest_line():
    found = listings(recording_of(two_callers()))
    assert found["headings"] == ["device time", "launches", "host time", "device idle"]
    texts = {n: [[text for text, _ in cells] for cells in both] for n, _, *both in found["files"][0]["rows"]}
    assert texts[3] == [["", "", "60 ms", "60 ms"]] * 2
    assert texts[4] == [[], ["30 ms", "1", "30 ms", ""]]
    assert found["costliest"] == ("cell.py", 3)


def test_source_lists_every_file_and_says_how_many_lines_it_leaves_out(monkeypatch):
    monkeypatch.setattr(source, "MOST_LINES", 10)
    made = MadeUp()
    for i in range(60):
        made.host_samples(ticks(5 * i, 5 * i + 5), made.stack(("f", f"file{i % 30}.py", 1 + i)))
    found = listings(recording_of(made, 300))
    shown = [row for file in found["files"][1:] for row in file["rows"]]
    assert {file["label"] for file in found["files"][1:]} == {f"file{i}.py" for i in range(30)}
    assert (found["headings"], found["remarks"][0]) == (
        ["host time"],
        f"And {60 - len(shown)} cheaper lines in by_line().",
    )


def test_the_saved_result_of_a_cell_with_no_device_work_has_no_strings_or_comments():
    made = MadeUp()
    made.host_samples(ticks(0, 100), made.stack(("<module>", "cell.py", 1)))
    profile = Profile(recording_of(made, text='fetch("a secret")  # a secret'))
    for saved in (repr(profile), profile._repr_html_()):
        assert ("fetch(" in saved, "secret" in saved) == (True, False)


def host_bars(bars):
    return bars[bars["lane"] == HOST]


def test_the_host_lane_is_on_top_and_names_each_line_and_its_caller():
    recording = recording_of(two_callers())
    scene = Explorer(recording).overview
    bars = host_bars(scene.bars)[["name", "site", "start", "end"]].tolist()
    assert scene.lanes[0] == (HOST, "host")
    assert [(scene.look_of(n)[0], scene.site_text(int(s)), a / MS, b / MS) for n, s, a, b in bars] == [
        ("time.sleep(0.06)  # a secret · In[1] line 3", "", 0, 60),
        ("kernel(queue).wait() · In[1] line 2", "called from In[1] line 4", 60, 90),
        ("kernel(queue).wait() · In[1] line 2", "called from In[1] line 5", 90, 100),
    ]
    saved = [text for text in picture_of(Profile(recording)._repr_html_()).itertext() if "line" in text]
    assert saved == ["60% In[1] line 3", "40% In[1] line 2"]


@given(st.lists(st.tuples(st.sampled_from([4, 5, 6, 60]), st.integers(1, 3), st.booleans()), max_size=40))
def test_the_live_host_lane_is_the_final_one_however_the_samples_arrive(samples):
    made, feed, page, now = MadeUp(), Feed(METRICS, 10 * MS, thread=1), Page(), 0
    for step_ms, line, updates in [(10, 1, False), *samples, (5, 9, True)]:
        now += step_ms * MS
        made.host_samples([now], made.stack(("f", "cell.py", line, f"call{step_ms}")))
        made.host_samples([now], made.stack(("other", "cell.py", 7)), thread=2)
        if updates:
            page.receive(*feed.update(made.snapshot(now), now))
    final = host_bars(Explorer(recording_of(made, now // MS + 5)).overview.bars)
    assert page.bars[["start", "end"]].tolist() == final[["start", "end"]].tolist()[:-1]
    (current,) = page.content["unfinished"]
    assert (current["name"], current["since"]) == ("f · cell.py line 9", final["start"][-1])
    assert final["busy"].max() <= 6 * MS * (len(samples) + 2) + 25 * MS  # a gap is not filled in


def test_a_busy_host_lane_is_bounded_and_keeps_all_its_time():
    made, feed, page = MadeUp(), Feed(METRICS, 10 * MS, thread=1), Page()
    for i in range(12_000):
        made.host_samples(ticks(5 * i, 5 * i + 5), made.stack(("f", "cell.py", 1 + i % 900)))
        if i % 200 == 199:
            page.receive(*feed.update(made.snapshot(5 * i * MS), 5 * i * MS))
    scene = Explorer(recording_of(made, 60_000)).overview
    assert max(len(page.bars), len(scene.bars)) <= MOST_BARS
    assert (page.bars["busy"].sum(), scene.bars["busy"].sum()) == (59_995 * MS, 60_000 * MS)
    assert "other lines" in {scene.look_of(int(name))[0] for name in np.unique(scene.bars["name"])}

"""Progress points in the live view, and the What if tab, with their real controls."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import gpuprof_nb as gp
from tests.analysis.replay.simulated import run
from tests.lab import notebook_of
from tests.views.browser.driving import SET_UP, VIEW, press, shoot, stop_busy

pytestmark = pytest.mark.browser

REPORTING = """%%gpuprof --metrics device.busy
import gpuprof_nb as gp
while not told_to_stop():
    with gp.region("<b>step"):
        work()
    gp.progress("images", 4)
    gp.counter("loss", 0.25)"""
WHAT_IF = f"{VIEW}.explorer.whatIf"


def frames(m):
    """Ten times: 30 ms of loading hide a 20 ms kernel, and 20 ms of blurring and 10 of rest follow."""
    for _ in range(10):
        with m.region("frame"):
            m.launch("hidden", 20)
            with m.region("load"):
                m.work(30)
            m.wait(m.launch("blur", 20, line=3))
        m.work(10)


def last_bar_ends(page, which, seconds):
    right = f"Math.max(...{WHAT_IF}.{which}.timeline.model('bars').data.right)"
    page.wait_for_function(f"seconds => Math.abs({right} - seconds) < 1e-6", arg=seconds)


def critical_names(page, which):
    """Of the bars in the top lane."""
    return page.evaluate(f"""() => {{
        const {{ bars, names, lanes }} = {WHAT_IF}.{which}.frame;
        const rows = [...bars.keys()].filter((at) => at % 11 === 0 && bars[at] === lanes[0][0]);
        return [...new Set(rows.map((at) => names[bars[at + 1]][0]))].sort();
    }}""")


def speed_up_the_loading(page, predicted_end=0.54):
    page.get_by_role("tab", name="What if").click()
    tab, verdict = page.locator(".gpuprof-what-if"), page.locator(".gpuprof-verdict")
    expect(tab.locator("tbody td:first-child")).to_have_text(["■ frame", "■ blur", "■ load", "■ hidden"])
    tab.locator("tr", has_text="load").click()
    tab.get_by_label("speed-up").fill("20")
    expect(verdict).to_have_text("gain 10%: time 600 ms → 540 ms")
    last_bar_ends(page, "recorded", 0.6)
    last_bar_ends(page, "predicted", predicted_end)
    tab.get_by_label("speed-up").press("End")
    expect(verdict).to_have_text("gain 17%: time 600 ms → 500 ms")
    assert critical_names(page, "recorded") == ["blur", "host work"]
    assert critical_names(page, "predicted") == ["blur", "hidden", "host work"]
    return tab


def test_points_are_plotted_while_the_cell_runs_and_tabled_after_it(lab):
    with lab.open(notebook_of(SET_UP, REPORTING, ""), height=1400) as tab:
        page, labels = tab.page, tab.page.locator(".gpuprof-label")
        tab.run(0)
        tab.start(1)
        for series in ("images.rate", "<b>step.latency", "<b>step.in_flight", "loss 0.25"):
            expect(labels.filter(has_text=series)).to_have_count(1)
        assert "regions" in page.evaluate(f"{VIEW}.run.frame.lanes.map(([, label]) => label)")
        expect(page.locator(".gpuprof-view[data-state=running]")).to_be_visible()
        shoot(tab.output(1), "points")
        stop_busy(lab, tab)
        expect(page.locator(".gpuprof-view .gpuprof-lead")).to_contain_text(
            re.compile("Speed up the kernel grind|Best target grind")
        )
        page.get_by_role("tab", name="Progress").click()
        images, step = (page.locator(".gpuprof-sheet tbody tr").nth(row).locator("td") for row in (0, 1))
        expect(step.first).to_have_text("<b>step")
        assert int(images.nth(1).inner_text()) == 4 * int(step.nth(2).inner_text())
        assert tab.errors == []


def test_the_dashboards_slider_redraws_the_predicted_timeline(front_end):
    profile = run(frames)
    profile.save(front_end.folder / "frames.gpuprof")
    gp.Profile(replace(profile._recording, dropped={"commands": 3})).save(front_end.folder / "lossy.gpuprof")
    cells = ("import gpuprof_nb as gp\ngp.dashboard('frames.gpuprof')", "gp.load('lossy.gpuprof').show()")
    with front_end.open(notebook_of(*cells, ""), height=1800) as tab:
        page = tab.page
        tab.run(0)
        what_if = speed_up_the_loading(page)
        what_if.get_by_label("Gain of").select_option("frame")
        expect(page.locator(".gpuprof-verdict")).to_have_text("gain 20%: latency 50 ms → 40 ms")
        shoot(tab.output(0), "what-if")

        press(page, "+")
        spans = f"[{VIEW}, {WHAT_IF}.predicted].map((of) => of.timeline.plot.x_range.end)"
        page.wait_for_function(f"{spans}.every((end, _, ends) => end < 0.55 && end === ends[0])")

        tab.run(1)
        tab.output(1).get_by_role("tab", name="What if").click()
        expect(tab.output(1).locator(".gpuprof-what-if")).to_contain_text(re.compile("lost 3 commands"))
        expect(tab.output(1).get_by_label("speed-up")).to_be_hidden()
        assert tab.errors == []


def test_the_exported_page_predicts_offline(offline, tmp_path):
    run(frames).export(tmp_path / "page.html")
    offline.goto((tmp_path / "page.html").as_uri())
    tab = speed_up_the_loading(offline, predicted_end=0.5)  # the timeline for 50%
    expect(tab.get_by_text("As predicted with 100% less time")).to_be_visible()
    expect(tab.get_by_label("Gain of")).to_be_hidden()

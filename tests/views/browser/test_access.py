"""The result in a narrow window, from the keyboard, and without its colours."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import gpuprof_nb as gp
from tests.analysis.test_roofline import PEAKS, one_ms_each, region
from tests.lab import notebook_of
from tests.made_up import MS
from tests.stacked import recording_of, two_callers
from tests.views.browser.driving import VIEW, hover_over_longest_bar, shared_range, shoot

pytestmark = pytest.mark.browser

LONG = "volta_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_and_many_more_words_that_all_share_{}"
SHOW = f"""import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r})
from tests.views.browser.test_access import long_names
long_names().show()"""
# What would have to be scrolled sideways.
TOO_WIDE = """root => [root, ...root.querySelectorAll("div")].filter((one) =>
    getComputedStyle(one).overflowX !== "hidden"
    && one.scrollWidth > one.clientWidth + 1).map((one) => one.textContent.slice(0, 40))"""


def long_names():
    made = two_callers(kernel=LONG.format("nt_v1"))
    made.command(LONG.format("nn_v2"), 50 * MS, 55 * MS, items=(1024, 1024, 64))
    made.samples("host.cpu", [20 * MS, 70 * MS], [10, 90])
    return gp.Profile(recording_of(made))


def test_long_names_fit_a_narrow_window(offline, tmp_path):
    long_names().export(tmp_path / "page.html")
    offline.set_viewport_size({"width": 580, "height": 1000})  # what JupyterLab leaves of 700
    offline.goto((tmp_path / "page.html").as_uri())
    view = offline.locator(".gpuprof-view[data-state=finished]")
    expect(view.locator(".gpuprof-sheet td:first-child")).to_have_text(
        [re.compile("nt_v1$"), re.compile("nn_v2$")]
    )
    offline.wait_for_function(
        f"{VIEW}.timeline.model('captions').data.text.some((one) => one.endsWith('nt_v1'))"
    )
    hover_over_longest_bar(offline)
    expect(offline.locator(".gpuprof-tip").first).to_contain_text("nt_v1")
    box = offline.locator(".gpuprof-tip").first.bounding_box()
    assert 0 <= box["x"] <= box["x"] + box["width"] <= 580
    offline.mouse.move(0, 0)
    view.locator(".gpuprof-sheet tbody tr").first.click()
    ready = {"Kernels": ".gpuprof-bins", "Flame graph": "[data-kind=command]", "Source": ".gpuprof-source"}
    for tab, sign in (ready | {"What if": ".gpuprof-verdict:not(:empty)"}).items():
        view.get_by_role("tab", name=tab).click()
        expect(view.locator(sign).first).to_be_visible()
        offline.wait_for_function(f"({TOO_WIDE})({VIEW}.root).length === 0")


def test_the_saved_result_keeps_the_size_of_its_text_and_its_figures_in_sight(offline):
    sizes, roofline = {}, one_ms_each(region(LONG, 1e8, 10**8)).roofline(**PEAKS)
    for width in (1000, 580):
        offline.set_viewport_size({"width": width, "height": 1000})
        compared = gp.compare(long_names(), long_names())
        # The style is Jupyter's.
        shown = "".join(one._repr_html_() for one in (long_names(), compared, roofline))
        offline.set_content(f"<style>table {{ font: 12px sans-serif }} td {{ padding: 6px }}</style>{shown}")
        for name in ("Counters", "Tables"):
            offline.get_by_text(name, exact=True).click()
        sizes[width] = [image.bounding_box() for image in offline.locator("img").all()]
    assert offline.locator("body").evaluate(TOO_WIDE) == []
    assert [box["height"] for box in sizes[580]] == [box["height"] for box in sizes[1000]]
    assert max(box["width"] for box in sizes[580]) < 580


def test_every_control_works_from_the_keyboard_and_jupyter_keeps_out(lab):
    with lab.open(notebook_of(SHOW, "", ""), width=700, height=1400) as tab:
        page, view = tab.page, tab.page.locator(".gpuprof-view[data-state=finished]")
        focused, reading = view.locator(":focus"), view.locator(".gpuprof-steering [role=status]")

        def keys(*names):
            for name in names:
                page.keyboard.press(name)

        def tab_to(locator):
            for _ in range(20):
                if locator.evaluate("one => one === document.activeElement"):
                    return
                keys("Tab")
            raise AssertionError(f"Tab does not reach {locator}")

        tab.run(0)
        view.get_by_role("button", name="In[1] line 3").focus()
        keys("Tab", "Enter")
        expect(view.get_by_text("The device waited for the host")).to_be_visible()

        tab_to(view.get_by_role("button", name="Counters"))
        keys(" ")
        expect(view.locator(".gpuprof-label", has_text="host.cpu")).to_be_visible()
        tab_to(view.get_by_role("application"))
        keys("+")
        assert shared_range(page) == pytest.approx((0.025, 0.075))
        keys("ArrowRight")
        assert shared_range(page) == pytest.approx((0.035, 0.085))
        keys("s")
        expect(view.locator(".gpuprof-scope")).to_contain_text("50 ms from 35 ms")
        keys("Escape", "0")
        expect(view.locator(".gpuprof-scope")).to_have_text("Whole profile")
        assert shared_range(page) == pytest.approx((0, 0.1))
        keys("ArrowDown")
        expect(reading).to_have_text(re.compile(r"queue 0: .*nn_v2 · 5 ms .*host.cpu 90%"))
        keys("n", "Enter")
        expect(view.locator("tr[aria-selected=true]")).to_contain_text("nt_v1")
        shoot(tab.output(0), "keyboard")

        tab_to(view.locator(".gpuprof-sheet tbody tr").first)
        keys("ArrowDown", " ")
        expect(view.locator(".gpuprof-full-name")).to_contain_text(LONG.format("nn_v2"))

        view.get_by_role("tab", name="Kernels").focus()
        keys("ArrowRight", "Enter")
        expect(view.locator("[data-kind]").first).to_be_visible()
        tab_to(view.locator("[data-kind]").first)
        keys("ArrowRight", "ArrowDown")
        expect(focused).to_contain_text("kernel(queue).wait()")
        keys("Enter")
        expect(view.locator(".gpuprof-source tr[aria-selected]")).to_contain_text("kernel(queue).wait()")

        keys("End", " ")
        expect(view.locator(".gpuprof-verdict")).to_contain_text("gain")
        tab_to(view.get_by_role("slider"))
        keys("ArrowRight")
        expect(view.locator(".gpuprof-what-if")).to_contain_text("takes 51% less time")
        assert page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex") == 0
        assert (page.locator(".jp-Notebook .jp-CodeCell").count(), tab.errors) == (3, [])


def test_what_is_chosen_differs_by_more_than_colour(offline, tmp_path):
    long_names().export(tmp_path / "page.html")
    offline.goto((tmp_path / "page.html").as_uri())
    view = offline.locator(".gpuprof-view[data-state=finished]")
    view.locator(".gpuprof-sheet tbody tr").first.click()
    for one in ("[role=tab][aria-selected={}]", "tr[aria-selected={}] td"):
        marks = [
            view.locator(one.format(state)).first.evaluate("one => getComputedStyle(one).boxShadow")
            for state in ("true", "false")
        ]
        assert [mark == "none" for mark in marks] == [False, True]
    expect(view.locator(".gpuprof-split > span")).to_have_text(
        [re.compile("45%kernels"), re.compile("55%host code")]
    )
    signs = """title => ["running", "paused", "finished", "silent"].map((state) => {
        title.closest(".gpuprof-view").dataset.state = state;
        return getComputedStyle(title, "::before").content; })"""
    assert len(set(view.locator(".gpuprof-title").evaluate(signs))) == 4
